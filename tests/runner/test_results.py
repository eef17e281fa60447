"""One full run, held against independent readers, the reference and its own sources."""

import json
import shutil
from collections import Counter
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
from xxhash import xxh3_64_intdigest

from support import mill
from support.in_process import run_due
from support.observe import RELEASE_1
from support.project import SETTINGS, changed, finished_at, write_corpus
from tokenmill.results.deep import mismatches
from tokenmill.results.manifest import Manifest

SPLITS = ("train", "validation")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    documents = write_corpus(folder)
    output = mill.run(folder, SETTINGS, cores=32).stdout
    root = folder / "results/t"
    reference = tokenizers.Tokenizer.from_file(str(root / "tokenizer/tokenizer.json"))
    reference.encode_special_tokens = True
    return SimpleNamespace(**locals())


@pytest.fixture
def copy(made, tmp_path):
    return shutil.copytree(made.folder, tmp_path / "copy")


def documents_of(made, register, split):
    return [
        (source, row, text)
        for source, texts in made.documents[register].items()
        for row, text in enumerate(texts)
        if text and (xxh3_64_intdigest(text.encode(), 42) < 0.1 * 2**64) == (split == "validation")
    ]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(("register", "marker"), [("web", [1]), ("big", [])])
def test_bins_and_fertility_are_the_references(made, register, marker, split):
    documents = documents_of(made, register, split)
    ids = [made.reference.encode(text).ids for _, _, text in documents]
    assert mill.rows(made.root, f"bins/{split}/{register}/*") == [
        {"input_ids": [*marker, *some, 0], "source": source, "row": row}
        for (source, row, _), some in zip(documents, ids, strict=True)
    ]
    text, tokens = "".join(text for _, _, text in documents), sum(map(len, ids))
    figures = json.loads((made.root / "stats/fertility.json").read_bytes())
    assert figures[split][register] == {
        "documents": len(documents),
        "bytes": len(text.encode()),
        "characters": len(text),
        "tokens": tokens,
        "bytes_per_token": pytest.approx(len(text.encode()) / tokens),
        "characters_per_token": pytest.approx(len(text) / tokens),
    }
    assert figures["total"]["tokens"] == sum(
        f["tokens"] for s in SPLITS for f in figures[s].values()
    )


def test_transformers_gives_the_chat_bins(made):
    from transformers import AutoTokenizer

    loaded = AutoTokenizer.from_pretrained(made.root / "tokenizer")
    assert (loaded.eos_token_id, loaded.pad_token_id) == (0, 5)
    rows = mill.rows(made.root, "chat/*/talk/*")
    assert sorted(row["row"] for row in rows) == list(range(30))
    for row in rows:
        talk = made.documents["talk"]["talk.jsonl"][row["row"]]
        expected = loaded.apply_chat_template(talk, return_assistant_tokens_mask=True)
        assert row["input_ids"] == expected["input_ids"]
        assert row["assistant_masks"] == expected["assistant_masks"]


def test_datasets_opens_the_bins(made, tmp_path):
    import datasets

    files = {split: sorted(map(str, made.root.glob(f"bins/{split}/*/*"))) for split in SPLITS}
    loaded = datasets.Dataset.from_parquet(files["validation"], cache_dir=str(tmp_path))
    assert loaded.to_list() == mill.rows(made.root, "bins/validation/*/*")
    assert pq.read_schema(files["train"][0]).field(0).type.value_type == pa.uint16()


@pytest.mark.parametrize("order", [1, -1])
def test_bins_of_release_1_and_of_today_load_together(made, tmp_path, order):
    import datasets

    roots = [RELEASE_1 / "stored", made.root][::order]
    files = [str(min(root.glob("bins/train/*/*"))) for root in roots]
    expected = [row for file in files for row in pq.read_table(file).to_pylist()]
    assert datasets.Dataset.from_parquet(files, cache_dir=str(tmp_path)).to_list() == expected
    assert pq.read_table(files).to_pylist() == expected


def test_the_manifest_accounts_for_every_row_and_names_no_place(made):
    manifest = mill.manifest(made.folder, "t")
    for register, sources in made.documents.items():
        for source, texts in sources.items():
            written = sum(map(bool, texts))
            counts = {"read": len(texts), "written": written, "empty": len(texts) - written}
            assert Counter(manifest["inputs"][register][source]["rows"]) == Counter(counts)
    assert sum("bins/train/big/" in path for path in manifest["artefacts"]) > 1
    content = (made.root / "manifest.json").read_text()
    assert (made.folder / "manifests/t.json").read_text() == content
    assert "data/" not in content


def test_the_run_ends_with_a_summary(made):
    summary = made.output[made.output.rindex("register ") :]
    assert all(word in summary for word in ("web", "3 kB", "new lock", "results/t/report.html"))


def test_a_second_run_does_nothing(made):
    before = finished_at(made.folder)
    assert "Nothing to be done" in mill.run(made.folder, SETTINGS).stdout
    assert finished_at(made.folder) == before


def test_nothing_but_the_recipe_shapes_the_bytes(made, tmp_path):
    shutil.copytree(made.folder / "data", tmp_path / "moved")
    shutil.copytree(made.folder / "manifests", tmp_path / "run/manifests")
    registers = {
        name: keys | {"files": keys["files"].replace("data", str(tmp_path / "moved"))}
        for name, keys in SETTINGS["registers"].items()
    }
    settings = changed(SETTINGS, registers=registers, engine="reference", locked=True)
    env = {"PYTHONHASHSEED": "7", "LC_ALL": "C", "TZ": "Asia/Kathmandu"}
    assert "reproduced" in mill.run(tmp_path / "run", settings, cores=1, env=env).stdout
    assert mill.manifest(tmp_path / "run", "t") == mill.manifest(made.folder, "t")


def test_verify_names_what_is_wrong(copy):
    assert "rows match their text" in mill.tokenmill(copy, "verify", "--deep", "results/t").stdout
    sample = copy / "results/t/sample/web.parquet"
    data = sample.read_bytes()
    sample.write_bytes(data[:50] + bytes([data[50] ^ 1]) + data[51:])
    (copy / "results/t/tokenizer/merges.txt").unlink()
    (copy / "results/t/bins/train/old.parquet").touch()
    done = mill.tokenmill(copy, "verify", "results/t", check=False)
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        "changed: sample/web.parquet",
        "missing: tokenizer/merges.txt",
        "extra: bins/train/old.parquet",
    ]
    assert mill.tokenmill(copy, "lock", "--accept", "results/t", check=False).returncode == 1


@pytest.mark.parametrize("name", [".work/t/plan.json", "t/manifest.json"])
@pytest.mark.parametrize("data", [b"", b'{"settings": 3}', b"\xff["])
def test_deep_verify_names_a_damaged_plan_or_manifest(copy, name, data):
    (copy / "results" / name).write_bytes(data)
    done = mill.tokenmill(copy, "verify", "--deep", "results/t", check=False)
    assert done.returncode == 1 and name in done.stdout and "Traceback" not in done.stdout


def swap_ids(rows):
    rows[3]["input_ids"][0] += 1


def drop_eos(rows):
    rows[3]["input_ids"].pop()


def lose_row(rows):
    del rows[3]


def flip_mask(rows):
    rows[3]["assistant_masks"][0] = 1


@pytest.mark.parametrize("spoil", [swap_ids, drop_eos, lose_row, flip_mask])
def test_deep_verify_finds_the_row_that_a_faulty_job_would_have_written(copy, spoil):
    root = copy / "results/t"
    path = min(root.glob("chat/train/*/*" if spoil is flip_mask else "bins/train/big/*"))
    table = pq.read_table(path)
    rows = table.to_pylist()
    row = rows[3]["row"]
    spoil(rows)
    pq.write_table(pa.Table.from_pylist(rows, table.schema), path)
    (problem,) = mismatches(root, Manifest.load(root), None)
    assert f"row {row} is not in the train bins" in problem


def test_a_changed_line_is_caught_by_deep_verify_diff_and_locked(made, copy):
    source = copy / "data/web/a.jsonl"
    source.write_text(source.read_text().replace(".", "!", 1))
    deep = mill.tokenmill(copy, "verify", "--deep", "results/t", check=False)
    assert (deep.returncode, deep.stdout) == (1, "changed input: a.jsonl of register web\n")
    refused = run_due(copy, changed(SETTINGS, locked=True), check=False)
    assert "a.jsonl of register web is not the one in the lock" in refused.stdout
    mill.tokenmill(copy, "verify", "results/t")
    assert "input a.jsonl of register web: changed" in run_due(copy, SETTINGS).stdout
    diff = mill.tokenmill(copy, "diff", made.root, "manifests/t.json", check=False)
    assert diff.stdout.startswith("input a.jsonl of register web: changed\n")


def test_a_lock_that_is_not_reproduced_stays_until_accepted(made):
    lock = made.folder / "manifests/t.json"
    true = lock.read_text()
    lock.write_text(
        false := true.replace(json.loads(true)["artefacts"]["sample/web.parquet"]["sha256"], "0")
    )
    failed = mill.run(made.folder, SETTINGS, check=False)
    assert failed.returncode and "earliest stage that differs is `sample`" in failed.stdout
    assert lock.read_text() == false
    mill.tokenmill(made.folder, "lock", "--accept", "results/t")
    assert lock.read_text() == true
    assert "reproduced" in run_due(made.folder, SETTINGS).stdout


def test_locked_refuses_other_settings_before_any_job(made):
    before = finished_at(made.folder)
    done = run_due(made.folder, changed(SETTINGS, locked=True, seed=1), check=False)
    assert done.returncode and "setting seed: 42 -> 1" in done.stdout
    assert finished_at(made.folder) == before
    assert (made.root / "manifest.json").exists()
