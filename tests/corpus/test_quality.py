"""`quality` against a slow twin and against datatrove, and its counts through a whole run."""

import gzip
import json
import math
import random
from collections import Counter
from contextlib import chdir

import pytest

from support import in_process, mill, quality_twin
from support.awkward_text import PIECES, UNICODE_17
from support.saving import jsonl, records, saved
from tokenmill import TokenmillError
from tokenmill.corpus import quality
from tokenmill.corpus.documents import DocumentStream
from tokenmill.corpus.source import Selection
from tokenmill.results.deep import mismatches
from tokenmill.results.manifest import Manifest
from tokenmill.settings import settings_from
from tokenmill.settings.quality import TESTS
from tokenmill.steps.summary import summary
from tokenmill.storage.ragged import Ragged

FINEWEB = {"preset": "fineweb"}


def prose(rng, count, letters="abcdefghijklmnop", lengths=(2, 8), common=("the", "of", "with")):
    words = ("".join(rng.choices(letters, k=rng.randint(*lengths))) for _ in range(count))
    return " ".join(rng.choice(common) if common and rng.random() < 0.2 else w for w in words)


def page(rng):
    """English-like lines with one flaw, to a degree on either side of its threshold."""
    flaw, degree, lines = rng.randrange(16), rng.random(), []
    phrase = prose(rng, rng.randint(2, 12), lengths=(6, 12), common=())
    for _ in range(rng.randint(3, 24)):
        line = prose(rng, rng.randint(6, 14)) + "."
        flawed = [
            prose(rng, 9, lengths=(1, 2)) + ".",
            prose(rng, 9, lengths=(12, 20)) + ".",
            f"## {line}",
            line.replace(" ", "... ", 1).replace(" ", "… ", 2),
            rng.choice(["- ", " • "]) + line,
            line + rng.choice(["..", "… "]),
            prose(rng, 5, "0123456789") + " " + line,
            prose(rng, 9, common=()) + ".",
            rng.choice(lines or [line]),
            rng.choice(["Menu", phrase, " "]),
            f"{phrase} {line}",
            f"{prose(rng, 1)} {phrase} {prose(rng, 1)}",
            line + rng.choice([" ", '"', ","]),
            prose(rng, 5, lengths=(3, 6)) + "!",
            prose(rng, 2, lengths=(15, 16), common=()) + "?",
            line,
        ]
        lines.append(flawed[flaw] if rng.random() < 1.2 * degree else line)
    return rng.choice(["", "\n"]) + rng.choice(["\n", "\n\n"]).join(lines) + rng.choice(["", "\n"])


def settings_for(tests, **keys):
    register = {"files": "a.jsonl", "budget": "1 MB", "quality": tests} | keys
    return {"name": "t", "registers": {"r": register}, "tokenizer": {"vocab_size": 300}}


def read(folder, texts, tests, **keys):
    """The rows that stay, and the failures of the others."""
    source = saved(folder / "a.jsonl", jsonl(records(texts)))
    stream = DocumentStream(Selection.of("r", settings_from(settings_for(tests, **keys))), [source])
    return [row for each in stream for row in each.batch.rows.tolist()], stream.failed["a.jsonl"]


def test_every_measure_equals_the_slow_twins():
    rng = random.Random(0)
    # The twin's library knows a later Unicode, and other characters as white space or as Latin.
    pieces = [p for p in PIECES if not set(p) & {*UNICODE_17, *"\x1c\x1d\x1e\x1fﬁＡ"}]
    few = ["a", "b ", "\n", "\n\n", " ", "\r\n", "\r", ".", "…", "-", "水", "é", "।", "ཀ་"]
    texts = [page(rng) for _ in range(60)] + ["\n", "a\n" * 9 + "a", "\na" * 9 + "\n", "水a" * 9]
    for choices in (pieces, few, few[1:5], ["a ", "b "]):
        texts += ["".join(rng.choices(choices, k=rng.randint(1, 60))) for _ in range(120)]
    measured = quality.measures(Ragged.from_texts(texts))
    assert measured.keys() == set(TESTS)
    for index, text in enumerate(texts):
        own = {name: each[index] for name, each in measured.items() if not math.isnan(each[index])}
        assert own == quality_twin.measures(text), text


def test_documents_fail_the_same_tests_as_in_datatrove(tmp_path):
    pytest.importorskip("datatrove.pipeline.filters")
    rng = random.Random(1)
    texts = [page(rng) for _ in range(1000)] + ["the of " * 50_001]
    verdicts = list(quality_twin.datatrove_verdicts(texts))
    stay, failed = read(tmp_path, texts, FINEWEB, language="en")
    assert stay == [row for row, verdict in enumerate(verdicts) if not verdict]
    assert failed.counts == Counter(filter(None, verdicts))
    assert len(failed.counts) >= 24
    assert len(stay) > 200
    for test, examples in failed.examples.items():
        rows = [row for row, verdict in enumerate(verdicts) if verdict == test]
        assert examples == [texts[row][:200] for row in rows[:3]]
    for line_end in ("\r\n", "\r"):
        saved_elsewhere = [text.replace("\n", line_end) for text in texts]
        assert read(tmp_path, saved_elsewhere, FINEWEB, language="eng_Latn")[0] == stay


def test_a_test_for_english_or_for_spaces_spares_other_text(tmp_path):
    rng = random.Random(2)

    def text(letters, lengths, end=".", words=12):
        return "\n".join(prose(rng, words, letters, lengths, ()) + end for _ in range(12))

    latin = [text("aeiklnqstu", (9, 16)), text("aehiklmnou", (1, 3), words=20)]
    thai = ["สวัสดี", "ขอบคุณ", "โรงสีข้าว", "แม่น้ำ", "ประเทศไทย"]
    others = [
        "\n".join("".join(rng.choices(thai, k=12)) for _ in range(12)),
        text("水車が川の流れで回る", (8, 12), "。", words=1),
        text("물레방아가강에서돈다", (2, 3), words=6),
        text("мельницаводк", (3, 8)),
        text("ወፍጮውሃንዝ", (3, 5), "፡፡"),
        text("ཀཁགངཅཆཇཉཏ", (1, 3), "།").replace(" ", "་"),
    ]
    texts = [*others, *latin, "水車が回る。\n" * 40, "水車。"]
    stay, failed = read(tmp_path, texts, FINEWEB)
    assert stay == list(range(8))
    assert failed.counts == {"quality.repeated_lines.max": 1, "quality.words.min": 1}
    assert read(tmp_path, texts, FINEWEB, language="haw")[0] == list(range(8))
    assert read(tmp_path, texts, FINEWEB, language="en-GB")[0] == list(range(6))
    starts = (0x1950, 0x1980, 0x1A00, 0x1A20, 0x1B13, 0xA98F, 0xAA80)  # Tai Le to Tai Viet
    rare = [text([chr(at + n) for n in range(20)], (30, 50), "", words=1) for at in starts]
    rare.append(text("কখগঘচছজঝটঠ", (3, 6), "\u09f7"))
    assert read(tmp_path, rare, FINEWEB)[0] == list(range(8))


def test_a_long_document_is_judged_by_its_start_but_for_its_size(monkeypatch):
    monkeypatch.setattr(quality, "MOST_BYTES", 10)
    measured = quality.measures(Ragged.from_texts(["été à la mer", "one"]))
    assert (measured["bytes"].tolist(), measured["words"].tolist()) == ([15, 3], [3, 1])


def test_any_bound_of_a_preset_can_be_changed_or_dropped():
    given = {"preset": "Gopher", "words": {"min": 20}, "bytes": {"max": "1 kB"}, "ellipses": None}
    given |= {"word_length": {"max": None}}
    tests = settings_from(settings_for(given, language="English")).registers["r"].quality
    assert tests["words"] == {"min": 20, "max": 100_000}
    assert (tests["bytes"], tests["word_length"]) == ({"max": 1000}, {"min": 3})
    assert not {"ellipses", "short_lines"} & tests.keys()


@pytest.mark.parametrize(
    ("tests", "keys", "message"),
    [
        ("fineweb", {}, "quality: expected keys with values"),
        ({"preset": "c4"}, {}, "quality.preset: expected one of fineweb, gopher"),
        ({"word": {"min": 1}}, {}, "quality.word: unknown test. Did you mean `words`"),
        ({"words": 20}, {}, r"quality.words: expected \{min"),
        ({"words": {"minimum": 20}}, {}, "Did you mean `min`"),
        ({"words": {"min": "many"}}, {}, "quality.words.min: expected a number"),
        ({"short_lines": {"max": 67}}, {}, "a share from 0 to 1, not 67"),
        (FINEWEB | {"words": {"max": 20}}, {}, "nothing is at least 50 and at most 20"),
        ({"stop_words": {"min": 1}}, {"language": "de"}, "`language: en`"),
        (FINEWEB, {"kind": "chat"}, "quality: this key is for text"),
        (FINEWEB, {"language_field": "l", "group_field": "g"}, "whole groups"),
    ],
)
def test_a_mistake_in_the_tests_names_its_key(tests, keys, message):
    with pytest.raises(TokenmillError, match=message):
        settings_from(settings_for(tests, **keys))


def write_scored(folder):
    """Of 400 rows, 200 fail on `language`, 50 on `score`, 50 on `words`, and 50 are copies."""
    rng = random.Random(3)
    long = [prose(rng, 30) for _ in range(50)]
    rows = [{"text": "zqfailed", "language": "de", "score": n % 2} for n in range(200)]
    rows += [{"text": "zqfailed", "language": "en", "score": n % 2} for n in range(100)]
    rows += [{"text": text, "language": "en", "score": 1} for text in long * 2]
    rng.shuffle(rows)
    saved(folder / "a.jsonl.gz", gzip.compress(jsonl(rows)))
    where = {"score": {"min": 1}, "language": "en"}
    return settings_for({"words": {"min": 5}}, files="a.jsonl.gz", where=where) | {"dedup": "exact"}


FAILED = {"where.language.in": 200, "where.score.min": 50, "quality.words.min": 50}
TABLE = """
first test failed     rows  share
r: where.language.in   200  50.0%
r: quality.words.min    50  12.5%
r: where.score.min      50  12.5%
"""


def test_the_manifest_and_the_summary_count_rows_by_their_first_failed_test(tmp_path):
    settings = write_scored(tmp_path) | {"bins": {"shard_size": "10 kB"}}
    done = in_process.run(tmp_path, settings)
    assert sum(task.startswith("tokenize/") for task in done) > 1
    assert not any(task.startswith("count_rows") for task in done)
    assert TABLE in summary(done, settings_from(settings), "results/t", [])
    root = tmp_path / "results/t"
    manifest = Manifest.load(root)
    entry = manifest.inputs["r"]["a.jsonl.gz"]
    assert (entry.failed, entry.rows.filtered, entry.rows.written) == (FAILED, 300, 50)
    assert "zqfailed" not in json.dumps(mill.rows(root, "sample/*.parquet"))
    with chdir(tmp_path):
        assert not list(mismatches(root, manifest, None))
        entry.failed |= {"where.score.min": 49, "quality.words.min": 51}
        assert "its rows fail" in next(mismatches(root, manifest, None))
        manifest.settings["registers"]["r"]["quality"]["words"]["min"] = 31
        assert list(mismatches(root, manifest, None))


def test_the_target_select_prints_the_counts(tmp_path):
    # With a pack, the tasks are planned before Snakemake knows the targets.
    settings = write_scored(tmp_path) | {"pack": {"base": {"sequence_length": 16}}}
    printed = mill.run(tmp_path, settings, "select", cores=1).stdout
    assert "register  read  stay  filtered  duplicate\nr          400    50       300" in printed
    assert TABLE in printed
    assert not (tmp_path / "results/t/sample").exists()


def test_a_register_that_loses_every_row_stops_the_run(tmp_path):
    settings = write_scored(tmp_path)
    strict = {"files": "a.jsonl.gz", "budget": 0, "quality": {"words": {"min": 31}}}
    settings["registers"]["strict"] = strict
    with pytest.raises(TokenmillError, match=r"registers\.strict\.quality: no row passes"):
        in_process.run(tmp_path, settings, "stats")
