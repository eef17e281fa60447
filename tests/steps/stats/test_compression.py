"""stats/compression.json: lost text, totals, intervals, winners and the use of the ids."""

import json
import random
import string
from itertools import pairwise

import numpy as np
import pytest
from tokenizers import Tokenizer, normalizers

from support.small_run import bpe, judge, read, sentencepiece, wordpiece
from tokenmill.steps.stats.resampling import Resampler, estimate

NUMBERED = [f"{n}" for n in range(10, 40)]


def measured(root, register="r", folder="tokenizer"):
    return read(root, "compression")["registers"][register]["tokenizers"][folder]


def winner(text):
    return text["contest"]["leader"] if text["contest"]["won"] else None


def test_a_tokenizer_never_wins_by_losing_text(tmp_path):
    # One token and four line breaks, against five tokens that keep them.
    lossy = wordpiece(*(f"ab{n}" for n in NUMBERED))
    merges = [("a", "b"), ("Ċ", "Ċ"), ("ĊĊ", "ĊĊ"), *(tuple(n) for n in NUMBERED)]
    registers = {
        "r": {"validation": [f"ab{n}\n\n\n\n" for n in NUMBERED]},
        "plain": {"validation": [f"ab{n}" for n in NUMBERED]},
    }
    judge(tmp_path, {"tokenizer": bpe(merges), "compare/lossy": lossy}, registers)
    found = measured(tmp_path, folder="compare/lossy")
    assert (found["kept_rate"], found["bytes_per_token"]["value"]) == (0.5, 4)
    texts = read(tmp_path, "compression")["registers"]
    assert (winner(texts["r"]), winner(texts["plain"])) == ("tokenizer", "compare/lossy")
    assert texts["r"]["contest"]["runner_up"] is None
    assert read(tmp_path, "compression")["lossy"] == ["compare/lossy"]
    assert winner(read(tmp_path, "compression")["total"]) == "tokenizer"


@pytest.mark.parametrize(
    ("lacking", "text", "is_lossy"),
    [
        ("Ą", "a" * 200 + "\x04", False),
        ("Ą", "a" * 20 + "\x04", True),
        ("Ċ", "a" * 4000 + "\n", True),
        ("~", "a" * 4000 + "~", True),
    ],
    ids=["a control byte", "many of them", "a line break", "one sign"],
)
def test_only_a_few_control_bytes_may_be_lost(tmp_path, lacking, text, is_lossy):
    content = json.loads(bpe(["aa"]).to_str())
    content["model"]["vocab"]["unused"] = content["model"]["vocab"].pop(lacking)
    tokenizers = {"tokenizer": bpe(), "compare/gap": Tokenizer.from_str(json.dumps(content))}
    judge(tmp_path, tokenizers, {"r": {"validation": [text + n for n in NUMBERED]}})
    found = read(tmp_path, "compression")
    assert measured(tmp_path, folder="compare/gap")["kept_rate"] < 1
    assert found["lossy"] == (["compare/gap"] if is_lossy else [])
    assert winner(found["registers"]["r"]) == ("tokenizer" if is_lossy else "compare/gap")


def test_the_total_round_trip_weighs_registers_by_bytes_and_not_by_passages(tmp_path):
    registers = {"long": {"validation": ["a\n" * 480]}, "short": {"validation": ["a"] * 40}}
    judge(tmp_path, {"tokenizer": wordpiece("a")}, registers)
    total = read(tmp_path, "compression")["total"]["tokenizers"]["tokenizer"]
    assert total["scores"]["round_trip_rate"] == 40 / 1000


def test_an_unknown_token_keeps_nothing_and_nfc_loses_nothing(tmp_path):
    composing = bpe()
    composing.normalizer = normalizers.NFC()
    tokenizers = {"tokenizer": composing, "compare/wp": wordpiece("a")}
    judge(tmp_path, tokenizers, {"r": {"validation": ["a UNK e\u0301"]}})
    assert measured(tmp_path)["kept_rate"] == 1
    assert measured(tmp_path, folder="compare/wp")["kept_rate"] == round(1 / 9, 6)


def test_the_total_is_the_corpus_without_evaluation_text(tmp_path):
    registers = {
        "large": {"train": ["abab"] * 99, "validation": ["abab"]},
        "small": {"validation": ["xyzw"] * 25},
        "test": {"evaluation": ["水" * 500]},
    }
    judge(tmp_path, {"tokenizer": bpe([("a", "b")])}, registers)
    found = read(tmp_path, "compression")
    assert (found["in_total"], found["basis"]["test"]) == (["large", "small"], "evaluation")
    total = found["total"]["tokenizers"]["tokenizer"]["bytes_per_token"]["value"]
    assert total == found["corpus_bytes_per_token"] == round(500 / 300, 6)
    assert measured(tmp_path, "test")["bytes_per_token"]["value"] == 1
    assert "test" not in read(tmp_path, "corpus")["registers"]


@pytest.mark.parametrize("documents", [40, 900])
def test_an_interval_is_as_wide_as_theory_says_and_goes_by_documents(documents):
    rng = np.random.default_rng(0)
    tokens = rng.integers(50, 150, documents)
    # Each document is ten passages, which are all alike.
    resampler = Resampler(np.repeat(rng.integers(2**63, size=documents), 10))
    found = estimate(
        *map(resampler.sums, (np.repeat(tokens, 10), np.ones(10 * documents, int))), True
    )
    assert found.value == pytest.approx(tokens.mean())
    width = 2 * 1.96 * tokens.std() / documents**0.5
    assert found.high - found.low == pytest.approx(width, rel=0.15)


def test_the_curve_and_the_counts_of_the_total_are_not_biased_by_rounding(tmp_path):
    merges = list(pairwise(string.ascii_letters))
    texts = {"train": ["q" * 41], "validation": list(map("".join, merges))}
    judge(tmp_path, {"tokenizer": bpe(merges)}, {"r": texts})
    found = read(tmp_path, "compression")
    assert found["curves"]["tokenizer"][-1]["bytes_per_token"] == pytest.approx(2, abs=1e-3)
    assert found["total"]["tokenizers"]["tokenizer"]["scores"]["bytes"] == 41 + 102


def test_no_winner_inside_the_interval_on_few_documents_or_by_a_hair(tmp_path):
    registers = {
        "mixed": {"validation": [("ab" if int(n) % 15 < 8 else "xy") * 20 + n for n in NUMBERED]},
        "few": {"validation": ["ab" * 5000 + n for n in "1234"]},
        "hair": {"validation": ["ab" + "q" * 300 + n for n in NUMBERED]},
        "clear": {"validation": ["ab" * 20 + n for n in NUMBERED]},
    }
    judge(tmp_path, {"tokenizer": bpe([("a", "b")]), "compare/xy": bpe([("x", "y")])}, registers)
    found = read(tmp_path, "compression")["registers"]
    assert {name for name, text in found.items() if winner(text)} == {"clear"}
    lead = found["mixed"]["contest"]["lead"]
    assert lead["low"] < 0 < 0.01 < lead["value"] < lead["high"]
    assert found["few"]["documents"] == 4
    assert measured(tmp_path, "few")["bytes_per_token"]["low"] is None


@pytest.mark.parametrize(("text", "untrained"), [("ab", 2), ("ab cd ef", 0)])
def test_untrained_ids_are_warned_of_unless_a_model_has_trained_them(tmp_path, text, untrained):
    registers = {"r": {"train": [text] * 10, "validation": [text]}}
    tokenizers = {"tokenizer": bpe(["ab", "cd", "ef"])}
    warnings = judge(tmp_path, tokenizers, registers)
    assert read(tmp_path, "compression")["size"]["untrained"] == untrained
    assert any("stay untrained" in each for each in warnings) == bool(untrained)
    assert not judge(tmp_path, tokenizers, registers, origin="imported")


def test_what_the_second_half_saves_comes_from_the_curve(tmp_path):
    merges = [(a, b) for a in string.ascii_letters for b in string.ascii_letters][: 1024 - 257]
    text = " ".join(map("".join, random.Random(0).choices(merges, k=500)))
    judge(tmp_path, {"tokenizer": bpe(merges)}, {"r": {"train": ["a"], "validation": [text]}})
    whole, half = (len(bpe(merges[: size - 257]).encode(text).ids) for size in (1024, 512))
    found = read(tmp_path, "compression")["size"]
    assert found["last_doubling"] == pytest.approx(1 - whole / half, abs=1e-4)
    assert not found["estimated"]


def test_an_extension_counts_changed_documents_and_warns_only_of_its_own_ids(tmp_path):
    tokenizers = {"tokenizer": bpe(["ab", "xy", "zz"]), "compare/base": bpe(["ab"])}
    texts = {"train": ["xy"] * 10, "validation": ["ab", "xy " * 3000, "q"]}
    [warning] = judge(tmp_path, tokenizers, {"r": texts}, origin="extended")
    found = read(tmp_path, "compression")["registers"]["r"]
    assert (found["changed_documents"], found["documents"]) == (1, 3)
    assert "50% of the new ids" in warning
    assert "`tokenizer.extend`" in warning


def test_a_word_start_that_the_tokenizer_adds_is_a_piece_of_its_own(tmp_path):
    judge(tmp_path, {"tokenizer": sentencepiece("▁", "水", "▁a")}, {"r": {"train": ["水 水 a"]}})
    found = json.loads((tmp_path / "examples.json").read_bytes())["r"]["tokenizer"]
    assert found == [["", [2]], ["水", [3]], [" ", [2]], ["水", [3]], [" a", [4]]]
