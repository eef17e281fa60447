"""`tokenmill estimate`, against finished runs and against counts of the rows that were written."""

import io
import json
import random
import zipfile

import pytest
import yaml

from support import in_process, mill, s3_stand_in
from support.observe import command
from support.project import SETTINGS, changed, write_corpus
from support.saving import FORMATS, parquet, records, saved, table
from tokenmill import TokenmillError
from tokenmill.cli.estimate import figures, windows
from tokenmill.corpus.readers import collect, tables
from tokenmill.corpus.readers import parquet as parquet_reader
from tokenmill.corpus.remote.transfer import Transfer
from tokenmill.steps.resolve import resolve

RECIPE = changed(
    SETTINGS,
    registers__big__quality={"words": {"min": 5}},
    registers__web__budget="1 MB",
    registers__rated={"files": "data/rated.jsonl", "where": {"score": {"min": 3}}, "budget": 0},
    registers__bench={"files": "data/bench.jsonl", "use": "evaluation"},
    pack={
        "main": {"sequence_length": 64, "tokens": 30_000, "mix": {"web": 1, "big": 2}},
        "rest": {"sequence_length": 64, "mix": {"big": 1}, "after": {"pack": "main", "rows": 99}},
    },
)


def estimate(folder, settings, *flags):
    (folder / "recipe.yaml").write_text(yaml.safe_dump(settings))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        said = command("estimate", "recipe.yaml", *flags)
    return json.loads(said) if flags else said


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("estimate")
    write_corpus(folder)
    rated = [{"text": f"Rated \x1b[31m{n % 4}, number {n}.", "score": n % 4} for n in range(40)]
    mill.write_jsonl(folder / "data/rated.jsonl", rated)
    mill.write_jsonl(folder / "data/bench.jsonl", ["A question that is never trained on?"])
    quick = estimate(folder, RECIPE, "--json")
    assert {path.name for path in folder.iterdir()} == {"data", "recipe.yaml"}
    in_process.run(folder, RECIPE, "manifest")
    return folder, quick, json.loads((folder / "results/t/stats/fertility.json").read_text())


def test_a_small_corpus_is_counted_exactly_with_the_recipes_tokenizer(project):
    folder, _, counted = project
    found = estimate(folder, RECIPE, "--json")
    assert found["tokenizer"] == "recipe"
    for unit in figures.UNITS:
        assert found["total"][unit] == pytest.approx(counted["total"][unit], rel=0.001)
        for name, own in found["registers"].items():
            splits = (counted[key].get(name) for key in ("train", "validation", "evaluation"))
            truth = sum(each[unit] for each in splits if each)
            # A cut between two pieces of a text may add a token.
            assert own[unit] == pytest.approx(truth, rel=0.001 if unit == "tokens" else 0)
            assert own["margins"][unit] == 0
    for name, sources in mill.manifest(folder, "t")["inputs"].items():
        for entry in (entry for entry in sources.values() if "failed" in entry):
            shares = {test: n / entry["rows"]["read"] for test, n in entry["failed"].items()}
            removed = found["registers"][name]["removed"]
            assert {test: each["share"] for test, each in removed.items()} == pytest.approx(shares)
    assert list(found["registers"]["big"]["removed"]) == ["quality.words.min"]
    for name, pack in found["packs"].items():
        stats = json.loads((folder / f"results/t/stats/pack/{name}.json").read_text())["train"]
        assert pack.keys() == stats["registers"].keys()
        for register, part in stats["registers"].items():
            expected = {"tokens": part["tokens"], "epochs": part["epochs"]}
            assert pack[register] == pytest.approx(expected, rel=0.08)


def test_before_a_run_or_after_a_change_it_trains_a_quick_tokenizer(project):
    folder, quick, counted = project
    assert quick["tokenizer"] == "quick" and any("a quick BPE" in note for note in quick["notes"])
    error = abs(quick["total"]["tokens"] - counted["total"]["tokens"])
    assert error < quick["total"]["margins"]["tokens"]
    other = changed(RECIPE, tokenizer={"vocab_size": 300, "model": "unigram"})
    found = estimate(folder, other, "--json")
    assert found["tokenizer"] == "quick" and found["total"]["tokens"] > quick["total"]["tokens"]


def test_what_it_prints(project):
    said = estimate(project[0], RECIPE)
    assert "rated: where.score.min removes 75.00% of the rows" in said
    assert r"| Rated \x1b[31m0, number 0." in said and "\x1b" not in said
    assert "for its budget of 1 MB" in said and "big has about" not in said
    assert all(word in said for word in ("main: web", "disk: ", "core-hours", "`dedup`"))


def test_bad_rows_and_empty_registers_are_told_of(project, tmp_path):
    (tmp_path / "bad.jsonl").write_text('{"text": "Fine."}\n{"text": \n')
    (tmp_path / "empty.jsonl").touch()
    registers = {name: {"files": f"{name}.jsonl"} for name in ("bad", "empty")}
    tokenizer = {"from": str(project[0] / "results/t")}
    found = estimate(
        tmp_path, {"name": "n", "registers": registers, "tokenizer": tokenizer}, "--json"
    )
    assert [each["documents"] for each in found["registers"].values()] == [1, 0]
    assert "A run will stop at bad rows of bad, as in bad.jsonl" in found["notes"][0]


def texts(count, drift=0):
    """With `drift`, later texts are longer."""
    rng = random.Random(0)
    return [
        rng.randbytes(rng.randint(10, 200 + drift * n // count)).hex(" ", 2) for n in range(count)
    ]


def zipped(rows):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("rows.jsonl", FORMATS["lines.jsonl"](rows))
    return data.getvalue()


EVEN, DRIFTING = texts(16_000), texts(8000, 600)
CORPORA = {
    "lines": (DRIFTING, lambda rows: {"a.jsonl": FORMATS["lines.jsonl"](rows)}),
    "long lines": (
        [" ".join(EVEN[n : n + 4000]) for n in range(0, 16_000, 4000)],
        lambda rows: {"a.jsonl": FORMATS["lines.jsonl"](rows)},
    ),
    "groups": (DRIFTING, lambda rows: {"a.parquet": parquet(table(rows), row_group_size=40)}),
    "zst": (EVEN, lambda rows: {"a.jsonl.zst": FORMATS["lines.jsonl.zst"](rows)}),
    "feather": (EVEN, lambda rows: {"a.feather": FORMATS["file.feather"](rows)}),
    "arrow": (EVEN, lambda rows: {"a.arrow": FORMATS["stream.arrow"](rows)}),
    "zips": (EVEN, lambda rows: {f"{n}.zip": zipped(rows[n::8]) for n in range(8)}),
    "csv": (EVEN, lambda rows: {"a.csv": FORMATS["commas.csv"](rows)}),
    "files": (
        DRIFTING,
        lambda rows: {
            f"{n:05}.jsonl": FORMATS["lines.jsonl"](rows[n : n + 20])
            for n in range(0, len(rows), 20)
        },
    ),
}


@pytest.fixture
def small_limits(monkeypatch):
    for name, size in {"READ": 10**6, "ENCODE": 10**5, "LEAST": 40_000, "WINDOW": 20_000}.items():
        monkeypatch.setattr(windows, name, size)
    for module in (collect, parquet_reader, tables):
        monkeypatch.setattr(module, "BATCH_BYTES", 20_000)


@pytest.mark.parametrize("kind", CORPORA)
def test_a_part_of_a_larger_corpus_gives_its_counts(project, small_limits, tmp_path, kind):
    rows, files = CORPORA[kind]
    for name, data in files(records(rows)).items():
        saved(tmp_path / "data" / name, data)
    tokenizer = {"from": str(project[0] / "results/t")}
    settings = {"name": "n", "registers": {"r": {"files": "data/*"}}, "tokenizer": tokenizer}
    own = estimate(tmp_path, settings, "--json")["registers"]["r"]
    assert own["share_read"] < (0.8 if kind in ("long lines", "zips") else 0.45)
    for unit, truth in {"documents": len(rows), "bytes": sum(map(len, rows))}.items():
        assert abs(own[unit] - truth) <= min(own["margins"][unit], 0.08 * truth)
    again = estimate(tmp_path, settings, "--json")["registers"]["r"]
    assert again | {"core_hours": 0} == own | {"core_hours": 0}


def test_a_remote_corpus_is_fetched_only_in_part(small_limits, monkeypatch):
    with s3_stand_in.serving(monkeypatch) as s3:
        bucket = s3.bucket("estimated")
        for kind in ("lines", "groups", "zst"):
            for name, data in CORPORA[kind][1](records(EVEN)).items():
                bucket.put_object(Key=f"data/{name}", Body=data)
        register = {"files": "s3://estimated/data/*", "budget": 1}
        layout = resolve({"name": "n", "registers": {"r": register}}, None)
        fetched, read = [], Transfer.read
        monkeypatch.setattr(
            Transfer,
            "read",
            lambda *given: fetched.append(len(data := read(*given))) or data,
        )
        for most in (10**8, 2 * 10**6):
            fetched.clear()
            monkeypatch.setattr(windows, "MOST_FETCHED", most)
            found = windows.read_windows(layout)["r"]
            assert sum(fetched) <= most
            assert sum(each.weight for each in found) == pytest.approx(
                sum(source.size for source in layout.sources["r"])
            )
            if most == 10**8:
                documents = sum(each.documents * each.weight / each.covered for each in found)
                assert documents == pytest.approx(3 * len(EVEN), rel=0.08)
        monkeypatch.setattr(windows, "MOST_FETCHED", 1000)
        with pytest.raises(TokenmillError, match="more than an estimate may fetch"):
            windows.read_windows(layout)
