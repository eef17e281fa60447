"""A pack's `checksums.json`, with which a reader checks just the row groups that it reads.

A CRC covers a column's decoded values, not its stored bytes. So it outlives a change of Parquet
writer, and damage in a footer shows as well as damage in a page.
"""

import zlib
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from tokenmill.errors import TokenmillError
from tokenmill.storage.files import sha256_file, write_bytes
from tokenmill.storage.ragged import Ragged

CHECKSUMS = "checksums.json"
SMALL_FILES = (
    "pack.json",
    "sources.json",
    "tokenizer/tokenizer.json",
    "tokenizer/tokenizer_config.json",
)


class RowGroups(Struct):
    """One Parquet file's row groups: the rows of each, and its CRC in each column."""

    rows: list[int] = []
    crc32: dict[str, list[int]] = {}

    def add(self, columns: Mapping[str, Ragged]) -> None:
        """Record the next row group."""
        self.rows.append(columns["input_ids"].rows)
        for name, column in columns.items():
            self.crc32.setdefault(name, []).append(crc32(column))


class Checksums(Struct):
    """Paths are relative to the pack's folder."""

    sha256: dict[str, str]  # of `SMALL_FILES`
    row_groups: dict[str, RowGroups]


def crc32(column: Ragged) -> int:
    """The CRC of a column's NumPy type, its rows' lengths and its values."""
    crc = zlib.crc32(column.values.dtype.str.encode())
    return zlib.crc32(column.values.data, zlib.crc32(column.lengths.data, crc))


def write_checksums(folder: Path, row_groups: dict[str, RowGroups]) -> None:
    """Write checksums.json, once the pack's other files are complete."""
    checksums = Checksums({name: sha256_file(folder / name) for name in SMALL_FILES}, row_groups)
    write_bytes(folder / CHECKSUMS, msgspec.json.encode(checksums, order="sorted") + b"\n")


def load_checksums(folder: Path) -> Checksums | None:
    """The pack's checksums, or None for a pack of release 1, which has none."""
    try:
        return msgspec.json.decode((folder / CHECKSUMS).read_bytes(), type=Checksums)
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise TokenmillError(f"{folder / CHECKSUMS} is damaged ({error}). Copy it again.") from None
