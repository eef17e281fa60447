"""`describe` must give settings under which every readable document is read exactly once."""

import gzip
import json
import os
import random
from pathlib import Path

import pytest
import yaml

from support import in_process
from support.crawl import tarred, warc_record, wet, zipped
from support.saving import FORMATS, delimited, documents, jsonl, parquet, records, saved, table
from tokenmill.cli.init import guess, settings_file, survey
from tokenmill.cli.init.settings_file import describe
from tokenmill.corpus.discovery import find
from tokenmill.corpus.source import ReadOptions
from tokenmill.errors import TokenmillError
from tokenmill.settings import settings_from

TALK = [{"role": "user", "content": "Any news?"}, {"role": "assistant", "content": "None yet."}]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def started(files, folder="."):
    for name, data in files.items():
        saved(Path(name), data)
    text = describe(Path(folder)).settings
    return text, settings_from(yaml.safe_load(text))


def contents(settings):
    return {
        name: [
            text
            for source in find(register.files, name, register.exclude)
            for text in documents(source, ReadOptions.of(register, settings)).texts
        ]
        for name, register in settings.registers.items()
    }


def test_a_register_a_folder_with_its_likely_field():
    page = {"url": "https://example.org/" + "long/" * 30, "title": "A page"}
    _, settings = started(
        {
            "data/web/2024/a.jsonl.gz": gzip.compress(jsonl([page | {"raw": "Its many words"}])),
            "data/web/2025/b.jsonl": jsonl([page | {"raw": "And more of them"}]),
            "data/wiki/a.parquet": parquet(table([{"id": "x 1", "page": {"body": "An entry"}}])),
            "data/wiki/README.md": "About this folder",
            "data/talk/a.json": json.dumps([{"prompt": "Any news at all?", "messages": TALK}]),
            "data/sheets/a.csv": delimited([{"N": 1, " Review ": "Quite good"}], delimiter=";"),
            "data/tales/a.txt": "One tale\n<|endoftext|>\nAnother\n",
            "data/code/a.py": "EOS = '<|endoftext|>'\n",
        }
    )
    assert contents(settings) == {
        "code": ["EOS = '<|endoftext|>'\n"],
        "sheets": ["Quite good"],
        "tales": ["One tale", "Another"],
        "talk": [[("user", "Any news?"), ("assistant", "None yet.")]],
        "web": ["Its many words", "And more of them"],
        "wiki": ["An entry"],
    }
    assert settings.on_bad_row == "fail"


def test_every_format_in_one_folder_is_one_register():
    files = {f"all/{name}": write(records([name])) for name, write in FORMATS.items()}
    del files["all/marked.txt"]
    found = contents(started(files)[1])
    assert found == {"all": sorted(name.removeprefix("all/") for name in files)}


def test_a_folder_is_split_where_its_files_differ():
    files = {
        "mix/a.jsonl": jsonl([{"text": "a"}]),
        "mix/b.jsonl": jsonl([{"content": "b"}]),
        "mix/more/c.jsonl": jsonl([{"content": "c"}]),
        "mix/d.jsonl": jsonl([{"messages": TALK[:1]}]),
    }
    assert contents(started(files)[1]) == {
        "mix-text": ["a"],
        "mix-content": ["b", "c"],
        "mix-chat": [[("user", "Any news?")]],
    }


def test_files_with_the_same_fields_get_the_same_one():
    rows = [{"q": "a long question", "a": "no no"}, {"q": "so so", "a": "a long answer"}]
    files = {f"faq/{n}.jsonl": jsonl([row]) for n, row in enumerate(rows)}
    assert contents(started(files)[1]) == {"faq": ["a long question", "so so"]}


def test_what_cannot_be_read_is_left_out_with_a_comment():
    unreadable = {
        "a/picture.png": b"\x89PNG....",
        "a/old.txt": "café".encode("cp1252"),
        "a/deep/cut.jsonl.gz": gzip.compress(jsonl(records("abc")))[:-9],
        "a/numbers.csv": "x,y\n1,2\n",
        "a/headless.csv": "1,Here are some words.\n2,And some more.\n",
        "a/list.json": "[1, 2]",
        "a/pointer.parquet": "version https://git-lfs.github.com/spec/v1\n",
        "a/blank.txt": "",
    }
    good = {"a/new.txt": "kept", "a/deep/x.jsonl.gz": gzip.compress(jsonl(records(["too"])))}
    text, settings = started(unreadable | good)
    assert contents(settings) == {"a": ["too", "kept"]}
    assert all(f"#   {name}: " in text for name in unreadable)


def test_bad_rows_turn_skipping_on_and_are_named():
    text, settings = started({"a/a.jsonl": jsonl(records(["a"] * 99 + [None]))})
    assert len(contents(settings)["a"]) == 99
    assert "a/a.jsonl: null instead of text" in text


def test_odd_names_stay_text():
    folders = ["total", "no", "007", "Web", "web", "नेपाली", "a [b]*?", "~", "$x {y}: '#\"", "l\nb"]
    files = {f"{name}/{name}.txt": name for name in folders}
    _, settings = started(files | {"l\nb/\nname: x.png": b"\x89PNG", "a [b]*?/[z]": "z"})
    found = contents(settings)
    assert sorted(text for texts in found.values() for text in texts) == sorted([*folders, "z"])
    assert len(found) == len(folders)
    assert "total" not in found


def test_outputs_settings_hidden_files_and_second_names_are_never_read():
    files = {"a.txt": "a", "deep/er/b.txt": "b", "tokenmill.yaml": "name: x", "README.md": "hello"}
    files |= {"results/x/a.txt": "no", "manifests/x.json": '{"text": "no"}', ".git/a.txt": "no"}
    files |= {"deep/.c.txt": "no", "env/pyvenv.cfg": "no", os.fsdecode(b"deep/\xff.txt"): "no"}
    Path("deep").mkdir()
    Path("deep/loop").symlink_to("..")
    Path("deep/link.txt").symlink_to("../a.txt")
    Path("deep/dangling.txt").symlink_to("nowhere")
    os.mkfifo("deep/pipe.txt")
    _, settings = started(files)
    saved(Path("results/later.txt"), "no")
    assert sorted(contents(settings).values()) == [["a"], ["b"]]


def test_many_folders_are_one_register_that_never_covers_the_results():
    _, settings = started({f"{n:02}/a.txt": "a" for n in range(50)})
    saved(Path("results/x/merges.txt"), "no")
    assert list(contents(settings).values()) == [["a"] * 50]


def test_a_folder_elsewhere(tmp_path, monkeypatch):
    saved(tmp_path / "corpus/books/a.txt", "a")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir("project")
    for folder in (tmp_path / "corpus", "../corpus"):
        _, settings = started({}, folder)
        assert (settings.name, contents(settings)) == ("corpus", {"books": ["a"]})


def test_budgets_are_in_proportion(monkeypatch):
    monkeypatch.setattr(settings_file, "_SAMPLE", 4000)
    _, settings = started({"a/a.txt": "a" * 30_000, "b/b.txt.gz": gzip.compress(b"b" * 10_000)})
    assert [register.budget for register in settings.registers.values()] == [3000, 1000]


def test_a_large_corpus_is_judged_by_its_first_rows(monkeypatch):
    monkeypatch.setattr(survey, "_TRIAL_ALL", 0)
    monkeypatch.setattr(guess, "_ONE_WORK", 5)
    files = {"a/a.txt": "one\ntwo\n", "b/b.txt": "one\ntwo\n\n3", "c/c.jl": '{"body": "c"}'}
    assert contents(started(files)[1]) == {"a": ["one", "two"], "b": ["one\ntwo", "3"], "c": ["c"]}


def prose(count, seed=0, words=40):
    """Documents of made-up words, a few of them common and most of them rare."""
    letters, rng = random.Random(0), random.Random(seed)
    known = ["".join(letters.choices("aeioustrnlmk", k=2 + n % 7)) for n in range(3000)]
    weights = [1 / rank for rank in range(1, len(known) + 1)]
    return [" ".join(rng.choices(known, weights, k=words)) + "." for _ in range(count)]


def talks(texts, system="Be brief."):
    turns = [("system", system), ("user", "{}"), ("assistant", "So it is.")]
    return [{"messages": [{"role": r, "content": c.format(t)} for r, c in turns]} for t in texts]


QUESTIONS = prose(30, seed=1, words=20)
UNANSWERED = [{"messages": row["messages"][:2]} for row in talks(prose(40, seed=2))]
CODE = [f"# Part of the mill.\nimport os\ndef f{n}(x):\n    return x + {n}\n" * 3 for n in range(9)]
PROMPT = "You are a careful clerk who answers in one line and never makes up a fact of any kind."


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        ({"web/a.jsonl": records(prose(60))}, set()),
        ({"web/a.jsonl": records(prose(300) + prose(100))}, set()),
        ({"web/a.jsonl": records(prose(90) + [f"{each} More" for each in prose(60)])}, set()),
        ({"talk/a.jsonl": talks(prose(80) + prose(1, seed=5, words=700)) + UNANSWERED}, set()),
        (
            {
                "web/train.jsonl": records(prose(100) + [f"Quiz: {each}" for each in QUESTIONS]),
                "web/dev.jsonl": records(prose(30)),
                "benchmarks/quiz.jsonl": [{"question": each} for each in QUESTIONS],
            },
            {"decontaminate"},
        ),
    ],
)
def test_the_settings_run_without_a_warning(tmp_path, files, keys):
    text, _ = started({name: jsonl(rows) for name, rows in files.items()})
    given = yaml.safe_load(text)
    assert given.keys() & {"decontaminate"} == keys
    assert given["dedup"] == ("exact" if "talk/a.jsonl" in files else "near")
    assert in_process.run(tmp_path, given, "manifest")["write_manifest"].result == []


@pytest.mark.parametrize(
    ("name", "data", "why"),
    [
        ("test/a.py", "print(1, 2, 3, 4, 5, 6, 7, 8, 9)", "it is code"),
        ("test.jsonl", jsonl([{"content": each} for each in CODE]), "it is code"),
        ("test.txt", f"Licensed under the terms below. {QUESTIONS[0]}", "licence notices"),
        ("test.jsonl", jsonl(records(["Yes or no?", "How many?"])), "too short"),
        ("test.jsonl", jsonl(talks(QUESTIONS, PROMPT)), "share a prompt"),
    ],
)
def test_no_decontamination_that_would_remove_innocent_text(name, data, why):
    text, settings = started({"train.jsonl": jsonl(talks(prose(20), PROMPT)), name: data})
    assert settings.decontaminate is None
    assert why in text


@pytest.mark.parametrize(
    ("fields", "keys"),
    [
        ({"system": "Be brief.", "tools": [{"name": "a"}], "history": [["Hi.", "Good day."]]}, {}),
        ({"system_prompt": "Be brief.", "chat_template_kwargs": {"mood": "very calm"}}, {}),
        ({"System": "Be brief."}, {"system": "System"}),
        ({"tools": "a saw", "history": "Old times"}, {"tools": None, "history": None}),
        ({"reasoning": "A fair answer."}, {"reasoning": None}),
    ],
)
def test_a_conversations_further_fields_get_a_key_only_where_the_default_is_wrong(fields, keys):
    text, settings = started({"talk/a.jsonl": jsonl([{"messages": TALK} | fields])})
    given = yaml.safe_load(text)["registers"]["talk"]
    assert {k: given[k] for k in given.keys() - {"files", "kind", "field", "budget"}} == keys
    assert ("are left out" in text) == (None in keys.values())
    assert (len(contents(settings)["talk"]), settings.on_bad_row) == (1, "fail")


def test_a_corpus_that_is_all_held_out_is_refused():
    with pytest.raises(TokenmillError, match="no text is left to train on"):
        started({"train.txt": "The same text.", "test.txt": "The same text."})


WORDS = ["Some words", "And, some more"]
ROWS = [{"n": 1, "review": WORDS[0]}, {"n": 2, "review": WORDS[1]}]
TABLE = delimited(ROWS).decode()


@pytest.mark.parametrize(
    ("name", "data", "setting"),
    [
        ("a.csv", "Monthly export\n\n" + TABLE, "review\n    budget"),
        ("a.csv", "# made today\n# by a script, by night\n" + TABLE, "skip_lines: 2"),
        ("a.csv", "Export,\n" + TABLE, "review\n    budget"),
        ("a.csv", "Our monthly export\ntext\n" + "\n".join(WORDS), "skip_lines: 1"),
        ("a.csv", "review\n" + "\n".join(WORDS), "review\n    budget"),
        ("a.json", json.dumps({"about": "Two rows", "data": ROWS}), "records: data"),
        ("a.json", json.dumps({"result": {"rows": ROWS}}, indent=2), "records: result.rows"),
        ("a.jsonl", jsonl([{"page": 1, "rows": [row]} for row in ROWS]), "records: rows"),
        ("a.json", json.dumps({"sentences": WORDS}), "records: sentences"),
        ("a.json", json.dumps(WORDS), "field: text"),
        ("a.json", json.dumps({"0": ROWS[0], "1": ROWS[1]}), 'records: "."'),
        ("a.json", json.dumps({"n": [1, 2], "review": WORDS}), "orient: columns"),
        ("a.json", json.dumps({"text": dict(enumerate(WORDS))}), "orient: columns"),
        ("a.tsv", delimited(ROWS, delimiter="\t"), "review\n    budget"),
    ],
)
def test_ordinary_files_get_the_setting_that_they_need(name, data, setting):
    text, settings = started({f"a/{name}": data})
    assert contents(settings) == {"a": WORDS}
    assert setting in text


@pytest.mark.parametrize(
    "texts", [['"Yes"', "no"], ['"Open', "a b", 'shut"'], ['"Yes," she said', '5" nails']]
)
@pytest.mark.parametrize("quoting", ["none", "spreadsheet"])
def test_the_quoting_of_tsv_is_set(texts, quoting):
    plain = "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts))
    data = plain if quoting == "none" else delimited(records(texts), delimiter="\t")
    _, settings = started({"a/a.tsv": data, "a/b.tsv": "id\ttext\n1\tlast\n"})
    assert settings.registers["a"].quoting == quoting
    assert contents(settings) == {"a": [*texts, "last"]}


def test_validation_and_evaluation_go_by_name():
    names = ["web/train.jsonl", "web/dev.jsonl", "web/test-00000-of-00001.jsonl", "test/a.txt"]
    names += ["wiki/wiki.valid.txt", "wiki/latest.txt", "wiki/dev-blog.txt", "code/x/test/test.py"]
    _, settings = started({n: jsonl(records([n])) if "web" in n else n for n in names})
    uses = {
        text: settings.registers[name].use
        for name, texts in contents(settings).items()
        for text in texts
    }
    expected = "train validation evaluation evaluation validation train train train"
    assert [uses[name] for name in names] == expected.split()


def test_a_corpus_that_is_all_called_test_is_trained_on():
    assert [r.use for r in started({"test.txt": "a"})[1].registers.values()] == ["train"]


def test_clutter_is_passed_over_and_counted():
    clutter = ["a/x/node_modules/m/i.js", "a/SHA256SUMS", "a/b.js.md5", "a/run.log", "a/x/2.log"]
    files = {"a/x/b.js": "kept", "a/logo.png": b"\x89PNG"} | dict.fromkeys(clutter, "no")
    assert contents(started(files)[1]) == {"x": ["kept"]}
    assert [" ".join(line.split()) for line in describe(Path()).summary] == [
        "Took 1 file, and left out 5 files and 1 folder:",
        "2 a list of checksums (a/SHA256SUMS, ...)",
        "2 a log (a/run.log, ...)",
        "1 an image, not text (a/logo.png)",
        "1 packages or a cache (a/x/node_modules)",
    ]


def test_a_pack_takes_the_conversations_if_there_is_no_text():
    _, settings = started({"talk/a.jsonl": jsonl([{"messages": TALK}])})
    assert list(settings.pack["base"].mix) == ["talk"]


def test_nothing_to_read():
    with pytest.raises(TokenmillError, match="no such folder"):
        describe(Path("missing"))
    with pytest.raises(TokenmillError, match=r"no file with text.*an image"):
        started({"a.png": b"\x89PNG"})


def test_raw_inputs_get_their_format_and_members():
    rows, pages = [{"id": 1, "content": "An entry"}], [("http://a/", "A page", "eng")]
    tales = {"tales/1.txt": b"One tale", "README": b"About", "cover.png": b"\x89PNG"}
    text, settings = started(
        {
            "data/crawl/a.warc.wet.gz": wet(pages, compress=True),
            "data/crawl/wet.paths": b"crawl-data/a.warc.wet.gz\n",
            "data/crawl/html.warc": warc_record("response", "<p>"),
            "data/pages/part-00": wet(pages),
            "data/wiki/AA/wiki_00": jsonl([{"text": "Mill", "meta": '{"language": "en"}'}]),
            "data/web/subset00_data.xz": tarred({"1.txt": b"A weir", "2.txt": b"A mill"}, "xz"),
            "data/dump/a.tgz": tarred({"a.jsonl": jsonl(rows), "LICENSE": b"Free"}, "gz"),
            "data/tales/a.zip": zipped(tales),
            "data/tales/splits.zip": zipped({"train.txt": b"Learn it", "test.txt": b"Ask it"}),
        }
    )
    assert contents(settings) == {
        "crawl": ["A page"],
        "dump": ["An entry"],
        "pages": ["A page"],
        "tales": ["One tale"],
        "web": ["A weir", "A mill"],
        "wiki": ["Mill"],
    }
    assert "html.warc: a WARC of HTML" in text
    assert "splits.zip: it holds several splits" in text
    assert settings.tokenizer.pretokenizer == "qwen3.5"


def test_a_test_split_far_into_an_archive_is_not_trained_on():
    pages = {f"train/{number}.txt": b"Page %d" % number for number in range(201)}
    _, settings = started({"data/web/a.tar": tarred(pages | {"test/0.txt": b"Ask it"}, "")}, "data")
    assert contents(settings) == {"web": [text.decode() for text in pages.values()]}
