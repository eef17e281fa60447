import itertools
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from msgspec.structs import replace

from support.mill import write_jsonl
from support.small_run import bpe, read, save, wordpiece
from tokenmill.corpus.source import ReadOptions, Selection, Source
from tokenmill.settings.tokenizer import steers
from tokenmill.steps.stats import languages, translations
from tokenmill.steps.stats.plan import LanguagesSpec, Translations
from tokenmill.steps.stats.translations import Row, whole_groups
from tokenmill.store import Store
from tokenmill.tasks import Task, TaskContext


def compared(root, *paths, reading=ReadOptions(on_bad_row="skip"), steers=False):  # noqa: B008
    """The main tokenizer makes a token of each byte, one joins `xx`, and one knows only `a`."""
    tokenizers = {
        "tokenizer": bpe(),
        "compare/xx": bpe([("x", "x")]),
        "compare/a": wordpiece("a", "##a"),
    }
    save(root, tokenizers)
    work = TaskContext(
        Store(root),
        Task(
            sources={"corpus": [Source(path.name, str(path), 0, "") for path in paths]},
            inputs={"tokenizers": [f"{folder}/tokenizer.json" for folder in tokenizers]},
            outputs={"metrics": ["stats/language_costs.json"]},
        ),
        {},
        "reference",
    )
    labels = "lang", "group"
    selection = Selection("r", replace(reading, keep=labels), "evaluation", keep=labels)
    register = Translations(selection, len(paths), steers)
    languages.compare_languages.run(work, LanguagesSpec((register,), "trained"))
    return read(root, "language_costs")["r"], work.warnings


def records(*rows):
    return [{"lang": lang, "group": group, "text": text} for lang, group, text in rows]


def costs(found, folder="tokenizer"):
    return {
        name: each["tokenizers"][folder]["cost"]["value"]
        for name, each in found["languages"].items()
    }


def test_languages_are_compared_on_the_groups_that_they_share(tmp_path):
    rows = records(
        ("en", 1, "aa"),
        ("de", 1, "aaa"),
        ("ne", 1, "x" * 8),
        ("en", 2, "a" * 8),
        ("de", 2, "a" * 9),
        ("de", 3, "a" * 500),
        ("en", 4, "a" * 500),
    )
    found, warnings = compared(tmp_path, write_jsonl(tmp_path / "a.jsonl", rows))
    assert (found["reference"], found["groups"]) == ("en", 2)
    assert costs(found) == {"en": 1, "de": 12 / 10, "ne": 8 / 2}
    assert costs(found, "compare/xx")["ne"] == 4 / 2
    assert found["languages"]["ne"]["groups"] == 1
    assert found["gini"]["tokenizer"]["value"] == round(2 * (0.2 + 3 + 2.8) / (2 * 3 * 6.2), 6)
    assert len(warnings) == 1
    assert "Nepali 4.0×" in warnings[0]
    assert "You may have to add some" in warnings[0]


def test_all_tokenizers_are_measured_by_the_main_ones_english(tmp_path):
    rows = records(("en", 1, "x" * 8), ("de", 1, "x" * 12))
    found, _ = compared(tmp_path, write_jsonl(tmp_path / "a.jsonl", rows))
    assert costs(found) == {"en": 1, "de": 12 / 8}
    assert costs(found, "compare/xx") == {"en": 4 / 8, "de": 6 / 8}


def test_only_well_supported_languages_count_in_the_gini_and_the_warning(tmp_path):
    sizes = {"en": 2, "de": 3, "fr": 4}
    rows = [(name, n, "a" * (size + n % 3)) for n in range(12) for name, size in sizes.items()]
    rows += [("ne", 0, "a" * 99), ("ne", 1, "a" * 99), ("en", 1, "a"), ("de", 1, "aaaaaa")]
    found, warnings = compared(tmp_path, write_jsonl(tmp_path / "a.jsonl", records(*rows)))
    assert (found["groups"], found["groups_needed"], warnings) == (12, 3, [])
    assert [name for name, each in found["languages"].items() if not each["supported"]] == ["ne"]
    cost = {
        name: each["tokenizers"]["tokenizer"]["cost"] for name, each in found["languages"].items()
    }
    # Each language has 12 + 12 × its size, and group 1 has a second row of English and German.
    assert (cost["de"]["value"], cost["fr"]["value"]) == pytest.approx((49 / 35, 60 / 35))
    assert cost["fr"]["low"] < cost["fr"]["value"] < cost["fr"]["high"]
    assert cost["ne"]["low"] is None
    gini = found["gini"]["tokenizer"]
    assert gini["value"] == pytest.approx(gini_of([costs(found)[n] for n in sizes]), abs=2e-6)
    assert gini["low"] < gini["value"] < gini["high"]


def test_a_language_is_not_cheap_for_being_lost(tmp_path):
    rows = records(("en", 1, "aaaa"), ("bo", 1, "a " + "z" * 18), ("dz", 1, "zzz"))
    found = compared(tmp_path, write_jsonl(tmp_path / "a.jsonl", rows))[0]["languages"]
    lossy = {name: each["tokenizers"]["compare/a"] for name, each in found.items()}
    assert (lossy["bo"]["kept_rate"], lossy["bo"]["cost"]["value"]) == (1 / 20, 10)
    assert (lossy["dz"]["kept_rate"], lossy["dz"]["cost"]["value"]) == (0, None)


def test_the_groups_that_steered_parity_are_left_out(tmp_path):
    rows = [("en", n, "aa") for n in range(20)]
    rows += [("de", n, "a" * (2 if steers(b"%d" % n) else 6)) for n in range(20)]
    found, _ = compared(tmp_path, write_jsonl(tmp_path / "a.jsonl", records(*rows)), steers=True)
    assert costs(found)["de"] == 3
    assert read(tmp_path, "language_costs")["r"]["steering_left_out"]


def test_a_group_spans_files_and_formats_and_survives_unusable_rows(tmp_path):
    rows = records(
        ("en", 6, ""), ("en", 6, None), (None, 7, "a"), ("en", None, "a"), ("en", 7, "aa")
    )
    table = pa.Table.from_pylist(records(("fr", "6", "a" * 50), ("fr", "7", "aaa")))
    pq.write_table(table, tmp_path / "fr.parquet")
    found, _ = compared(tmp_path, write_jsonl(tmp_path / "en.jsonl", rows), tmp_path / "fr.parquet")
    assert costs(found) == {"en": 1, "fr": 3 / 2}


def test_two_translations_into_one_language_count_as_their_mean(tmp_path):
    rows = records(("eng_Latn", 1, "aa"), ("ab", 1, "aa"), ("ab", 1, "aaaa"))
    found, _ = compared(tmp_path, write_jsonl(tmp_path / "a.jsonl", rows))
    assert costs(found) == {"eng_Latn": 1, "ab": 3 / 2}


def test_conversations_are_compared_by_their_messages(tmp_path):
    rows = [
        {"lang": lang, "group": 1, "text": [{"role": "user", "content": text}] * 2}
        for lang, text in (("en", "aa"), ("de", "a" * 7))
    ]
    reading = ReadOptions("chat", roles=("user",))
    found, _ = compared(tmp_path, write_jsonl(tmp_path / "a.jsonl", rows), reading=reading)
    assert costs(found) == {"en": 1, "de": 15 / 5}


def test_without_much_english_the_reference_is_the_language_in_most_groups(tmp_path):
    rows = [(name, other, "a") for other in ("hi", "mr", "en") for name in (other, "ne")]
    found, _ = compared(tmp_path, write_jsonl(tmp_path / "a.jsonl", records(*rows)))
    assert found["reference"] == "ne"


def test_a_misspelt_field_is_warned_of(tmp_path):
    rows = [{"language": lang, "group": 1, "text": "a"} for lang in ("en", "de")]
    found, warnings = compared(tmp_path, write_jsonl(tmp_path / "a.jsonl", rows))
    assert (found["reference"], found["languages"]) == (None, {})
    assert "`language_field`" in warnings[0]


def gini_of(values):
    """Half the mean difference, over the mean."""
    differences = sum(abs(a - b) for a, b in itertools.product(values, values))
    return differences / (2 * len(values) * sum(values))


@pytest.mark.parametrize("seed", range(5))
def test_a_large_register_gives_whole_groups_in_any_order(monkeypatch, seed):
    monkeypatch.setattr(translations, "KEPT_BYTES", 300)
    rows = [Row(lang, b"%d" % n, b"x" * (1 + n % 17)) for n in range(100) for lang in "abc"]
    random.Random(seed).shuffle(rows)
    ranked = sorted(range(100), key=lambda n: xxhash.xxh3_64_intdigest(b"%d" % n))
    sizes = itertools.accumulate(3 * (1 + n % 17) for n in ranked)
    expected = {b"%d" % n for n, size in zip(ranked, sizes, strict=True) if size <= 300}
    kept = whole_groups(rows)
    assert {group[0].group for group in kept} == expected
    assert {len(group) for group in kept} == {3}
