"""The real `datasets` and Hub client, in a process of their own, against the stand-in."""

import hashlib
import multiprocessing
import random
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from support import hub_stand_in, in_process
from support.awkward_text import awkward_texts
from support.remote_corpus import (
    FILES,
    artefacts,
    list_sources,
    listing_keeps_the_client,
    offline,
    recipe,
    written,
)
from support.saving import FORMATS, documents, documents_in_parts, jsonl, parquet, records, table
from tokenmill.corpus.discovery import locate
from tokenmill.corpus.remote.files import sha256
from tokenmill.corpus.source import ReadOptions
from tokenmill.errors import TokenmillError
from tokenmill.settings import Register, settings_from

TEXTS = awkward_texts(9, 100)
CARD = b"""---
configs:
- config_name: en
  data_files: [{split: train, path: "en/a-*"}, {split: test, path: "en/held-*"}]
- config_name: ne
  data_files: "ne/*"
---
"""


@pytest.fixture(autouse=True)
def well_behaved(hub):
    hub.reset()


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with hub_stand_in.serving(tmp_path_factory.mktemp("hub")) as hub:
        yield hub


@pytest.fixture(scope="module")
def call(hub):
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, hub_stand_in.enter, [hub.env]) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


@pytest.mark.parametrize(
    "name", ["lines.jsonl.zst", "array.json", "commas.csv", "groups.parquet", "stream.arrow"]
)
def test_a_data_set_reads_like_its_files(hub, call, tmp_path, name):
    data = FORMATS[name](records(TEXTS))
    commit = hub.commit(f"mill/{name}", {f"data/é $x {name}": data, ".gitattributes": b""})
    pinned, [source] = call(list_sources, f"mill/{name}", None, "train", None)
    assert (pinned, source.name, source.size) == (commit, f"data/é $x {name}", len(data))
    assert call(documents, source, ReadOptions()).texts == TEXTS
    assert call(documents_in_parts, source, ReadOptions(), 3, tmp_path / "spool").texts == TEXTS
    assert call(sha256, source) == hashlib.sha256(data).hexdigest()


def test_a_line_of_a_text_file_is_a_row(hub, call):
    hub.commit("mill/lines", {"train.txt": b"one\r\n\ntwo\n"})
    _, [source] = call(list_sources, "mill/lines", None, "train", None)
    assert call(documents, source, ReadOptions()) == (["one", "two"], [0, 2], 1, [])
    assert call(documents, source, ReadOptions(separator="w")).texts == ["one\r\n\nt", "o\n"]


def test_subsets_and_splits_come_from_the_card(hub, call):
    names = ["en/a-2.jsonl", "en/a-10.jsonl", "en/held-1.jsonl", "ne/a.jsonl"]
    hub.commit("mill/two", {"README.md": CARD} | {name: jsonl(records([name])) for name in names})
    for subset, split, expected in [
        ("en", "train", ["en/a-10.jsonl", "en/a-2.jsonl"]),
        ("en", "test", ["en/held-1.jsonl"]),
        ("en", "train + test", ["en/a-10.jsonl", "en/a-2.jsonl", "en/held-1.jsonl"]),
        ("ne", "train", ["ne/a.jsonl"]),
    ]:
        _, sources = call(list_sources, "mill/two", subset, split, None)
        assert [source.name for source in sources] == expected
    for arguments, cause in [
        (("mill/two", None, "train", None), "'en', 'ne'"),
        (("mill/two", "fr", "train", None), "'en', 'ne'"),
        (("mill/two", "en", "dev", None), "one of: train, test"),
        (("mill/two", "en", "train", "v9"), "Revision Not Found"),
        (("mill/none", None, "train", None), "Repository Not Found"),
    ]:
        with pytest.raises(TokenmillError, match=cause) as caught:
            call(list_sources, *arguments)
        assert str(caught.value).count("\n") == 1


def test_a_commit_pins_the_rows(hub, call):
    first = hub.commit("mill/moving", {"a.jsonl": jsonl(records(["old"]))})
    _, [old] = call(list_sources, "mill/moving", None, "train", "main")
    second = hub.commit("mill/moving", {"a.jsonl": jsonl(records(["new"]))})
    commit, [new] = call(list_sources, "mill/moving", None, "train", None)
    assert (commit, new.stamp != old.stamp) == (second, True)
    assert call(list_sources, "mill/moving", None, "train", first) == (first, [old])
    assert [call(documents, source, ReadOptions()).texts for source in (old, new)] == [
        ["old"],
        ["new"],
    ]


def test_only_the_text_column_of_parquet_is_fetched(hub, call):
    data = parquet(table([{"image": random.Random(0).randbytes(12 * 10**6), "text": "a"}]))
    hub.commit("mill/wide", {"a.parquet": data})
    _, [source] = call(list_sources, "mill/wide", None, "train", None)
    hub.reset()
    assert call(documents, source, ReadOptions()).texts == ["a"]
    assert call(sha256, source) == hashlib.sha256(data).hexdigest()
    assert hub.fetched()["a.parquet"] < len(data) // 2


@pytest.mark.parametrize("name", ["lines.jsonl.zst", "whole.parquet"])
def test_a_refused_download_is_not_called_corrupt(hub, call, name):
    hub.commit(f"mill/gated-{name}", {f"gated-{name}": FORMATS[name](records("a"))})
    _, [source] = call(list_sources, f"mill/gated-{name}", None, "train", None)
    hub.forbidden.add(source.name)
    with pytest.raises(TokenmillError, match=r"cannot be read from the Hub \(.*403"):
        call(documents, source, ReadOptions(on_bad_row="skip"))


def with_card(hub, call, name, data, options):
    card = f"---\nconfigs:\n- {{config_name: default, data_files: {name}, {options}}}\n---\n"
    hub.commit("mill/card", {"README.md": card.encode(), name: data})
    register, [source] = call(locate, "r", Register(dataset="mill/card"))
    settings = settings_from({"name": "x", "registers": {"r": {"files": "x", "budget": 1}}})
    return call(documents, source, ReadOptions.of(register, settings)).texts


def test_a_cards_options_are_applied(hub, call):
    data = 'Title;x\nid;text\n1;"é"\n'.encode("latin-1")
    options = "sep: ';', encoding: latin-1, quoting: 3, skiprows: 1"
    assert with_card(hub, call, "a.csv", data, options) == ['"é"']
    assert with_card(hub, call, "a.json", b'{"rows": [{"text": "a"}]}', "field: rows") == ["a"]


@pytest.mark.parametrize(
    ("name", "option"),
    [("a.txt", "sample_by: document"), ("a.csv", "skipfooter: 1"), ("a.csv", "sep: '^'")],
)
def test_a_cards_other_options_are_refused(hub, call, name, option):
    with pytest.raises(TokenmillError, match=f"its card sets `{option.partition(':')[0]}`"):
        with_card(hub, call, name, b"text\na\n", option)


def test_other_formats_and_scripts_are_refused_but_files_can_be_named(hub, call):
    hub.commit("mill/markup", {"a.xml": b"<a/>"})
    hub.commit("mill/script", {"script.py": b"raise SystemExit", "a.jsonl": b"{}"})
    for dataset, cause in [("mill/markup", "this format"), ("mill/script", "loading script")]:
        with pytest.raises(TokenmillError, match=cause) as caught:
            call(list_sources, dataset)
        assert "login" not in str(caught.value)
    _, [source] = call(list_sources, "mill/script", None, "train", None, {"files": ("a.jsonl",)})
    assert source.name == "a.jsonl"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"files": ("data/*-2024/*.jsonl",)}, "a-2024/1 a-2024/2 b-2024/1"),
        ({"files": ("data/a-2024", "data/a-2023/1.jsonl")}, "a-2023/1 a-2024/1 a-2024/2"),
        ({"files": ("**/*.jsonl",), "exclude": ("2.*", "data/b-*")}, "a-2023/1 a-2024/1"),
        ({"files": ("data",), "limit": 1500}, "a-2023/1 a-2024/1"),
        ({"limit": 1000, "exclude": ("*-2023",)}, "a-2024/1"),
    ],
)
def test_a_slice_of_a_data_set(hub, call, keys, expected):
    names = ["a-2023/1", "a-2024/1", "a-2024/2", "b-2024/1"]
    hub.commit("mill/crawl", {f"data/{name}.jsonl": b" " * 1000 for name in names})
    _, sources = call(list_sources, "mill/crawl", None, "train", None, keys)
    assert [source.name for source in sources] == [f"data/{n}.jsonl" for n in expected.split()]
    assert hub.downloads == []
    with pytest.raises(TokenmillError, match="matches no file"):
        call(list_sources, "mill/crawl", None, "train", None, {"files": ("nowhere/*",)})


def test_a_commit_to_the_readme_leaves_the_stamps_alone(hub, call):
    files, found = {"a.jsonl": b"{}", "b.jsonl.gz": b"x"}, []
    for readme in (b"one", b"two"):
        hub.commit("mill/readme", files | {"README.md": readme})
        commit, sources = call(list_sources, "mill/readme")
        found.append((commit, [source.stamp for source in sources]))
    assert found[0][0] != found[1][0]
    assert found[0][1] == found[1][1]


@pytest.mark.parametrize("keys", [{}, {"files": ("*",)}])
def test_hidden_hashes_are_never_taken_for_real_ones(hub, call, monkeypatch, keys):
    files = {f"{name}.parquet": parquet(table(records(name))) for name in "ab"}
    hashes = [hashlib.sha256(data).hexdigest() for data in files.values()]
    arguments = list_sources, f"mill/hidden-{len(keys)}", None, "train", None, keys
    hub.commit(arguments[1], files)
    monkeypatch.setattr(hub, "hides_hashes", True)
    _, sources = call(*arguments)
    assert len({source.stamp for source in sources}) == 2
    assert [call(sha256, source) for source in sources] == hashes
    assert call(offline, *arguments)[1] == sources
    # Release 2 cached the asterisks.
    for path in Path(hub.env["HF_HOME"]).glob("assets/tokenmill/*/*.json"):
        path.write_text(re.sub('"commit:[^"]*"', f'"sha256:{"*" * 64}"', path.read_text()))
    with pytest.raises(TokenmillError, match="HF_HUB_OFFLINE"):
        call(offline, *arguments)
    assert call(*arguments)[1] == sources
    monkeypatch.setattr(hub, "hides_hashes", False)
    if keys:  # `datasets` keeps its own listing until the process ends
        assert [source.stamp for source in call(*arguments)[1]] == [f"sha256:{h}" for h in hashes]


def test_the_hub_client_is_left_as_it_was(hub, call):
    hub.commit("mill/client", {"a.jsonl": b"{}"})
    assert call(listing_keeps_the_client, "mill/client")


def test_a_dataset_dict_is_not_read_with_its_test_split(hub, call):
    hub.commit("mill/dict", dict.fromkeys(["dataset_dict.json", "a/x.arrow", "dev/x.arrow"], b"x"))
    arguments = list_sources, "mill/dict", None, "train", None
    assert len(call(*arguments, {"files": ("*",), "exclude": ("dev",)})[1]) == 1
    with pytest.raises(TokenmillError, match="mix the splits a and dev"):
        call(*arguments, {"files": ("*",)})


@pytest.mark.parametrize("good", range(12))
def test_a_short_outage_never_changes_the_listing(hub, call, good):
    names = ["data/train-0.jsonl", "data/train-1.jsonl", "data/test-0.jsonl"]
    hub.commit(f"mill/outage-{good}", dict.fromkeys(names, b"{}"))
    hub.reset([None] * good + [503] * 7)
    assert [source.name for source in call(list_sources, f"mill/outage-{good}")[1]] == names[:2]


def test_files_are_listed_once_for_a_commit(hub, call):
    commit = hub.commit("mill/once", {"a.jsonl": b"{}"})
    with pytest.raises(TokenmillError, match="HF_HUB_OFFLINE"):
        call(offline, list_sources, "mill/once")
    listed = call(list_sources, "mill/once")
    hub.reset()
    assert call(offline, list_sources, "mill/once") == listed
    assert call(list_sources, "mill/once", None, "train", commit) == listed
    assert hub.requests == []
    assert call(list_sources, "mill/once") == listed
    assert len(hub.requests) == 1
    with pytest.raises(TokenmillError, match="HF_HUB_OFFLINE"):
        call(offline, documents, listed[1][0], ReadOptions())


@pytest.mark.parametrize("headers", [{"Retry-After": "30"}, {"RateLimit": '"api";r=0;t=30'}])
def test_the_wait_that_the_hub_asks_for_is_kept(hub, call, headers):
    hub.commit("mill/busy", {"a.jsonl": b"{}"})
    call(list_sources, "mill/busy")
    hub.reset([(429, headers)])
    call(list_sources, "mill/busy")
    assert 30 <= call(hub_stand_in.last_wait) < 32


@pytest.mark.parametrize("good", range(9))
def test_a_hub_that_stays_down_is_never_taken_for_missing_files(hub, call, good):
    hub.commit(f"mill/down-{good}", {"train.jsonl": b"{}", "test.jsonl": b"{}"})
    hub.reset([None] * good + [503] * 1000)
    with pytest.raises(TokenmillError, match=r"cannot be fetched \(503"):
        call(list_sources, f"mill/down-{good}")


@pytest.mark.parametrize("redirects", [False, True])
def test_a_cut_download_goes_on_where_it_stopped(hub, call, monkeypatch, redirects):
    data = jsonl(records(TEXTS))
    hub.commit("mill/cut", {"a.jsonl": data})
    _, [source] = call(list_sources, "mill/cut")
    monkeypatch.setattr(hub, "redirects", redirects)
    hub.reset([*[None] * redirects, "cut", 502] * 12)
    assert call(documents, source, ReadOptions()).texts == TEXTS
    assert hub.fetched() == {"a.jsonl": len(data)}


def test_parquet_takes_two_requests_however_many_row_groups_and_columns(hub, call):
    rng = random.Random(0)
    rows = [
        {"text": rng.randbytes(500).hex(), "x": rng.randbytes(300), "n": n} for n in range(9000)
    ]
    data = parquet(table(rows), row_group_size=100)
    hub.commit("mill/groups", {"a.parquet": data})
    _, [source] = call(list_sources, "mill/groups")
    hub.reset()
    found = call(documents, source, ReadOptions(keep=("n",)))
    assert found.texts == [row["text"] for row in rows]
    assert len(hub.requests) == 2
    assert hub.fetched()["a.parquet"] <= len(data)


@pytest.mark.parametrize("unreliable", [False, True])
def test_the_bins_are_those_of_the_local_files(hub, call, tmp_path, unreliable):
    files = FILES
    hub.commit(f"mill/all-{unreliable}", files)
    local, remote = written(tmp_path / "local", files), tmp_path / "remote"
    remote.mkdir()
    in_process.run(local, recipe(files="data"), "bins")
    if unreliable:
        hub.be_unreliable()
    call(in_process.run, remote, recipe(dataset=f"mill/all-{unreliable}", files="*"), "bins")
    assert artefacts(remote) == artefacts(local)
    if not unreliable:
        assert sum("/api/" in path for _, path in hub.requests) == 2
        # The sample reads the first file too, and each part of the Parquet file reads its footer.
        once = {name: len(data) for name, data in files.items() if name != "large.parquet"}
        twice = {name: 2 * once[name] for name in ("a.jsonl", "large.jsonl")}
        assert hub.fetched().items() >= (once | twice).items()
        assert len(hub.downloads) <= len(files) + 1 + 2 * 2 + 2
