"""Whole runs of the workflow: every format, a Hub register, and a first run after `init`."""

import gzip
import hashlib
import json

import yaml
from tokenizers import Tokenizer

from support import hub_stand_in, in_process, mill
from support.awkward_text import awkward_texts
from support.saving import FORMATS, MARK, delimited, jsonl, parquet, records, saved, table
from tokenmill import Packed
from tokenmill.settings.types import show_size

TEXTS = ["first", "", *awkward_texts(4, 400), "last"]


def decoded(result, glob):
    tokenizer = Tokenizer.from_file(str(result / "tokenizer/tokenizer.json"))
    return [tokenizer.decode(row["input_ids"][:-1]) for row in mill.rows(result, glob)]


def test_one_corpus_in_every_format_gives_the_same_tokenizer_and_ids(tmp_path):
    import datasets

    for name, write in FORMATS.items():
        saved(tmp_path / "all" / name, write(records(TEXTS)))
    datasets.Dataset.from_list(records(TEXTS)).save_to_disk(str(tmp_path / "all/saved"))
    copies = len(FORMATS) + 1
    for copy in range(copies):
        saved(tmp_path / f"clean/{copy}.jsonl", jsonl(records(TEXTS)))
    for name in ("all", "clean"):
        register = {"files": name, "separator": MARK, "quoting": "spreadsheet", "budget": "1 MB"}
        settings = {"name": name, "registers": {"r": register}, "tokenizer": {"vocab_size": 400}}
        in_process.run(tmp_path, settings | {"validation": 0.1}, "bins")
    mixed, clean = tmp_path / "results/all", tmp_path / "results/clean"

    def by_source(result, glob):
        found = {}
        for row in mill.rows(result, glob):
            found.setdefault(row.pop("source"), []).append(row)
        return list(found.values())

    for glob in ("sample/*.parquet", "bins/train/r/*.parquet", "bins/validation/r/*.parquet"):
        assert by_source(mixed, glob) == by_source(clean, glob)[:1] * copies
    file = "tokenizer/tokenizer.json"
    assert (mixed / file).read_bytes() == (clean / file).read_bytes()
    assert sorted(decoded(mixed, "bins/*/r/*.parquet")) == sorted(filter(None, TEXTS * copies))


def test_a_hub_register_is_pinned_fetched_once_and_then_needs_no_hub(tmp_path):
    data = parquet(table(records(TEXTS)))
    register = {"dataset": "mill/awkward", "budget": "10 kB"}
    settings = {"name": "hub", "registers": {"r": register}, "tokenizer": {"vocab_size": 300}}
    with hub_stand_in.serving(tmp_path / "home") as hub:

        def run(*flags, **env):
            hub.reset()
            return mill.run(
                tmp_path, settings | {"validation": 0}, *flags, env=hub.env | env
            ).stdout

        files = {"data/train-0.parquet": data}
        hub.commit("mill/awkward", files)
        assert f"To read: 1 file ({show_size(len(data))}) from the Hub" in run("--dry-run")
        assert hub.downloads == []
        run()
        # Once for the sample and once for the bins. Only the plan asks the API.
        assert hub.fetched() == {"data/train-0.parquet": 2 * len(data)}
        assert len(hub.requests) == 3
        commit = hub.commit("mill/awkward", files | {"README.md": b"New words"})
        assert "To read" not in run()
        assert "data/train-0.parquet" not in hub.fetched()
        assert "Nothing to be done" in run(HF_HUB_OFFLINE="1")
        assert hub.requests == []
    manifest = json.dumps(mill.manifest(tmp_path, "hub"))
    assert commit in manifest
    assert hashlib.sha256(data).hexdigest() in manifest
    assert "127.0.0.1" not in manifest
    found = decoded(tmp_path / "results/hub", "bins/train/r/*.parquet")
    assert found == list(filter(None, TEXTS))


def test_init_then_run_on_mixed_files_with_nothing_edited(tmp_path):
    texts = [f"The mill ground {n} sacks of rye, and the miller sang." for n in range(90)]
    talk = [{"role": "user", "content": "Any flour?"}, {"role": "assistant", "content": "Plenty."}]
    files = {
        "web [new]/a.jsonl.gz": gzip.compress(jsonl([{"body": t} for t in [*texts[:30], None]])),
        "web [new]/b.parquet": parquet(table(records(texts[30:60]))),
        "web [new]/logo.png": b"\x89PNG",
        "Übersicht/c.CSV": delimited([{"Text": t} for t in texts[60:89]], delimiter=";"),
        "note.md": texts[89],
        "talk/d.json": json.dumps([{"messages": talk}] * 3),
    }
    for name, data in files.items():
        saved(tmp_path / name, data)
    mill.tokenmill(tmp_path, "init")
    [settings] = tmp_path.glob("*.yaml")
    in_process.run(tmp_path, yaml.safe_load(settings.read_bytes()))
    [result] = tmp_path.glob("results/[!.]*")
    assert sorted(decoded(result, "bins/*/*/*.parquet")) == sorted(texts)
    assert len(mill.rows(result, "chat/*/talk/*.parquet")) == 1  # of three copies
    [rejected] = map(json.loads, (result / "rejected.jsonl").read_text("utf-8").splitlines())
    assert (rejected["source"], rejected["row"]) == ("a.jsonl.gz", 30)
    assert len(next(iter(Packed(result / "packed/base", batch_size=8)))["input_ids"]) == 8
