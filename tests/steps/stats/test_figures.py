import json
import math
import random

import pytest
from tokenizers import trainers

from support.small_run import EOS, bpe, judge, read, wordpiece
from support.word_cases import WORDS
from tokenmill.steps.stats.compression import PassageText
from tokenmill.steps.stats.judge import excerpt
from tokenmill.steps.tokenize import statistics
from tokenmill.storage.ragged import Ragged

# Ids 257, 258 and 259. Ġ is a space.
MERGES = [("a", "b"), ("Ġ", "ab"), ("ab", "c")]


def quality(root, folder="tokenizer"):
    found = read(root, "compression")
    return {
        "vocab_size": found["vocab_sizes"][folder],
        "curve": found["curves"][folder],
        "total": found["total"]["tokenizers"][folder]["scores"],
        "registers": {n: r["tokenizers"][folder]["scores"] for n, r in found["registers"].items()},
    }


def prose(seed, count):
    rng = random.Random(seed)
    syllables = [a + b for a in "bdkmrsté水" for b in "aeiou"]
    words = ["".join(rng.choices(syllables, k=rng.randint(1, 4))) for _ in range(3000)]
    weights = [1 / rank for rank in range(1, 3001)]
    return [" ".join(rng.choices(words, weights, k=40)) + ".\n" for _ in range(count)]


@pytest.fixture(scope="module")
def learnt_merges():
    tokenizer = bpe()
    trainer = trainers.BpeTrainer(vocab_size=2000, show_progress=False)
    tokenizer.train_from_iterator(prose(1, 400), trainer)
    return json.loads(tokenizer.to_str())["model"]["merges"]


def test_every_score_of_a_text_cut_on_paper(tmp_path):
    # ab | ·ab | ·ab c | · C3 A9
    texts = {"train": ["never measured"], "validation": ["ab ab abc é"]}
    judge(tmp_path, {"tokenizer": bpe(MERGES)}, {"r": texts})
    renyi = math.log2(5 * (1 / 7) ** 2.5 + (2 / 7) ** 2.5) / (1 - 2.5)
    expected = {
        "bytes": 12,
        "characters": 11,
        "words": 4,
        "tokens": 7,
        "bytes_per_token": 12 / 7,
        "characters_per_token": 11 / 7,
        "tokens_per_word": 7 / 4,
        "whole_word_rate": 3 / 4,
        "round_trip_rate": 1,
        "unknown_rate": 0,
        "bits_per_byte": (5 * math.log2(7) + 2 * math.log2(7 / 2)) / 12,
        "renyi_efficiency": renyi / math.log2(260),
    }
    assert quality(tmp_path)["registers"]["r"] == pytest.approx(expected, abs=1e-6)


def test_a_compared_tokenizer_that_loses_text(tmp_path):
    tokenizers = {"tokenizer": bpe(), "compare/wp": wordpiece("mill", "##s", "the")}
    # the mill ##s | the mill, in lower case | the [UNK] | mill
    texts = ["the mills", "The mill", "the wheel", "mill"]
    assert not any("decode" in w for w in judge(tmp_path, tokenizers, {"r": {"validation": texts}}))
    found = quality(tmp_path, "compare/wp")
    assert (found["vocab_size"], found["curve"]) == (5, [])
    assert found["total"]["tokens"] == 8
    assert found["total"]["unknown_rate"] == 1 / 8
    assert found["total"]["round_trip_rate"] == 2 / 4
    assert found["total"]["whole_word_rate"] == round(5 / 7, 6)


def test_a_main_tokenizer_that_loses_text_is_warned_of(tmp_path):
    registers = {"kept": {"validation": ["mill"]}, "changed": {"validation": ["Mill"]}}
    warnings = judge(tmp_path, {"tokenizer": wordpiece("mill")}, registers)
    assert any("text of changed does not decode" in w and "model: bpe`" in w for w in warnings)


@pytest.mark.parametrize(("text", "words"), WORDS.items())
def test_what_a_word_is(text, words):
    found = PassageText.of(Ragged.from_texts([text]))
    assert [word.decode() for word in found.words] == words


def test_every_letter_but_an_emoji_is_a_word():
    letters = [each for each in map(chr, range(0x3400)) if each.isalpha() and each != "ℹ"]
    assert PassageText.of(Ragged.from_texts(letters)).words == [each.encode() for each in letters]


def test_long_documents_cost_what_they_would_uncut(tmp_path, learnt_merges):
    tokenizer, text = bpe(learnt_merges), "  ".join(prose(2, 200))
    judge(tmp_path, {"tokenizer": tokenizer}, {"r": {"validation": [text]}})
    assert len(text) > 10 * statistics.PASSAGE_BYTES
    assert quality(tmp_path)["registers"]["r"]["tokens"] == len(tokenizer.encode(text).ids)


def test_the_curve_equals_encoding_with_fewer_merges(tmp_path, learnt_merges):
    texts = prose(1, 60)
    judge(tmp_path, {"tokenizer": bpe(learnt_merges)}, {"r": {"validation": texts}})
    expected, size = [], len("".join(texts).encode())
    for vocab_size in (512, 1024, 2048, 257 + len(learnt_merges)):
        shorter = bpe(learnt_merges[: vocab_size - 257])
        tokens = sum(len(shorter.encode(text).ids) for text in texts)
        expected.append(
            {
                "vocab_size": vocab_size,
                "bytes_per_token": round(size / tokens, 6),
                "embedding_parameters": vocab_size * 2048,
                "context_bytes": 8192 * size // tokens,
            }
        )
    assert quality(tmp_path)["curve"] == expected


@pytest.mark.parametrize(
    "merges",
    [[("a", "b"), ("b", "c"), ("ab", "c"), ("a", "bc")], [("ab", "c"), ("a", "b")]],
    ids=["two ways to one token", "out of order"],
)
def test_no_curve_where_merges_cannot_be_undone(tmp_path, merges):
    judge(tmp_path, {"tokenizer": bpe(merges)}, {"r": {"validation": ["abc"]}})
    assert quality(tmp_path)["curve"] == []


def test_both_engines_write_the_same_bytes(tmp_path, learnt_merges):
    registers = {"r": {"train": prose(1, 20), "validation": [*prose(3, 20), EOS, "\u088f1"]}}
    written = []
    for engine in ("fast", "reference"):
        judge(tmp_path, {"tokenizer": bpe(learnt_merges)}, registers, engine=engine)
        written.append({path.name: path.read_bytes() for path in tmp_path.glob("stats/*")})
    assert len(written[0]) == 3
    assert written[0] == written[1]


def test_the_total_weighs_registers_by_all_their_text(tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "KEPT_BYTES", 20)
    registers = {"large": {"validation": ["abab"] * 100}, "small": {"validation": ["xyzw"] * 2}}
    judge(tmp_path, {"tokenizer": bpe(MERGES)}, registers)
    found = quality(tmp_path)
    assert found["registers"]["large"]["bytes"] == 20
    assert (found["total"]["bytes"], found["total"]["tokens"]) == (408, 208)


def test_training_text_stands_in_but_stays_out_of_the_total(tmp_path):
    registers = {
        "fair": {"train": ["x"], "validation": ["ab"]},
        "seen": {"train": ["xyz"]},
        "unseen": {"train": ["wxyz"]},
        "void": {},
    }
    judge(tmp_path, {"tokenizer": bpe(MERGES)}, registers, {"fair": 1, "seen": 3})
    assert list(read(tmp_path, "compression")["basis"].values()) == [
        "held_out",
        "training",
        "unsampled",
        "unsampled",
    ]
    found = quality(tmp_path)
    assert [each["bytes_per_token"] for each in found["registers"].values()] == [2, 1, 1, None]
    assert read(tmp_path, "compression")["in_total"] == ["fair", "unseen"]


def test_with_nothing_held_out_the_total_is_of_training_text(tmp_path):
    judge(tmp_path, {"tokenizer": bpe(MERGES)}, {"a": {"train": ["ab"]}, "b": {"train": ["xyz"]}})
    assert quality(tmp_path)["total"]["bytes_per_token"] == 5 / 4


def test_untrained_ids_and_the_longest_tokens(tmp_path):
    texts = {"train": ["ab"] * 10 + ["abc"] * 9, "validation": [" ab"]}
    tokenizer = bpe(MERGES, specials=(EOS, "<|pad|>"))
    warnings = judge(tmp_path, {"tokenizer": tokenizer}, {"r": texts})
    found = read(tmp_path, "vocabulary")
    assert found["usage"] == {
        "ordinary": 259,
        "never": [*range(2, 258), 259],
        "hardly": [260],
        "by_digits": [257, 1, 1],
        "special": {EOS: 19, "<|pad|>": 0},
    }
    assert found["longest"]["tokenizer"][:3] == [
        {"id": 259, "text": " ab", "bytes": 3},
        {"id": 260, "text": "abc", "bytes": 3},
        {"id": 258, "text": "ab", "bytes": 2},
    ]
    assert "67% of the learned ids" in warnings[0]
    assert "`tokenizer.vocab_size`" in warnings[0]


def test_the_corpus_in_tokens(tmp_path):
    registers = {"a": {"train": ["x" * 59], "validation": ["xy"]}, "b": {"train": ["y" * 7] * 5}}
    warnings = judge(tmp_path, {"tokenizer": bpe()}, registers, {"a": 1, "b": 9})
    found = read(tmp_path, "corpus")
    assert (found["train_ids"], found["parameters"]) == (100, 5)
    assert found["registers"]["a"] == {
        "documents": 2,
        "sample_bytes": 1,
        "sample_share": 0.1,
        "train_ids": 60,
        "train_share": 0.6,
    }
    assert found["lengths"] == {
        "a": [{"up_to": 4, "documents": 1, "ids": 3}, {"up_to": 64, "documents": 1, "ids": 60}],
        "b": [{"up_to": 8, "documents": 5, "ids": 40}],
    }
    assert [w for w in warnings if "budget" in w] == [
        "a is 60% of the training tokens but 10.0% of the tokenizer's sample. "
        "With `registers.a.budget: 6 B`, it will take fewer tokens."
    ]


def test_examples_spell_their_text_and_stay_out_of_stats(tmp_path):
    # The space joins the first byte of é.
    main, other = bpe([*MERGES, ("Ġ", "Ã")]), wordpiece("ab", "##c")
    judge(tmp_path, {"tokenizer": main, "compare/wp": other}, {"r": {"validation": ["ABc ab é"]}})
    found = json.loads((tmp_path / "examples.json").read_bytes())["r"]
    assert [text for text, _ in found["tokenizer"]] == ["A", "B", "c", " ab", " é"]
    assert [id for _, ids in found["tokenizer"] for id in ids] == main.encode("ABc ab é").ids
    assert found["compare/wp"] == [
        ["AB", [2]],
        ["c", [3]],
        [" ", []],
        ["ab", [2]],
        [" ", []],
        ["é", [1]],
    ]
    assert not any("ABc" in path.read_text("utf-8") for path in tmp_path.glob("stats/*"))


def test_an_excerpt_is_short():
    assert excerpt(Ragged.from_texts(["word " * 100])) == " ".join(["word"] * 48)
    assert excerpt(Ragged.from_texts(["水" * 500])) == "水" * 240
    assert excerpt(Ragged.from_texts(["a\nb\nc\nd", "e\nf\ng"])) == "a\nb\nc\nd\ne\nf"
