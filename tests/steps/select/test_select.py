"""Deduplication and decontamination against twins that hold everything in lists."""

import hashlib
import json
import random
import unicodedata

import numpy as np
import pyarrow.parquet as pq
import pytest

from support import in_process, mill
from support.project import changed
from tokenmill import TokenmillError
from tokenmill.corpus.documents import DistinctSketch
from tokenmill.corpus.removed import HeldOutIndex
from tokenmill.results.deep import mismatches
from tokenmill.results.find import Search
from tokenmill.results.manifest import Manifest
from tokenmill.settings import settings_from
from tokenmill.steps.select import duplicates, runs, scan, words

WORDS = ["ab", "Straße", "ΟΔΟΣ", "x1", "नेपाल", "é", "中", "文", "の", "ไ", "zu", "7"]
SETTINGS = {
    "name": "t",
    "validation": 0.2,
    "dedup": "exact",
    "decontaminate": {"against": ["bench", "quiz"], "words": 10},
    "keep": ["id", "meta.url"],
    "tokenizer": {"vocab_size": 300},
    "registers": {
        "bench": {"files": "bench", "use": "evaluation"},
        "quiz": {"files": "quiz", "use": "evaluation", "kind": "chat"},
        "a": {"files": "a", "budget": "1 MB"},
        "b": {"files": "b", "budget": 0, "where": {"id": {"not": ["3"]}}},
        "talk": {"files": "talk", "budget": 0, "kind": "chat"},
        "z": {"files": "z", "use": "validation"},
    },
}
NO_KEY = {key: value for key, value in SETTINGS.items() if key not in ("dedup", "decontaminate")}


def spelt(rng, some):
    """The same words in another case, spacing and punctuation."""
    gaps = [" ", "  ", ", ", "\n", "—", " ("]
    return "".join(rng.choice([w, w.upper(), w.lower()]) + rng.choice(gaps) for w in some)


def corpus(seed):
    """By register and source: texts, or for chat lists of (role, text)."""
    rng = random.Random(seed)
    secrets = [rng.choices(WORDS, k=size) for size in (7, 8, 9, 10, 25, 25, 12, 12)]

    def text():
        part, start = rng.choice(secrets), rng.choice([0, 0, 1, 9])
        planted = part[start : start + rng.randint(7, 12)] if rng.random() < 0.3 else []
        return spelt(rng, [*rng.choices(WORDS, k=rng.randrange(4)), *planted, rng.choice(WORDS)])

    def talk(whole):
        at = whole.find(" ", len(whole) // 2) + 1
        return [(rng.choice(["user", "system"]), whole[:at]), ("assistant", whole[at:])]

    pool = ["", *(text() for _ in range(150))]
    made = {
        r: {f"{n}.jsonl": rng.choices(pool, k=rng.choice([3, 90])) for n in "pq"} for r in "abz"
    }
    made |= {
        "talk": {"t.jsonl": [talk(each) for each in rng.choices(pool[1:40], k=80)]},
        "bench": {"b.jsonl": [spelt(rng, each) for each in (*secrets[:6], secrets[4])]},
        "quiz": {"q.jsonl": [talk(spelt(rng, each)) for each in secrets[6:]]},
    }
    # The benchmarks' first row is too short to be looked for, so only its hash can find it.
    made["a"]["p.jsonl"] += made["bench"]["b.jsonl"][::4]
    made["talk"]["t.jsonl"] += made["quiz"]["q.jsonl"][:1]
    return made


def write(folder, made):
    for register, sources in made.items():
        for name, documents in sources.items():
            rows = [
                {"text": each}
                if isinstance(each, str)
                else {"messages": [{"role": r, "content": c} for r, c in each]}
                for each in documents
            ]
            extra = [
                {"id": str(n)} | ({"meta": {"url": f"u{n}"}} if n % 2 else {})
                for n in range(len(rows))
            ]
            mill.write_jsonl(folder / register / name, map(dict.__or__, rows, extra))


def words_in(document):
    text = document if isinstance(document, str) else " ".join(text for _, text in document)
    spaced = (
        f" {c} " if c in "中文のไ" else c if unicodedata.category(c)[0] in "LMN" else " "
        for c in text
    )
    return tuple("".join(spaced).casefold().split())


def twin(made, size=10, dedup=True, decontaminate=True):
    """Each removed row's reason and match."""

    def rows(*registers):
        for register in registers:
            for source, documents in sorted(made[register].items()):
                for row, document in enumerate(documents):
                    if document and (register, row) != ("b", 3):
                        yield (register, source, row), document

    passages, firsts, removed = {}, {}, {}
    held_out = {repr(doc): place for place, doc in list(rows("z", "bench", "quiz"))[::-1]}
    for place, document in rows("bench", "quiz") if decontaminate else ():
        found = words_in(document)
        for at in range(max(len(found) - size, 0) + 1) if len(found) >= 8 else ():
            passages.setdefault(found[at : at + size], place)
    for place, document in rows("z", "a", "b", "talk"):
        found = words_in(document)
        runs = (found[at : at + n] for at in range(len(found)) for n in (size, 9, 8))
        if place[0] != "z" and (match := next(filter(None, map(passages.get, runs)), None)):
            removed[place] = "contaminated", match
        elif place[0] != "z" and repr(document) in held_out:
            removed[place] = "duplicate", held_out[repr(document)]
        elif dedup and firsts.setdefault(repr(document), place) != place:
            removed[place] = "duplicate", firsts[repr(document)]
    return removed, dict(rows("z", "a", "b", "talk"))


def listed(folder):
    rows = mill.rows(folder, "results/t/removed.parquet")
    return {tuple(r.values())[:3]: (r["reason"], tuple(r.values())[4:7]) for r in rows}


@pytest.mark.parametrize(("seed", "shard_size"), [(0, "1 MB"), (1, 1500), (2, 4000), (3, 1500)])
def test_the_removed_rows_are_the_twins(tmp_path, monkeypatch, seed, shard_size):
    for module, name, size in [
        (runs, "RUN_BYTES", 1100),
        (duplicates, "SLICE", 50),
        (scan, "WINDOW", 29),
    ]:
        monkeypatch.setattr(module, name, size)
    write(tmp_path, made := corpus(seed))
    in_process.run(tmp_path, changed(SETTINGS, bins__shard_size=shard_size), "select")
    expected, _ = twin(made)
    assert {reason for reason, _ in expected.values()} == {"duplicate", "contaminated"}
    assert list(listed(tmp_path).items()) == sorted(expected.items())


@pytest.mark.parametrize("without", ["dedup", "decontaminate"])
def test_each_works_alone(tmp_path, without):
    write(tmp_path, made := corpus(4))
    in_process.run(tmp_path, SETTINGS | {without: None}, "select")
    assert listed(tmp_path) == twin(made, **{without: False})[0]


def binned(folder):
    """The split of each row in the bins."""
    return {
        (path.parent.name, row["source"], row["row"]): path.parts[-3]
        for path in (folder / "results/t").glob("[bc]*/*/*/*.parquet")
        for row in pq.read_table(path).to_pylist()
    }


@pytest.mark.parametrize(
    ("shard_size", "order", "threads"), [("1 MB", "sorted", 2), (1500, "hashed", 1)]
)
def test_held_out_copies_go_with_no_key_and_no_further_pass(tmp_path, shard_size, order, threads):
    write(tmp_path, made := corpus(7))
    settings = changed(NO_KEY, bins__shard_size=shard_size, sample__order=order)
    outcomes = in_process.run(tmp_path, settings, "manifest", threads=threads)
    assert not any(task.startswith("scan_shard") for task in outcomes)
    removed, documents = twin(made, dedup=False, decontaminate=False)
    assert {match[0] for _, match in removed.values()} == {"z", "bench", "quiz"}
    assert list(listed(tmp_path).items()) == sorted(removed.items())
    assert binned(tmp_path).keys() == documents.keys() - removed.keys()
    sampled = {row["text"] for row in mill.rows(tmp_path, "results/t/sample/*")}
    splits = binned(tmp_path).items()
    assert sampled == {documents[p] for p, split in splits if (p[0], split) == ("a", "train")}
    root = tmp_path / "results/t"
    inputs = Manifest.load(root).inputs.values()
    assert sum(entry.rows.duplicate for some in inputs for entry in some.values()) == len(removed)
    assert list(mismatches(root, Manifest.load(root), None)) == []


def test_deep_verify_finds_a_held_out_copy_that_stayed(tmp_path, monkeypatch):
    write(tmp_path, made := corpus(7))
    nothing = np.zeros(0, np.int64)
    monkeypatch.setattr(HeldOutIndex, "find", lambda *_: (nothing, nothing))
    in_process.run(tmp_path, NO_KEY, "manifest")
    root = tmp_path / "results/t"
    problems = list(mismatches(root, Manifest.load(root), None))
    assert len(problems) == len(twin(made, dedup=False, decontaminate=False)[0])
    assert all("stays, but is a copy of" in problem for problem in problems)


def test_only_a_recipe_with_held_out_registers_gets_the_jobs(tmp_path):
    write(tmp_path, corpus(7))
    settings = NO_KEY | {"registers": {"a": NO_KEY["registers"]["a"]}}
    assert not {"hash_held_out", "list_copies"} & in_process.run(tmp_path, settings, "bins").keys()
    assert not (tmp_path / "results/t/removed.parquet").exists()


def test_a_held_out_register_without_documents_removes_nothing(tmp_path):
    write(tmp_path, {"a": {"a.jsonl": ["one", "two"]}, "z": {"z.jsonl": [""]}})
    settings = NO_KEY | {"registers": {name: NO_KEY["registers"][name] for name in "az"}}
    in_process.run(tmp_path, settings, "bins")
    assert (listed(tmp_path), len(binned(tmp_path))) == ({}, 2)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("select")
    write(folder, made := corpus(5))
    output = in_process.run_due(folder, changed(SETTINGS, bins__shard_size=6000)).stdout
    return folder, made, output


def test_bins_sample_and_manifest_hold_what_stays(result):
    folder, made, output = result
    removed, documents = twin(made)
    assert listed(folder) == removed
    found = {}
    for path in (folder / "results/t").glob("[bc]*/*/*/*.parquet"):
        for row in pq.read_table(path).to_pylist():
            assert (row["id"], row["url"]) == (
                str(row["row"]),
                f"u{row['row']}" if row["row"] % 2 else None,
            )
            found[path.parent.name, row["source"], row["row"]] = path.parts[-3]
    assert found.keys() == documents.keys() - removed.keys()
    assert {split for place, split in found.items() if place[0] == "z"} == {"validation"}
    sampled = {("a", row["source"], row["row"]) for row in mill.rows(folder, "results/t/sample/*")}
    assert sampled == {
        place for place, split in found.items() if (place[0], split) == ("a", "train")
    }
    inputs = mill.manifest(folder, "t")["inputs"]
    for fate in ("duplicate", "contaminated"):
        count = sum(reason == fate for reason, _ in removed.values())
        assert (
            sum(e["rows"].get(fate, 0) for some in inputs.values() for e in some.values()) == count
        )
        assert f"{count} {fate}" in output
    assert inputs["bench"]["b.jsonl"]["rows"]["evaluation"] == 7
    passages = json.loads((folder / "results/t/stats/contamination.json").read_bytes())
    assert (passages["short_rows"], passages["ignored_rows"]) == (2, 1)
    first = passages["passages"][0]
    line = next(line for line in output.splitlines() if f"row {first['row']}: " in line)
    shown = words_in(line.partition(f"row {first['row']}: ")[2])
    row = words_in(made[first["register"]][first["source"]][first["row"]])
    assert len(shown) >= 8 and shown == row[first["word"] :][: len(shown)]


def test_find_lists_the_documents_that_hold_a_phrase_or_an_id(result):
    folder, made, _ = result
    removed, documents = twin(made)
    search, place = Search(folder / "results/t"), lambda f: (f["register"], f["source"], f["row"])
    holding = {p for p, d in documents.items() if p not in removed and "नेपाल" in words_in(d)}
    assert sorted(map(place, search.find("नेपाल"))) == sorted(holding)
    bins = mill.rows(folder, "results/t/[bc]*/*/*/*.parquet")
    wanted = max(bins[0]["input_ids"])
    assert len(list(search.find(wanted))) == sum(wanted in row["input_ids"] for row in bins)
    (line,) = mill.tokenmill(
        folder, "find", "results/t", "नेपाल", "--json", "--limit", 1
    ).stdout.splitlines()[:1]
    assert json.loads(line)["kept"]["id"] == str(json.loads(line)["row"])
    assert mill.tokenmill(folder, "find", "results/t", "nowhere", check=False).returncode == 1


def test_deep_verify_checks_what_was_removed(result):
    root = result[0] / "results/t"
    assert list(mismatches(root, Manifest.load(root), None)) == []
    true = (root / "removed.parquet").read_bytes()
    table = pq.read_table(root / "removed.parquet")
    pq.write_table(table.set_column(6, "match_row", [[1] * len(table)]), root / "removed.parquet")
    problems = "\n".join(mismatches(root, Manifest.load(root), None))
    (root / "removed.parquet").write_bytes(true)
    assert "is not duplicate" in problems and "is not contaminated" in problems


def test_a_new_file_rewrites_only_the_shards_that_it_or_its_copies_touch(result):
    folder, made, _ = result
    removed, documents = twin(made)
    place = next(p for p in documents if p[0] == "b" and p not in removed)
    mill.write_jsonl(folder / "z/r.jsonl", [{"text": documents[place], "id": "0"}])

    def times():
        return {path: path.stat().st_mtime_ns for path in folder.glob("results/t/[bc]*/train/*/*")}

    before = times()
    in_process.run_due(folder, changed(SETTINGS, bins__shard_size=6000))
    assert {p.parent.name for p, time in times().items() if before.get(p) != time} == {"b", "z"}
    assert listed(folder)[place] == ("duplicate", ("z", "r.jsonl", 0))


def test_copies_and_a_misspelt_kept_field_are_warned_of(tmp_path):
    write(tmp_path, corpus(6))
    settings = SETTINGS | {"dedup": None, "decontaminate": None, "keep": ["id", "ur"]}
    warnings = in_process.run(tmp_path, settings, "stats")["count_fertility"].warnings
    assert len(warnings) == 2
    assert "`ur`" in warnings[0] and "`dedup: exact`" in warnings[1]


@pytest.mark.parametrize("count", [1, 300, 60_000, 130_000, 2_000_000])
def test_the_estimate_of_distinct_documents_is_close(count):
    sketch, hashes = (
        DistinctSketch(),
        np.random.default_rng(count).integers(0, 2**64, count, np.uint64),
    )
    for part in (hashes, hashes[::3]):
        sketch.add(part)
    assert sketch.estimate() == pytest.approx(count, rel=0.02)


def test_this_python_folds_case_as_the_others_do():
    """The hash is Python 3.11's. Another would mean that some recipe's bytes depend on Python."""
    assert hashlib.sha256(words._folding().data).hexdigest()[:16] == "30969d1343a3d1f6"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"decontaminate": {"against": "bnch"}}, "Did you mean `bench`"),
        ({"decontaminate": {"against": "a"}}, "registers.a.use: evaluation"),
        ({"keep": ["url", "meta.url"]}, "as is `url`"),
        ({"keep": "meta.row"}, "the bins' own"),
    ],
)
def test_refused_settings(keys, message):
    with pytest.raises(TokenmillError, match=message):
        settings_from(SETTINGS | keys)
