"""The cache record that a finished task leaves: the keys of what it was given, and its outcome."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import xxhash
from msgspec import Struct

from tokenmill.storage.files import sha256_file
from tokenmill.store import is_work
from tokenmill.tasks import Outcome, Task, flatten


class Record(Struct, frozen=True):
    """Equal keys and sources of equal content mean an equal outcome."""

    settings_key: str
    inputs_key: str
    sources: list[tuple[str, str]]  # the name and stamp of each that the task read
    corpus_used: int | None
    watched: dict[str, str]
    outcome: Outcome
    installed: list[str] = []

    @classmethod
    def load(cls, file: Path) -> "Record":
        return msgspec.json.decode(file.read_bytes(), type=cls)


def settings_key(task: Task, version: int, engine: str, libraries: Mapping[str, str]) -> str:
    return _key([task.step, version, task.spec, task.outputs, engine, libraries])


def inputs_key(task: Task, upstream: Mapping[str, Outcome]) -> str:
    """Of the content of what the task reads from other tasks, however that came about."""
    made = {path: out for name in task.after for path, out in upstream[name].outputs.items()}
    files = [made[path].digest for path in flatten(task.inputs)]
    return _key([task.inputs, files, task.needs, [upstream[name] for name in flatten(task.needs)]])


def digest(path: str, file: Path) -> str:
    """sha256 for an artefact. Intermediate files are large and nobody's proof, so they get xxh3."""
    if not is_work(path):
        return sha256_file(file)
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()


def _key(given: list[Any]) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(given, order="sorted"))
