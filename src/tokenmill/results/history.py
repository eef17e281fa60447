"""What a pack's folder says about its past, so that another pack can go on from any of its rows.

`history.json` identifies the sources. A pack with `after` also has `seen.parquet`, which lists the
documents that came before it. Packs of releases 1 and 2 have neither, and need their manifest.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from tokenmill.errors import TokenmillError
from tokenmill.results.manifest import MANIFEST, Manifest
from tokenmill.results.pack import DESCRIPTION, PackFolder
from tokenmill.settings import Register, Settings
from tokenmill.settings.packs import chain
from tokenmill.storage import tables
from tokenmill.storage.files import sha256_file
from tokenmill.storage.ragged import Array, Ragged

HISTORY, SEEN = "history.json", "seen.parquet"
# A row of the source is listed once for each time that it was seen.
SEEN_SCHEMA = pa.schema([("source_rows", pa.list_(pa.int64())), ("source_id", pa.int32())])


class KnownSource(Struct, frozen=True):
    """A source, with all that decides which document has which row in it."""

    register: str
    source: str
    sha256: str
    reading: str


class History(Struct):
    """The content of `history.json`."""

    pack_sha256: str  # of `pack.json`
    sources: list[KnownSource]  # of the training rows so far; `source_id` is a place in this list
    seen_sha256: str | None = None  # of the content of `seen.parquet`


def reading(register: Register) -> str:
    """Spell the register's keys that decide how the rows of a file are numbered."""
    keys = ("format", "members", "separator", "skip_lines", "records", "orient")
    given = {key: getattr(register, key) for key in keys} | {"raw": register.quoting == "none"}
    return json.dumps({key: value for key, value in given.items() if value})


def load_history(folder: Path) -> tuple[History, list[Path]]:
    """Return a pack's history, and the packs before it that no `seen.parquet` stands for."""
    PackFolder(folder)
    digest = sha256_file(folder / DESCRIPTION)
    if (folder / HISTORY).exists():
        try:
            history = msgspec.json.decode((folder / HISTORY).read_bytes(), type=History)
        except ValueError:
            history = History("", [])
        if history.pack_sha256 != digest:
            raise TokenmillError(f"{folder / HISTORY} does not match {DESCRIPTION}. Copy it again.")
        return history, []
    manifest = manifest_of(folder)
    if not manifest or f"packed/{folder.name}/{HISTORY}" in manifest.artefacts:
        raise TokenmillError(
            f"{folder} has no {HISTORY}, so its sources and the packs before it are unknown.\n"
            f"Copy the whole pack. One of release 1 or 2 must lie in its result's `packed`, below "
            f"that result's {MANIFEST}."
        )
    settings = msgspec.convert(manifest.settings, Settings)
    earlier = [folder.with_name(name) for name in chain(folder.name, settings.pack)[1:]]
    for path in earlier:
        if not ((path / DESCRIPTION).exists() and manifest_of(path)):
            raise TokenmillError(
                f"{path} came before {folder}, and is gone or changed. Restore it."
            )
    sources = [
        KnownSource(register, source, entry.sha256, reading(settings.registers[register]))
        for register, entries in manifest.inputs.items()
        for source, entry in entries.items()
        if settings.registers[register].use == "train"
    ]
    return History(digest, sources), earlier


def manifest_of(pack: Path) -> Manifest | None:
    """Return the manifest of the result in which this pack lies, if it lists the pack as it is."""
    root = pack.absolute().parent.parent
    if not (root / MANIFEST).is_file():
        return None
    manifest = Manifest.load(root)
    listed = manifest.artefacts.get(f"packed/{pack.name}/{DESCRIPTION}")
    return manifest if listed and listed.sha256 == sha256_file(pack / DESCRIPTION) else None


def read_seen(path: Path) -> Iterator[tuple[Array, Array]]:
    """Yield the source id and the row of each document in `seen.parquet`, a batch at a time."""
    for rows, sources in tables.read_table(path):
        assert isinstance(rows, Ragged) and isinstance(sources, np.ndarray)
        yield np.repeat(sources, rows.lengths), rows.values
