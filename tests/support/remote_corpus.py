"""A corpus in several formats, with files large enough to be cut, for runs from remote stores."""

import random

import pytest

from support.saving import FORMATS, parquet, records, saved, table
from tokenmill.corpus.discovery import locate
from tokenmill.settings import Register
from tokenmill.storage.files import sha256_file

SHARD_SIZE = 300_000


def _rows(seed, count):
    rng = random.Random(seed)
    return records(" ".join(rng.randbytes(3).hex() for _ in range(70)) for _ in range(count))


FILES = {
    "a.jsonl": FORMATS["lines.jsonl"](_rows(0, 50)),
    "b.csv": FORMATS["commas.csv"](_rows(1, 50)),
    "c.parquet": FORMATS["groups.parquet"](_rows(2, 50)),
    "d.arrow": FORMATS["stream.arrow"](_rows(3, 50)),
    "empty.jsonl": b"",
    "large.jsonl": FORMATS["lines.jsonl"](_rows(4, 1200)),
    "large.jsonl.zst": FORMATS["lines.jsonl.zst"](_rows(5, 800)),
    "large.parquet": parquet(table(_rows(6, 650)), row_group_size=50),
}


# A new process can call these two by name.
def list_sources(dataset, subset=None, split="train", revision=None, keys=()):
    keys = {"subset": subset, "split": split, "revision": revision} | dict(keys)
    register, sources = locate("r", Register(dataset=dataset, **keys))
    return register.revision, sources


def listing_keeps_the_client(dataset):
    from huggingface_hub import get_session

    client = get_session()
    hooks = {name: list(some) for name, some in client.event_hooks.items()}
    list_sources(dataset)
    return get_session() is client and client.event_hooks == hooks


def offline(function, *arguments):
    from huggingface_hub import constants

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        return function(*arguments)


def recipe(**register):
    return {
        "name": "t",
        "registers": {"r": register | {"budget": "10 kB", "where": {"id": {"not": 3}}}},
        "tokenizer": {"vocab_size": 300},
        "keep": "id",
        "bins": {"shard_size": SHARD_SIZE},
    }


def written(folder, files):
    for name, data in files.items():
        saved(folder / "data" / name, data)
    return folder


def artefacts(folder):
    root = folder / "results/t"
    found = {str(path.relative_to(root)): sha256_file(path) for path in root.glob("[!.]*/**/*.*")}
    assert sum("-of-" in name for name in found) >= 8
    return found
