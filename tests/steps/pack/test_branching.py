"""Packs that go on from some row of another, against a twin that counts every token it has seen."""

import hashlib
import json
import random
import re
import shutil
from collections import Counter
from itertools import accumulate

import pytest
import yaml
from xxhash import xxh3_64_intdigest

from support import in_process, made, mill
from support.made import documents
from support.observe import RELEASE_1, RELEASE_2, command, make_project
from support.project import changed, sentences
from tokenmill import Packed, TokenmillError
from tokenmill.results.deep_pack import wrong_pack_rows
from tokenmill.settings.packs import After, Pack
from tokenmill.steps.pack import seen

DOCS = documents("a", 90) + documents("b", 30, 90) + documents("c", 6) + documents("chat", 40)


def build(root, docs, packs, **settings):
    layout = made.make_bins(
        root, docs, per_shard=20 + len(docs) // 10, parts=3, pack=packs, **settings
    )
    made.run(root, layout)
    return layout.settings


def times_seen(folder, rows=None):
    """By document: how often these rows have the one of its tokens that they have most often."""
    sources = json.loads((folder / "sources.json").read_text())
    tokens, times = Counter(), Counter()
    for row in mill.rows(folder, "train/*.parquet")[:rows]:
        columns = map(row.get, ("source_ids", "source_rows", "source_offsets", "seq_lengths"))
        for source, number, offset, length in zip(*columns, strict=True):
            origin = sources[source]["register"], sources[source]["source"], number
            tokens.update((origin, offset + at) for at in range(length))
    for (origin, _), count in tokens.items():
        times[origin] = max(times[origin], count)
    return times


def mix(state, n):
    z = (state + (n + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def twin(docs, pack, before, seed):
    """Draw one document at a time: the least seen one, and of those the one with the lowest key."""
    drawn = []
    for register, weight in pack.mix.items():
        own = [doc for doc in docs if (doc.register, doc.split) == (register, "train")]
        if pack.mode == "fit":
            own = [doc for doc in own if not doc.masks or len(doc.ids) <= pack.sequence_length]
        times, tokens = Counter(before), 0

        def turn(doc, times=times):
            source = xxh3_64_intdigest(f"{doc.register}\0{doc.source}".encode(), seed)
            return times[doc.origin], mix(mix(source, doc.row), times[doc.origin])

        while tokens * sum(pack.mix.values()) < pack.tokens * weight:
            drawn.append((doc := min(own, key=turn)).origin)
            times[doc.origin] += 1
            tokens += len(doc.ids)
    return Counter(drawn)


def random_pack(rng, after):
    names = rng.sample(["a", "b", "c", "chat"], rng.randint(1, 3))
    return Pack(
        sequence_length=rng.choice([12, 25, 64]),
        mode=rng.choice(["concat", "fit"]),
        mix={name: rng.randint(1, 4) for name in names},
        tokens=rng.choice([300, 1200, 3000]),
        masks=False,
        after=after,
    )


def assert_equals_twin(root, name, docs, pack, before, seed=42):
    assert times_seen(root / "packed" / name) == twin(docs, pack, before, seed)
    if pack.mode == "concat":
        times, rounds = Counter(before), {}
        for origin, offset, *_ in made.pieces(root, pack=name):
            if not offset:
                assert times[origin] >= rounds.get(origin[0], 0), "a repeat came too early"
                rounds[origin[0]] = times[origin]
                times[origin] += 1


@pytest.mark.parametrize("seed", range(12))
def test_a_chain_of_branches_equals_the_twin(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(seen, "BLOCK_TOKENS", 200)
    rng, packs, cuts = random.Random(seed), {}, [None]
    for number in range(4):
        name = f"p{number - 1}"
        after = (
            None if not number else name if cuts[-1] is None else After(pack=name, rows=cuts[-1])
        )
        packs[f"p{number}"] = pack = random_pack(rng, after)
        cut = rng.randint(0, pack.tokens // pack.sequence_length - 1)
        cuts.append(cut if number == 1 or rng.random() < 0.6 else None)
    settings = build(tmp_path, DOCS, packs)
    before = Counter()
    for number, (name, pack) in enumerate(packs.items()):
        if any(cut is not None for cut in cuts[: number + 1]):
            assert_equals_twin(tmp_path, name, DOCS, pack, before)
        before += times_seen(tmp_path / "packed" / name, cuts[number + 1])
    assert list(wrong_pack_rows(tmp_path, settings)) == []


@pytest.mark.parametrize("seed", range(5))
def test_stored_packs_over_a_changing_corpus_equal_the_twin(tmp_path, seed):
    """Each month has only the folder of the pack before it, other documents and another seed."""
    rng, before, after = random.Random(seed), Counter(), None
    for month in range(4):
        sources = {f"part {number}.jsonl" for number in range(month + 1)}
        docs = [doc for doc in DOCS if doc.source in sources and rng.random() < 0.9]
        root, pack = tmp_path / str(month), random_pack(rng, after)
        settings = build(root, docs, {"p": pack}, seed=month)
        assert_equals_twin(root, "p", docs, pack, before, month)
        stored = shutil.copytree(root / "packed/p", tmp_path / f"stored {month}")
        if after:
            shutil.rmtree(after.pack)
        assert list(wrong_pack_rows(root, settings)) == []
        after = After(pack=str(stored), rows=rng.choice([None, rng.randrange(len(Packed(stored)))]))
        before += times_seen(stored, after.rows)


def test_a_remainder_in_an_earlier_row_than_its_start_counts(tmp_path):
    docs = documents("b", 30, 90)
    packs = {"p": Pack(sequence_length=25, mode="fit", mix={"b": 1})}
    build(tmp_path, docs, packs)
    starts = accumulate(row["source_offsets"].count(0) for row in made.rows(tmp_path))
    cuts = [
        n for n, count in enumerate(starts, 1) if len(times_seen(tmp_path / "packed/p", n)) > count
    ]
    after = After(pack="p", rows=cuts[len(cuts) // 2])
    packs["q"] = Pack(sequence_length=99, mix={"b": 1}, mode="fit", tokens=1200, after=after)
    build(tmp_path, docs, packs)
    assert_equals_twin(
        tmp_path, "q", docs, packs["q"], times_seen(tmp_path / "packed/p", after.rows)
    )


@pytest.mark.parametrize("length", [3, 5])
def test_a_conversation_whose_start_was_in_a_row_with_no_label_counts(tmp_path, length):
    docs = [d._replace(masks=(*[0] * (len(d.ids) - 2), 1, 1)) for d in documents("chat", 40)]
    main = Pack(sequence_length=length, mode="concat", mix={"chat": 1})
    rest = Pack(sequence_length=64, mix={"chat": 1}, after=After(pack="main", rows=20))
    settings = build(tmp_path, docs, {"main": main, "rest": rest})
    assert made.stats(tmp_path, "main")["train"]["unlabelled_rows"] > 20
    both = times_seen(tmp_path / "packed/main", 20) + times_seen(tmp_path / "packed/rest")
    assert both == Counter(doc.origin for doc in docs if doc.split == "train")
    assert list(wrong_pack_rows(tmp_path, settings)) == []


def test_what_is_left_is_spread_over_the_whole_pack(tmp_path):
    """The old files' unseen keys lie at the end of the order, and a new file's all over it."""
    docs = documents("a", 900, 8, sources=9) + documents("b", 600, 8)
    old = [doc for doc in docs if doc.register == "a" and doc.source != "part 0.jsonl"]
    build(tmp_path / "old", old, {"p": Pack(sequence_length=20)})
    stored = tmp_path / "old/packed/p"
    after = After(pack=str(stored), rows=len(Packed(stored)) * 3 // 4)
    build(tmp_path, docs, {"p": Pack(sequence_length=20, mix={"a": 1, "b": 1}, after=after)})
    order = [origin[0] for origin, *_ in made.pieces(tmp_path)]
    for quarter in range(4):
        part = order[quarter * len(order) // 4 : (quarter + 1) * len(order) // 4]
        assert 0.38 < part.count("a") / len(part) < 0.62


def test_a_deep_check_finds_a_branch_that_starts_at_another_row(tmp_path):
    main = Pack(sequence_length=20, mix={"a": 1})
    packs = {
        rows: {"main": main, "rest": Pack(sequence_length=20, after=After(pack="main", rows=rows))}
        for rows in (10, 20)
    }
    wrong = build(tmp_path, DOCS, packs[20])
    build(tmp_path, DOCS, packs[10])
    (line,) = wrong_pack_rows(tmp_path, wrong)
    assert line.startswith("packed/rest/train: ")


@pytest.mark.parametrize(
    ("release", "name", "before"), [(RELEASE_1, "base", []), (RELEASE_2, "late", ["base"])]
)
def test_a_pack_of_an_earlier_release_goes_on(release, name, before, tmp_path, monkeypatch):
    monkeypatch.chdir(make_project(release, tmp_path))
    stored = tmp_path / "results/stored/packed"
    settings = yaml.safe_load((tmp_path / "recipes/stored.yaml").read_bytes())
    register = "text" if release == RELEASE_1 else "code"
    after = {"pack": f"results/stored/packed/{name}", "rows": 4}
    settings |= {"name": "next", "tokenizer": {"from": "results/stored"}, "export": []}
    settings["pack"] = {"rest": {"sequence_length": 48, "mix": {register: 1}, "after": after}}
    in_process.run(tmp_path, settings)
    times = sum((times_seen(stored / each) for each in before), times_seen(stored / name, 4))
    times += times_seen(tmp_path / "results/next/packed/rest")
    bins = mill.rows(tmp_path, f"results/next/bins/train/{register}/*")
    assert {times[register, row["source"], row["row"]] for row in bins} == {1}
    assert "rows match their text" in command("verify", "--deep", "results/next")

    if before:
        shutil.rmtree(stored / "base")
        with pytest.raises(TokenmillError, match=r"packed/base came before .* gone or changed"):
            in_process.plan(settings)
    (stored.parent / "manifest.json").unlink()
    with pytest.raises(TokenmillError, match=r"has no history\.json.*\n.*manifest\.json"):
        in_process.plan(settings)


FIRST = {
    "name": "first",
    "validation": 0,
    "tokenizer": {"vocab_size": 300},
    "registers": {"web": {"files": "data/2025/*", "budget": "2 kB"}},
    "pack": {"main": {"sequence_length": 128}},
}
NEXT = changed(
    FIRST,
    name="next",
    tokenizer={"from": "kept/tokenizer"},
    pack={"rest": {"sequence_length": 64, "after": {"pack": "kept", "rows": 12}}},
)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    for seed, name in enumerate("ab"):
        rows = [{"text": text, "id": f"{name}{n}"} for n, text in enumerate(sentences(seed, 30))]
        mill.write_jsonl(folder / f"data/2025/{name}.jsonl", rows)
    in_process.run(folder, FIRST, "pack")
    shutil.copytree(folder / "results/first/packed/main", folder / "kept")
    return folder


@pytest.fixture
def project(first, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(first, tmp_path / "project"))
    return tmp_path / "project"


def test_a_new_folder_renames_the_sources_and_nothing_comes_again(project):
    mill.write_jsonl(project / "data/2026/a.jsonl", [{"text": "A new month.", "id": "new"}])
    web = {"files": "data/*/*", "where": {"id": {"not": ["a1", "b2"]}}}
    kept = str(project.parent / "outside")
    shutil.copytree("kept", kept)
    in_process.run(project, changed(NEXT, registers={"crawl": web}, pack__rest__after__pack=kept))
    old = {(f"2025/{source}", row) for _, source, row in times_seen(project / "kept", 12)}
    new = Counter(
        origin[1:] for origin in times_seen(project / "results/next/packed/rest").elements()
    )
    bins = {
        (row["source"], row["row"]) for row in mill.rows(project, "results/next/bins/train/*/*")
    }
    assert len(bins) == 59 and len(old) > 5 and new == Counter(bins - old)
    manifest = mill.manifest(project, "next")
    listed = hashlib.sha256((project / "kept/pack.json").read_bytes()).hexdigest()
    assert manifest["imported"]["pack.rest.after"] == {"pack": listed}
    assert manifest["settings"]["pack"]["rest"]["after"] == {"pack": "(local)", "rows": 12}
    for name in ("manifest.json", "README.md", "settings.yaml"):
        assert str(project.parent) not in (project / "results/next" / name).read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tokenizer": {"vocab_size": 301}}, r"another tokenizer.*\n.*from: kept/tokenizer"),
        ({"pack__rest__after__rows": 999}, r"pack\.rest\.after\.rows: kept has only \d+ training"),
        ({"pack__rest__after__rows": -1}, r"pack\.rest\.after\.rows: expected a count"),
        ({"pack__rest__after__pack": "data"}, r"data has no pack\.json"),
        ({"pack__rest__after__pack": "nothing"}, "there is no pack or folder 'nothing'"),
        ({"pack__rest__after": {"rows": 3}}, r"pack\.rest\.after\.pack: this key is required"),
        ({"name": "first", "pack__rest__after": "results/first/packed/main"}, "will overwrite"),
    ],
)
def test_mistakes_are_refused(project, changes, message):
    with pytest.raises(TokenmillError, match=message):
        in_process.run(project, changed(NEXT, **changes), "pack")


def test_it_goes_on_from_bins_alone_too(project):
    in_process.run(project, NEXT, "manifest")
    shutil.rmtree("data")
    in_process.run(project, {"name": "n", "bins": {"from": "results/next"}, "pack": NEXT["pack"]})
    alone, full = (made.artefacts(project / "results" / name) for name in ("n", "next"))
    assert "packed/rest/seen.parquet" in alone and alone.items() <= full.items()


def test_a_source_whose_rows_may_have_moved_is_refused(project):
    path = project / "data/2025/a.jsonl"
    path.write_text(path.read_text().partition("\n")[2])
    with pytest.raises(TokenmillError, match=r"rows of a\.jsonl in register web may have moved"):
        in_process.run(project, NEXT, "pack")


@pytest.mark.parametrize("name", ["history.json", "seen.parquet", "train/00000.parquet"])
def test_a_damaged_stored_pack_is_refused(project, name):
    in_process.run(project, NEXT, "pack")
    path = shutil.copytree("results/next/packed/rest", project / "second") / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(TokenmillError, match=f"second/{name}"):
        in_process.run(project, changed(NEXT, pack__rest__after="second"), "pack")


def test_the_walk_through_a_loss_spike(tmp_path, monkeypatch):
    """With the docs' own settings and commands, but for smaller numbers."""
    text = (mill.CHECKOUT / "docs/training.md").read_text().partition("## After a loss spike")[2]
    text = text.partition("\n## ")[0]
    for old, new in {"2048": "16", "30B": "9000", "20B": "2000"}.items():
        text = text.replace(old, new)
    (trace,), (given,) = (re.findall(f"```{kind}\n(.*?)```", text, re.S) for kind in ("sh", "yaml"))
    packs, registers = yaml.safe_load(given)["pack"], {}
    for seed, name in enumerate(packs["main"]["mix"]):
        mill.write_jsonl(tmp_path / f"{name}.jsonl", sentences(seed, 150))
        registers[name] = {"files": f"{name}.jsonl", "budget": "2 kB"}
    settings = changed(FIRST, name="big", registers=registers, pack={"main": packs["main"]})
    monkeypatch.chdir(tmp_path)
    in_process.run(tmp_path, settings, "pack")
    main = tmp_path / "results/big/packed/main"
    before = made.artefacts(main.parents[1])
    traced = [json.loads(line) for line in command(*trace.split()[1:], "--json").splitlines()]
    in_process.run(tmp_path, settings | {"pack": packs}, "pack")
    assert before.items() < made.artefacts(main.parents[1]).items()
    spike = {(p["register"], p["source"], p["row"]) for row in traced for p in row["pieces"]}
    trained, rest = (
        times_seen(main, packs["rest"]["after"]["rows"]),
        times_seen(main.parent / "rest"),
    )
    assert spike and spike < trained.keys() and max((trained + rest).values()) == 1
    assert next(iter(Packed(main.parent / "rest", batch_size=32)))["row"][0] == 0
