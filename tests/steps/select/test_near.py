"""`dedup: near`, `holdout_by` and `takedown`, against sets and a twin that compares all pairs."""

import gzip
import json
import random
import re
import unicodedata

import numpy as np
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer
from xxhash import xxh3_64_intdigest

from support import in_process, mill
from support.project import changed
from support.readings import readings
from tokenmill import TokenmillError
from tokenmill.corpus import documents
from tokenmill.corpus.batch import DocumentBatch
from tokenmill.results.deep import mismatches
from tokenmill.results.find import Search
from tokenmill.results.manifest import Manifest
from tokenmill.steps.select import duplicates, near, runs, scan, takedown
from tokenmill.steps.select.words import split_words
from tokenmill.storage.ragged import Ragged

PLAIN = {
    "name": "t",
    "dedup": "near",
    "tokenizer": {"vocab_size": 280},
    "registers": {"a": {"files": "a.jsonl", "budget": "10 kB"}},
}
MIXED = PLAIN | {
    "validation": 0.3,
    "keep": ["url"],
    "takedown": {"url": "gone.txt"},
    "registers": {
        "a": {"files": "a", "budget": "1 MB", "where": {"score": {"min": 1}}},
        "b": {"files": "b", "budget": 0},
        "bench": {"files": "bench", "use": "evaluation"},
        "z": {"files": "z", "use": "validation"},
    },
}


def fresh(rng, count):
    return [f"w{rng.getrandbits(40):x}" for _ in range(count)]


def edited(rng, words, count):
    words = list(words)
    for at in rng.sample(range(len(words)), count):
        (words[at],) = fresh(rng, 1)
    return words


def jaccard(*texts):
    split = (re.findall(r"\w+", text.casefold()) for text in texts)
    one, other = ({tuple(w[at : at + 5]) for at in range(len(w) - 4)} for w in split)
    return len(one & other) / len(one | other)


def signed(texts):
    return scan.sign(DocumentBatch(np.arange(len(texts)), Ragged.from_texts(texts)))


def listed(folder):
    rows = mill.rows(folder, "results/t/removed.parquet")
    return {
        tuple(r.values())[:3]: (r["reason"], tuple(r.values())[4:7], r["similarity"]) for r in rows
    }


def matches_of(folder, texts):
    """For a corpus of one file: the match of each removed row."""
    mill.write_jsonl(folder / "a.jsonl", texts)
    in_process.run(folder, PLAIN, "select")
    matches = {row: match[2] for (_, _, row), (_, match, _) in listed(folder).items()}
    assert not matches.keys() & matches.values()
    assert all(jaccard(texts[row], texts[match]) >= 0.5 for row, match in matches.items())
    return matches


def test_the_kernel_gives_the_signatures_of_its_slow_twin():
    base, wide, narrow = 0x2545F4914F6CDD1D, 2**64, 2**32

    def mixed(value):
        value = (value % wide ^ value % wide >> 32) * base % wide
        return value ^ value >> 32

    rng = random.Random(0)
    texts = [" ".join(fresh(rng, count)) for count in (5, 0, 6, 7, 4, 8, 9, 40)]
    signatures, keys, indices = signed(texts)
    assert indices.tolist() == [0, 2, 3, 5, 6, 7]
    for index in indices:
        words = split_words(Ragged.from_texts([texts[index]]), None).hashes.tolist()
        shingles = [
            mixed(sum(word * base ** (4 - n) for n, word in enumerate(words[at : at + 5])))
            for at in range(len(words) - 4)
        ]
        factors = (xxh3_64_intdigest(b"minhash", seed) >> 32 for seed in range(256))
        least = [
            min(((s | 1) * factor + (s >> 32)) % narrow for s in shingles) for factor in factors
        ]
        assert signatures[index].tolist() == [mixed(value) % 256 for value in least]
        for band in range(14):
            key = 0
            for value in least[8 * band : 8 * band + 8]:
                key = mixed(key + value)
            assert keys[index, band] == key


@pytest.mark.parametrize(("shared", "own"), [(2, 1), (9, 1), (40, 20), (180, 10)])
def test_signatures_agree_as_independent_draws_would(shared, own):
    """The guarantees rest on the binomial's tails, so its variance must hold too."""
    rng, texts = random.Random(shared), []
    for _ in range(1000):
        start = fresh(rng, shared + 4)
        texts += [" ".join(start + fresh(rng, own)) for _ in range(2)]
    signatures, keys, _ = signed(texts)
    similarity = shared / (shared + 2 * own)
    chance = similarity + (1 - similarity) / 256
    agreeing = (signatures[::2] == signatures[1::2]).sum(axis=1)
    assert agreeing.mean() == pytest.approx(256 * chance, abs=1)
    assert agreeing.var() == pytest.approx(256 * chance * (1 - chance), rel=0.15)
    found = (keys[::2] == keys[1::2]).any(axis=1).mean()
    assert found == pytest.approx(1 - (1 - similarity**8) ** 14, abs=0.025)


def test_case_punctuation_and_normal_form_do_not_count():
    text = "Die Straße am Café, 中文 und ΟΔΟΣ hier."
    other = unicodedata.normalize("NFD", "die STRASSE\nam (café) 中 文 und οδος hier")
    signatures, _, _ = signed([text, other])
    assert (signatures[0] == signatures[1]).all()


def test_pairs_at_nine_tenths_go_and_those_under_a_half_stay(tmp_path):
    rng, texts = random.Random(1), []
    for shared, own in [(36, 2)] * 500 + [(19, 10)] * 500:
        start = fresh(rng, shared + 4)
        texts += [" ".join(start + fresh(rng, own)) for _ in range(2)]
    assert (jaccard(*texts[:2]), round(jaccard(*texts[-2:]), 2)) == (0.9, 0.49)
    matches = matches_of(tmp_path, [*texts, "Only four words here", "only four words here!"])
    assert len(matches) >= 495
    assert all(row < 1000 and match == row - 1 for row, match in matches.items())


def test_a_chain_keeps_a_document_near_each_of_its_links(tmp_path):
    words = fresh(random.Random(2), 900)
    texts = [" ".join(words[at : at + 200]) for at in range(0, 700, 4)]
    assert 140 < len(matches_of(tmp_path, texts)) < 165


def test_copies_of_a_removed_document_find_each_other(tmp_path):
    """The first of their buckets is gone, and most of them are not near enough to its match."""
    rng = random.Random(3)
    words = fresh(rng, 304)
    texts = [" ".join(words[:250]), " ".join(words[22:272])]
    texts += [" ".join(words[45:295] + fresh(rng, 1)) for _ in range(200)]
    matches = matches_of(tmp_path, texts)
    assert matches[1] == 0 and len(matches) == 200


def test_boilerplate_loses_nothing_and_hides_no_copy(tmp_path):
    rng = random.Random(4)
    template = fresh(rng, 60)
    pages = [template + fresh(rng, 21) for _ in range(4000)]
    copies = [page + fresh(rng, 2) for page in pages[-200:]]
    # These come when the template's buckets are crowded, and have no other bucket in common.
    bare = [template + fresh(rng, 1) for _ in range(50)]
    matches = matches_of(tmp_path, list(map(" ".join, pages + copies + bare)))
    assert min(matches) == 4000 and len(matches) >= 249


def corpus(seed):
    """By position, rows whose texts come in families of all degrees of likeness."""
    rng = random.Random(seed)
    families = [fresh(rng, 60) for _ in range(25)]
    pool = [" ".join(edited(rng, each, n)) for each in families for n in (0, 1, 1, 1, 2, 4)]
    pool += ["too short", "Too short"]
    sizes = {"a": 70, "b": 50, "bench": 4, "z": 6}
    return {
        (register, source, row): {
            "text": rng.choice(pool),
            "url": f"zq-{register}-{source[0]}-{row}-",
            "site": rng.choice([None, "", *"cdefghijk"]),
            "dump": rng.choice([None, 1, 2]),
            "score": rng.randrange(8),
        }
        for register, size in sizes.items()
        for source in ("p.jsonl", "q.jsonl.gz")
        for row in range(size)
    }


def write(folder, rows):
    """Also list some rows for `takedown`, one of which `where` leaves out. Return those."""
    for register, source in {position[:2] for position in rows}:
        (path := folder / register / source).parent.mkdir(exist_ok=True)
        text = "".join(f"{json.dumps(r)}\n" for p, r in rows.items() if p[:2] == (register, source))
        path.write_bytes((gzip.compress if source.endswith("gz") else bytes)(text.encode()))
    filtered = next(p for p, row in rows.items() if p[0] == "a" and not row["score"])
    named = [filtered, ("b", "q.jsonl.gz", 40), ("bench", "p.jsonl", 1)]
    lines = [f" {rows[position]['url']}\r\n" for position in named]
    (folder / "gone.txt").write_text("".join(["\ufeff", *lines, "\n", "zq-nowhere"]))
    return named


def is_held_out(settings, position, row):
    field = settings["registers"][position[0]].get("holdout_by")
    return xxh3_64_intdigest((row.get(field) or row["text"]).encode(), 42) < 0.3 * 2**64


def twin(settings, rows, named):
    """Compare each row with every one that has stayed so far."""
    signatures, keys, indices = signed([row["text"] for row in rows.values()])
    numbers = {position: number for number, position in enumerate(rows)}
    dedup, within = settings["dedup"], settings.get("dedup_within")
    by_field = any("holdout_by" in each for each in settings["registers"].values())

    def rank(position):
        is_first = by_field and is_held_out(settings, position, rows[position])
        return {"z": 1, "bench": 2}.get(position[0], 3 if is_first else 4)

    def may_match(position, other_rank, other):
        if rank(position) == 2 or other_rank != rank(position):
            return other_rank < (1 if rank(position) == 2 else rank(position))
        return dedup and (other_rank < 4 or rows[position].get(within) == rows[other].get(within))

    def similarity(*positions):
        one, other = map(numbers.get, positions)
        is_compared = dedup == "near" and one in indices and (keys[one] == keys[other]).any()
        return (signatures[one] == signatures[other]).mean() if is_compared else 0

    stayed, removed = [(0, position) for position in named], {}
    passing = [p for p, row in rows.items() if p[0] != "a" or row["score"]]
    for position in sorted(passing, key=rank):
        others = [(r, other) for r, other in stayed if may_match(position, r, other)]
        text = rows[position]["text"]
        found = [("duplicate", *each, 1) for each in others if rows[each[1]]["text"] == text]
        found += [("near_duplicate", *each, similarity(position, each[1])) for each in others]
        if found := [each for each in found if each[3] >= 0.75]:
            reason, other_rank, other, alike = found[0]
            removed[position] = (reason if other_rank else "taken_down", other, alike)
        else:
            stayed.append((rank(position), position))
    return removed


@pytest.mark.parametrize(
    ("seed", "keys"),
    [
        (0, {}),
        (1, {"dedup_within": "dump", "bins__shard_size": 20_000}),
        (2, {"dedup_within": "dump", "registers__a__holdout_by": "site"}),
        (3, {"dedup": "exact", "dedup_within": "dump", "registers__b__holdout_by": "site"}),
        (4, {"dedup": None, "registers__a__holdout_by": "site", "bins__shard_size": 20_000}),
    ],
)
def test_the_removed_rows_are_the_twins(tmp_path, monkeypatch, seed, keys):
    monkeypatch.setattr(runs, "RUN_BYTES", 9000)
    monkeypatch.setattr(duplicates, "SLICE", 600)
    monkeypatch.setattr(scan, "WINDOW", 29)
    monkeypatch.setattr(near, "CACHED", 7)
    named = write(tmp_path, rows := corpus(seed))
    settings = {"dedup": None} | changed(MIXED, **keys)
    outcomes = in_process.run(tmp_path, settings, "manifest")
    expected = twin(settings, rows, named)
    assert list(listed(tmp_path).items()) == sorted(expected.items())
    assert outcomes["write_removed"].messages == ["takedown.url: 3 of 4 values name a row"]
    root = tmp_path / "results/t"
    for path in root.glob("bins/*/[ab]/*"):
        for row in pq.read_table(path).to_pylist():
            assert list(row) == ["input_ids", "source", "row", "url"]
            position = path.parent.name, row["source"], row["row"]
            assert is_held_out(settings, position, rows[position]) == ("validation" in path.parts)
    manifest = Manifest.load(root)
    for reason in ("duplicate", "near_duplicate", "taken_down"):
        counts = (
            getattr(e.rows, reason) for some in manifest.inputs.values() for e in some.values()
        )
        assert sum(counts) == sum(each[0] == reason for each in expected.values())
    assert list(mismatches(root, manifest, None)) == []


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """A whole run in which one text is taken down, with its copies in every kind of register."""
    folder, rows = tmp_path_factory.mktemp("takedown"), corpus(5)
    secret = [f"{word} zqsecret" for word in fresh(random.Random(5), 50)]
    named = write(folder, rows)
    for position in (
        named[0],
        ("a", "q.jsonl.gz", 3),
        ("z", "p.jsonl", 2),
        ("bench", "p.jsonl", 0),
    ):
        rows[position] |= {"text": " ".join(secret), "score": int(position != named[0])}
    rows["b", "p.jsonl", 7]["text"] = " ".join(secret[1:])
    assert write(folder, rows) == named
    settings = changed(
        MIXED, pack={"base": {"sequence_length": 64}}, takedown__url=str(folder / "gone.txt")
    )
    in_process.run(folder, settings)
    return folder, [rows[position]["url"] for position in named]


def test_a_result_holds_neither_the_values_nor_the_text(result):
    folder, values = result
    root = folder / "results/t"
    decode = Tokenizer.from_file(str(root / "tokenizer/tokenizer.json")).decode
    files = {p: " ".join(readings(p, decode)) for p in root.rglob("*") if p.is_file()}
    assert any("zq-a-" in text for text in files.values())
    for secret in (*values, "zq-nowhere", "zqsecret", str(folder)):
        assert [path for path, text in files.items() if secret in text] == []
    assert Manifest.load(root).imported.keys() == {"takedown.url"}


def test_find_lists_a_documents_removed_copies(result):
    folder, expected = result[0], {}
    for position, (reason, match, _) in listed(folder).items():
        if reason != "taken_down" and match[0] != "bench":
            expected.setdefault(match, []).append((*position, reason))
    found = {
        (each["register"], each["source"], each["row"]): [tuple(c.values()) for c in each["copies"]]
        for each in Search(folder / "results/t").find(" ")
    }
    assert {position: copies for position, copies in found.items() if copies} == expected
    shown = mill.tokenmill(folder, "find", "results/t", " ", "--limit", 0).stdout
    assert shown.count("\n    removed as ") == sum(min(len(each), 3) for each in expected.values())


def nothing_named(self, batch):
    return np.zeros(len(batch.rows), bool)


def all_alike(batch, sign=scan.sign):
    signatures, keys, indices = sign(batch)
    return 0 * signatures, 0 * keys, indices


def none_alike(batch, sign=scan.sign):
    return *sign(batch)[:2], np.arange(0)


@pytest.mark.parametrize(
    ("holder", "name", "fault", "problem"),
    [
        (takedown.Lists, "name", nothing_named, "bench: row 1 stays, but is a copy of"),
        (scan, "sign", all_alike, "is removed, but is not taken_down"),
        (scan, "sign", none_alike, "a: row 70 stays, but is a copy of p.jsonl of register z"),
        (scan, "_scopes", lambda batch, _: np.ones(len(batch.rows)), "is not near_duplicate"),
        (runs, "HELD_OUT", runs.TRAIN, "stays, but is a copy of"),
        (documents, "value_hashes", lambda *given: given[2], "not on the side that its site gives"),
    ],
)
def test_deep_verify_finds_a_fault_in_the_steps(
    tmp_path, monkeypatch, holder, name, fault, problem
):
    rows, text = corpus(6), " ".join(fresh(random.Random(60), 60))
    rows["z", "p.jsonl", 0]["text"] = text
    rows["a", "p.jsonl", 70] = {"text": text.upper(), "score": 1}
    write(tmp_path, rows)
    monkeypatch.setattr(holder, name, fault)
    settings = changed(MIXED, dedup_within="dump", registers__a__holdout_by="site")
    in_process.run(tmp_path, settings, "manifest")
    root = tmp_path / "results/t"
    assert problem in "\n".join(mismatches(root, Manifest.load(root), None))


def test_takedown_names_numbers_items_of_lists_and_conversations(tmp_path):
    talk = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Me."}]
    rows = [{"id": 7}, {"id": 70}, {"meta": {"urls": ["u", "v"]}}, {"meta": {"urls": "[v"}}]
    mill.write_jsonl(tmp_path / "a.jsonl", [r | {"text": str(n)} for n, r in enumerate(rows)])
    mill.write_jsonl(tmp_path / "c.jsonl", [{"messages": talk}, {"messages": talk, "id": "7"}])
    for name, text in {"ids.txt": "7", "urls.txt": "v", "d.txt": "2"}.items():
        (tmp_path / name).write_text(text)
    settings = changed(
        PLAIN,
        dedup=None,
        takedown={"id": "ids.txt", "meta.urls": "urls.txt"},
        registers__c={"files": "c.jsonl", "kind": "chat", "budget": 0},
        registers__d={"files": "d.txt", "budget": 0},
    )
    in_process.run(tmp_path, settings, "manifest")
    assert [p[::2] for p in listed(tmp_path)] == [("a", 0), ("a", 2), ("c", 0), ("c", 1), ("d", 0)]
    root = tmp_path / "results/t"
    assert list(mismatches(root, Manifest.load(root), None)) == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"takedown": {"link": "gone.txt"}}, "takedown: no document has the field `link`"),
        ({"takedown": {"url": "lost.txt"}}, "takedown.url: there is no file lost.txt"),
        ({"takedown": {"url": ["zq-a-p-1-"]}}, "takedown.url: expected some text"),
        ({"dedup_within": "crawl"}, "dedup_within: no document has the field `crawl`"),
        ({"dedup": "none", "dedup_within": "dump"}, "goes with `dedup: exact`"),
        ({"registers__b__holdout_by": "host"}, "b.holdout_by: no document has the field `host`"),
        ({"registers__z__holdout_by": "site"}, "goes with `use: train`"),
    ],
)
def test_mistakes_stop_the_run(tmp_path, keys, message):
    write(tmp_path, corpus(0))
    with pytest.raises(TokenmillError, match=message):
        in_process.run(tmp_path, changed(MIXED, **keys), "select")


def test_a_pack_can_be_made_from_such_bins_without_the_list(result, tmp_path):
    bins = {"from": str(result[0] / "results/t")}
    outcomes = in_process.run(
        tmp_path, {"name": "u", "bins": bins, "pack": {"p": {"sequence_length": 32}}}
    )
    assert not [task for task in outcomes if task.startswith(("scan", "find", "confirm"))]
    assert mill.rows(tmp_path, "results/u/packed/p/train/*")
