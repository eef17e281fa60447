import shutil
from types import SimpleNamespace

import pytest

from support.in_process import planned
from support.made import as_given
from tokenmill.corpus.source import Source
from tokenmill.errors import TokenmillError
from tokenmill.layout import Layout, Shard
from tokenmill.settings.model import Settings
from tokenmill.settings.packs import Pack
from tokenmill.settings.registers import Register
from tokenmill.settings.tokenizer import tokenizer_settings
from tokenmill.settings.types import MB

UNIGRAM = tokenizer_settings({"model": "unigram"})


@pytest.fixture(autouse=True)
def _large_disk(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**15, free=10**15))


def layout(shards=1, size=MB, *, kind="text", vocab_size=1000, **settings):
    sources = [Source(f"{number}.jsonl", "", size, "") for number in range(shards)]
    parts = [Shard("a", source.name, (source,), size, kind == "chat") for source in sources]
    settings = Settings(name="n", registers={"a": Register(kind=kind)}, **settings)
    return Layout(settings, {"a": sources}, {"a": parts}, vocab_size, given=as_given(settings))


def pack(**settings):
    return {"p": Pack(**{"sequence_length": 2048} | settings)}


def test_a_small_pack_takes_four_jobs():
    assert len(planned(layout(pack=pack()), "pack")) == 4


def test_ten_terabytes_stay_a_moderate_graph():
    huge = layout(40_000, 256 * MB, pack=pack(tokens=3 * 10**12, export=("megatron",)))
    tasks = planned(huge, "pack", "export").values()
    assert len(tasks) < 1000
    assert sum(len(task.after) for task in tasks) < 200_000
    outputs = [path for task in tasks for path in task.paths]
    assert len(set(outputs)) == len(outputs) < 30_000


def test_an_export_changes_none_of_a_packs_tasks():
    assert planned(layout(pack=pack(export=("llmc",))), "pack") == planned(
        layout(pack=pack()), "pack"
    )


@pytest.mark.parametrize(
    "options,message",
    [
        ({"pack": pack(export=("llmc",)), "vocab_size": 65_537}, r"pack\.p\.export: .*16-bit"),
        (
            {"pack": pack(export=("llmc",), tokens=10**12), "size": 10**9},
            r"pack\.p\.export: an llmc file",
        ),
        ({"export": ("llmc",), "vocab_size": 65_537}, r"^export: .*16-bit"),
        ({"export": ("tiktoken",), "tokenizer": UNIGRAM}, r"^export: tiktoken .*Unigram, not BPE"),
        ({"export": ("llmc",), "size": 10**10}, r"^export: an llmc file"),
        ({"export": ("megatron",), "kind": "chat"}, r"^export: .*only text registers"),
    ],
)
def test_refused_before_any_job(options, message):
    with pytest.raises(TokenmillError, match=message):
        planned(layout(**options))
