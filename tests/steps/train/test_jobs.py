import json
import operator
import subprocess
import sys

import numpy as np
import pytest

from support import in_process
from support.awkward_text import awkward_texts
from tokenmill import Tokenizer, TokenmillError
from tokenmill.corpus.source import Source
from tokenmill.layout import Layout, Shard
from tokenmill.settings import settings_from
from tokenmill.settings.tokenizer import steers
from tokenmill.storage import tables
from tokenmill.storage.ragged import Ragged
from tokenmill.store import Store
from tokenmill.tasks import flatten
from tokenmill.tokenizer.training import marks

NEPALI = "नेपाली भाषा नेपालको सम्पर्क भाषा हो। "
SAMPLE = {"plain": awkward_texts(1, 20, 5) + ["plain words, cafe"] * 200, "nepali": [NEPALI] * 50}
KINDS = ["wordpiece", "unigram", "maxmatch", "superword"]


def planned(**options):
    registers = {name: {"files": "x.jsonl", "budget": "1 MB"} for name in SAMPLE}
    registers["unsampled"] = {"files": "x.jsonl", "budget": 0}
    given = {"name": "t", "registers": registers, **options}
    settings = settings_from(given)
    shards = {name: [Shard(name, "x", (Source("x", "x", 10**6, ""),), 10**6)] for name in registers}
    layout = Layout(settings, dict.fromkeys(shards, ()), shards, 0, given=given)
    return in_process.planned(layout, "tokenizer")


def run(root, sample=SAMPLE, **options):
    """Runs each task in a folder that holds only what it declares. Returns the warnings."""
    for name, texts in sample.items():
        with tables.write_table(root / f"sample/{name}.parquet", tables.SAMPLE) as table:
            origin = tables.repeated("x", len(texts)), np.arange(len(texts))
            table.write(Ragged.from_texts(texts), *origin)
    results, warnings = {}, {}
    for task in planned(**options).values():
        folder, inputs = root / "jobs" / task.id / "t", flatten(task.inputs)
        link(root, folder, inputs)
        context = in_process.call(
            folder, task, results, engine=options.get("engine", "fast"), threads=2
        )
        found = {path for path in folder.parent.rglob("*") if path.is_file()}
        assert found == set(map(Store(folder).file, (*inputs, *task.paths)))
        link(folder, root, task.paths)
        warnings[task.paths[0].rpartition("/")[0]] = (
            warnings.get(task.paths[0].rpartition("/")[0], []) + context.warnings
        )
    return warnings


def link(source, target, paths):
    for path in paths:
        file = Store(target).file(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.hardlink_to(Store(source).file(path))


def files(folder):
    paths = filter(lambda path: path.is_file(), folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_tokenizers_that_split_alike_share_one_count():
    compare = {kind: {"model": kind} for kind in KINDS}
    compare |= {"qwen": {"pretokenizer": "qwen3"}}
    tasks = planned(compare=compare)
    assert [name for name in tasks if "count" in name] == [
        "count_pretokens/gpt2-none",
        "count_pretokens/qwen3-none",
    ]
    assert tasks["count_pretokens/gpt2-none"].after == ("draw_sample/nepali", "draw_sample/plain")
    other = planned(tokenizer={"vocab_size": 500, "eos": "<|doc|>"})
    assert other["count_pretokens/gpt2-none"] == tasks["count_pretokens/gpt2-none"]
    assert planned()["train_tokenizer"] == tasks["train_tokenizer"]


def test_both_engines_write_the_same_files_and_transformers_loads_them(tmp_path):
    from transformers import AutoTokenizer

    options = {
        "tokenizer": {"vocab_size": 300},
        "compare": {kind: {"model": kind, "vocab_size": 320} for kind in KINDS},
    }
    fast = run(tmp_path / "fast", **options)
    reference = run(tmp_path / "reference", engine="reference", **options)
    for name in ["tokenizer", *(f"compare/{kind}" for kind in KINDS)]:
        assert fast[name] == reference[name]
        assert files(tmp_path / "fast" / name) == files(tmp_path / "reference" / name)
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / "fast" / name)
        assert (tokenizer.eos_token_id, tokenizer.pad_token_id) == (0, 5)
        assert tokenizer.decode(tokenizer.encode(NEPALI + " plain,  words")) == (
            NEPALI + " plain,  words"
        )


def test_a_sample_that_cannot_fill_the_vocabulary_is_reported(tmp_path):
    warnings = run(tmp_path, compare={"small": {"vocab_size": 280}})
    size = len(json.loads((tmp_path / "tokenizer/vocab.json").read_bytes()))
    assert f"only {size} of the 32,768 tokens that tokenizer.vocab_size" in warnings["tokenizer"][0]
    assert not any("compare.small" in line for line in warnings["tokenizer"])


@pytest.mark.parametrize(
    ("text", "keys", "warned"),
    [
        (NEPALI, {}, True),
        (NEPALI, {"pretokenizer": "llama3"}, True),
        (NEPALI, {"pretokenizer": "qwen3.5"}, False),
        ("tie\u0302\u0301ng Vie\u0323\u0302t", {}, True),
        ("tie\u0302\u0301ng Vie\u0323\u0302t", {"normalizer": "nfc"}, False),
        ("I ❤\ufe0f it", {}, False),
    ],
)
def test_a_register_cut_at_its_marks_is_named_with_the_fix(tmp_path, text, keys, warned):
    sample = {"plain": [], "nepali": [text] * 900}
    warnings = run(tmp_path, sample, tokenizer={"vocab_size": 264, **keys})["tokenizer"]
    assert len(warnings) == warned
    assert all("sample of nepali" in line and "pretokenizer: qwen3.5" in line for line in warnings)


@pytest.mark.parametrize(("marked", "named"), [(4, False), (11, False), (15, True)])
def test_a_few_marks_in_a_small_register_get_no_advice(marked, named):
    assert bool(marks.shares_of_marks({"a": (0, 1900), "b": (marked, 100)})) == named
    assert bool(marks.shares_of_marks({"a": (0, 100), "b": (marked, 100)})) == (marked > 5)


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("jobs", {"numba", "pandas", "tokenizers"}),
        ("jobs, tokenmill.tokenizer.training.reference", {"numba", "pandas"}),
    ],
)
def test_light_modules_stay_light(module, unwanted):
    code = f"import sys, tokenmill.steps.train.{module}; print(*sys.modules)"
    assert not unwanted & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


def test_sizes_of_one_bpe_share_a_job_and_equal_those_trained_alone(tmp_path):
    sweep = {"size": {"like": "tokenizer", "vocab_size": [280, 320]}, "other": {"digits": 1}}
    options = {"tokenizer": {"vocab_size": 300, "bos": "<|bos|>"}, "compare": sweep}
    training = [name for name in planned(**options) if name.startswith(("train", "count"))]
    assert sorted(training) == [
        *("count_pretokens/gpt2-none", "count_pretokens/gpt2-none-digits1"),
        *("train_compared_1", "train_tokenizer"),
    ]
    run(tmp_path / "sweep", **options)
    run(tmp_path / "alone", tokenizer={"vocab_size": 280, "bos": "<|bos|>"})
    assert files(tmp_path / "sweep/compare/size-280") == files(tmp_path / "alone/tokenizer")


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path.name


def parity_settings(folder, **languages):
    texts = {"en": "plain words of the mill ", "ne": NEPALI, "fi": "myllyn sanat "}
    registers = {
        name: {
            "files": write_rows(folder / f"{name}.jsonl", [{"text": text * 9}]),
            "language": languages.get(name, name),
            "budget": "1 MB",
        }
        for name, text in texts.items()
    }
    # Only the half that is for the report says that English is the costly language.
    rows = [
        {"text": text * (1 if steers(b"%d" % n) or name != "en" else 99), "lang": name, "id": n}
        for n in range(8)
        for name, text in texts.items()
    ]
    labels = {"use": "evaluation", "language_field": "lang", "group_field": "id"}
    registers["same"] = {"files": write_rows(folder / "same.jsonl", rows), **labels}
    keys = {"strategy": "parity", "translations": "same", "pooled": 0, "vocab_size": 268}
    tokenizer = {**keys, "pretokenizer": "o200k"}
    return {"name": "t", "registers": registers, "tokenizer": tokenizer, "validation": 0}


def test_parity_refuses_a_language_without_translations(tmp_path):
    with pytest.raises(TokenmillError, match="language: parity has no translations in fin"):
        in_process.run(tmp_path, parity_settings(tmp_path, fi="fin"), "tokenizer")


def test_parity_steers_by_half_of_the_groups(tmp_path):
    outcomes = in_process.run(tmp_path, parity_settings(tmp_path, fi=None), "tokenizer")
    assert outcomes["train_tokenizer"].warnings == []
    merges = (tmp_path / "results/t/tokenizer/merges.txt").read_text().splitlines()[1:]
    assert len(merges) == 6
    assert all("à" in merge for merge in merges)


@pytest.mark.parametrize("use", ["evaluation", "validation"])
def test_translations_that_are_taken_down_neither_steer_nor_count(tmp_path, use):
    settings = parity_settings(tmp_path, fi=None)
    settings["registers"]["same"]["use"] = use

    def made(**keys):
        in_process.run(tmp_path, settings | keys, "stats")
        files = ("tokenizer/merges.txt", "stats/language_costs.json")
        return [(tmp_path / "results/t" / file).read_bytes() for file in files]

    expected = made()
    # Only the first English row is named. The others are copies of it, in groups of both halves.
    rows = [
        {"text": text, "lang": name, "id": n, "url": f"{name}{n}"}
        for n in range(8, 16)
        for name, text in {"en": "plain words " * 999, "ne": NEPALI}.items()
    ]
    more = write_rows(tmp_path / "more.jsonl", rows)
    settings["registers"]["same"]["files"] = ["same.jsonl", more]
    assert all(map(operator.ne, made(), expected))
    (tmp_path / "gone.txt").write_text("en8\n")
    assert made(takedown={"url": "gone.txt"}) == expected


def test_parity_without_languages_to_balance_is_refused(tmp_path):
    with pytest.raises(TokenmillError, match="steers has en, fi, ne"):
        in_process.run(tmp_path, parity_settings(tmp_path, fi="fin", ne="nep"), "tokenizer")
    with pytest.raises(TokenmillError, match="two languages or more"):
        settings_from(parity_settings(tmp_path, fi=None, ne=None))


@pytest.mark.parametrize("join_marks", [False, True])
def test_an_extension_goes_through_the_whole_run(tmp_path, join_marks):
    old = Tokenizer.train(["plain words of the mill"] * 2, vocab_size=270)
    old.save(tmp_path / "old")
    rows = [{"text": f"{NEPALI * 3}{n}"} for n in range(40)]
    settings = {
        "name": "t",
        "registers": {"ne": {"files": write_rows(tmp_path / "ne.jsonl", rows), "budget": "1 MB"}},
        "tokenizer": {"from": "./old", "extend": 20, "join_marks": join_marks, "multiple_of": 8},
        "validation": 0.2,
    }
    warnings = in_process.run(tmp_path, settings)["import_tokenizer"].warnings
    assert ["join_marks: true" in line for line in warnings] == [True] * (not join_marks)
    result = tmp_path / "results/t"
    new = Tokenizer.load(result)
    assert (new.vocab_size, Tokenizer.load(result / "compare/base").vocab) == (296, old.vocab)
    pieces = json.loads((result / "tokenizer/extension.json").read_bytes())
    assert sorted(map(int, pieces)) == list(range(270, 296))
    spelt = [old_id for index in new.encode(NEPALI) for old_id in pieces.get(str(index), [index])]
    assert spelt == old.encode(NEPALI)
    assert (
        "tokenizer/extension.json"
        in json.loads((result / "manifest.json").read_bytes())["artefacts"]
    )
