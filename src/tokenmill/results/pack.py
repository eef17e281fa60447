"""A finished pack: `pack.json`, `checksums.json`, reading checked rows, and checking the folder.

With `checksums.json` a reader checks just the row groups that it reads. A CRC covers a column's
decoded values, not its stored bytes. So it outlives a change of Parquet writer, and damage in a
footer shows as well as damage in a page.
"""

import hashlib
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from tokenmill.errors import TokenmillError
from tokenmill.storage.files import sha256_file, write_bytes
from tokenmill.storage.ragged import Ragged
from tokenmill.storage.tables import ContentHash

CHECKSUMS = "checksums.json"
SMALL_FILES = (
    "pack.json",
    "sources.json",
    "tokenizer/tokenizer.json",
    "tokenizer/tokenizer_config.json",
)
TEMPLATE = "tokenizer/chat_template.jinja"

FORMAT = 1
DESCRIPTION = "pack.json"
_FIX = "Copy the pack again, or let the run that writes it finish."

Record = TypeVar("Record")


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
    """The content of `checksums.json`. Paths are relative to the pack's folder."""

    sha256: dict[str, str]  # of `SMALL_FILES` and `TEMPLATE`
    row_groups: dict[str, RowGroups]


def crc32(column: Ragged) -> int:
    """Return the CRC of a column's NumPy type, its rows' lengths and its values."""
    crc = zlib.crc32(column.values.dtype.str.encode())
    return zlib.crc32(column.values.data, zlib.crc32(column.lengths.data, crc))


def write_checksums(folder: Path, row_groups: dict[str, RowGroups]) -> None:
    """Write checksums.json, once the pack's other files are complete."""
    hashes = {name: sha256_file(folder / name) for name in (*SMALL_FILES, TEMPLATE)}
    checksums = Checksums(hashes, row_groups)
    write_bytes(folder / CHECKSUMS, msgspec.json.encode(checksums, order="sorted") + b"\n")


class PackFile(Struct):
    """One of a pack's Parquet files."""

    name: str
    rows: int
    content_sha256: str


class Description(Struct, kw_only=True):
    """The content of `pack.json`. `mode` is that of the training split."""

    format: int
    sequence_length: int
    mode: Literal["concat", "fit"]
    vocab_size: int
    pad_id: int
    eos_id: int
    bos_id: int | None = None
    # Those at which a model must stop. Packs of releases 1 and 2 have none, and no `TEMPLATE`.
    stop_ids: list[int] = []
    tokenizer_sha256: str
    splits: dict[str, list[PackFile]]


class PackFolder:
    """A pack's description and checksums, which are known to belong together."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / DESCRIPTION).is_file():
            raise TokenmillError(
                f"{path} has no pack.json. Name a pack's folder, as in results/<name>/packed/<id>."
            )
        self.checksums: Checksums | None = None  # a pack of release 1 has none
        if (path / CHECKSUMS).exists():
            data = (path / CHECKSUMS).read_bytes()
            self.checksums = _decode(path / CHECKSUMS, data, Checksums)
        self.description = _decode(path / DESCRIPTION, self.read(DESCRIPTION), Description)
        if (found := self.description.format) != FORMAT:
            raise TokenmillError(f"{path / DESCRIPTION} has format {found}. Upgrade Tokenmill.")

    def read(self, name: str) -> bytes:
        """Return the bytes of one of the small files, checked if the pack has checksums."""
        try:
            data = (self.path / name).read_bytes()
        except FileNotFoundError:
            raise TokenmillError(f"{self.path / name} is missing. Copy the whole pack.") from None
        if self.checksums and self.checksums.sha256.get(name) != hashlib.sha256(data).hexdigest():
            raise TokenmillError(f"{self.path / name} does not match {CHECKSUMS}. {_FIX}")
        return data

    def scan(self, split: str, file: PackFile) -> RowGroups:
        """Check a whole file against its hash in `pack.json`, and give its checksums."""
        path, groups = self.path / split / file.name, RowGroups()
        with _reading(path), pq.ParquetFile(path) as parquet:
            names = parquet.schema_arrow.names
            content = ContentHash(names)
            for index in range(parquet.num_row_groups):
                columns = _read_group(parquet, index, names)
                content.update(list(columns.values()))
                groups.add(columns)
                # The hash does not say whether the values are signed.
                if columns["input_ids"].values.dtype.kind != "u":
                    raise _damaged(path, DESCRIPTION)
        if (content.hexdigest(), sum(groups.rows)) != (file.content_sha256, file.rows):
            raise _damaged(path, DESCRIPTION)
        return groups


class SplitReader:
    """One split of a pack. It keeps the last row group, and never an open file."""

    def __init__(self, path: Path, columns: list[str]) -> None:
        """`path` is a pack's folder, which means its training split, or a split's folder."""
        path = path.absolute()
        named = path.name in ("train", "validation") and not (path / DESCRIPTION).exists()
        self.folder, self.name = (path.parent, path.name) if named else (path, "train")
        self.pack = PackFolder(self.folder)
        self.description = self.pack.description
        if self.name not in self.description.splits:
            raise TokenmillError(f"{self.folder} has no {self.name} split: `validation` was 0.")
        self._files = self.description.splits[self.name]
        self._starts = [0, *accumulate(file.rows for file in self._files)]
        self.rows = self._starts[-1]
        self._columns = columns
        self._scanned: dict[int, RowGroups] = {}
        self._group: tuple[range, dict[str, Ragged]] = range(0), {}
        for number in range(len(self._files)):
            if not self._path(number).is_file():
                raise TokenmillError(f"{self._path(number)} is missing. Copy the whole pack.")
            # Without checksums, only the footers show that `pack.json` numbers the rows rightly.
            if not self.pack.checksums:
                self._read_footer(number)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_group": (range(0), {})}

    @property
    def sha256(self) -> str:
        """The hash of the rows and the tokenizer, whichever Parquet writer wrote the files."""
        hashes = [self.description.tokenizer_sha256, *(f.content_sha256 for f in self._files)]
        return hashlib.sha256(" ".join(hashes).encode()).hexdigest()

    def read(self, start: int, stop: int) -> dict[str, Ragged]:
        """Return rows `start` to `stop`, with those of the chosen columns that the pack has."""
        parts = []
        while start < stop:
            if start not in self._group[0]:
                self._load(start)
            rows, columns = self._group
            end = min(stop, rows.stop)
            first, last = start - rows.start, end - rows.start
            parts.append({name: column.slice(first, last) for name, column in columns.items()})
            start = end
        return {name: Ragged.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _path(self, number: int) -> Path:
        return self.folder / self.name / self._files[number].name

    def _load(self, row: int) -> None:
        """Read and check the row group that holds this row."""
        number = bisect_right(self._starts, row) - 1
        path, footer, groups = self._path(number), self._read_footer(number), self._groups(number)
        starts = list(accumulate(groups.rows, initial=self._starts[number]))
        index = bisect_right(starts, row) - 1
        with _reading(path), pq.ParquetFile(path, metadata=footer) as file:
            # Else a damaged name could hide the masks, and all of a conversation be learned.
            if set(file.schema_arrow.names) != groups.crc32.keys():
                raise _damaged(path, CHECKSUMS)
            columns = _read_group(file, index, [n for n in self._columns if n in groups.crc32])
            if any(crc32(column) != groups.crc32[name][index] for name, column in columns.items()):
                raise _damaged(path, CHECKSUMS)
        ids = columns.get("input_ids")
        if ids is not None and (ids.lengths != self.description.sequence_length).any():
            raise _damaged(path, DESCRIPTION)
        self._group = range(starts[index], starts[index + 1]), columns

    def _groups(self, number: int) -> RowGroups:
        file = self._files[number]
        if not self.pack.checksums:
            # A pack of release 1 has only a hash of each whole file.
            if number not in self._scanned:
                self._scanned[number] = self.pack.scan(self.name, file)
            return self._scanned[number]
        groups = self.pack.checksums.row_groups.get(f"{self.name}/{file.name}")
        if groups is None or sum(groups.rows) != file.rows:
            raise _damaged(self.folder / DESCRIPTION, CHECKSUMS)
        return groups

    def _read_footer(self, number: int) -> pq.FileMetaData:
        with _reading(self._path(number)):
            footer = pq.read_metadata(self._path(number))
        if footer.num_rows != self._files[number].rows:
            raise TokenmillError(
                f"{self._path(number)} has {footer.num_rows:,} rows, but pack.json says "
                f"{self._files[number].rows:,}. {_FIX}"
            )
        return footer


def _read_group(file: pq.ParquetFile, index: int, names: list[str]) -> dict[str, Ragged]:
    table = file.read_row_group(index, names, use_threads=False).combine_chunks()
    return {name: Ragged.from_arrow(table[name].chunk(0)) for name in names}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Name the file in the errors that damage to it causes, which are of many kinds."""
    try:
        yield
    except TokenmillError:
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        reason = " ".join(str(error).split())
        raise TokenmillError(f"{path} cannot be read ({reason}). {_FIX}") from error


def _damaged(path: Path, witness: str) -> TokenmillError:
    return TokenmillError(f"{path} does not match {witness}. {_FIX}")


def _decode(path: Path, data: bytes, kind: type[Record]) -> Record:
    try:
        return msgspec.json.decode(data, type=kind)
    except ValueError as error:
        message = f"{path} is damaged or from a newer Tokenmill ({error}). Copy it again."
        raise TokenmillError(message) from error


def pack_problems(pack: PackFolder) -> Iterator[str]:
    """Yield a line for each file that is changed, missing or extra."""
    names = (*SMALL_FILES, TEMPLATE) if pack.description.stop_ids else SMALL_FILES
    yield from filter(None, (_small_file_problem(pack, name) for name in names))
    files = [(split, file) for split, some in pack.description.splits.items() for file in some]
    with ThreadPoolExecutor() as pool:
        yield from filter(None, pool.map(lambda pair: _parquet_problem(pack, *pair), files))
    listed = {pack.path / split / file.name for split, file in files}
    for split in ("train", "validation"):
        for path in sorted(set((pack.path / split).glob("*.parquet")) - listed):
            yield f"extra: {split}/{path.name}"


def _small_file_problem(pack: PackFolder, name: str) -> str | None:
    if not (pack.path / name).is_file():
        return f"missing: {name}"
    try:
        digest = hashlib.sha256(pack.read(name)).hexdigest()
    except TokenmillError:
        return f"changed: {name}"
    if name == "tokenizer/tokenizer.json" and digest != pack.description.tokenizer_sha256:
        return f"changed: {name}"
    return None


def _parquet_problem(pack: PackFolder, split: str, file: PackFile) -> str | None:
    name = f"{split}/{file.name}"
    if not (pack.path / name).is_file():
        return f"missing: {name}"
    try:
        groups = pack.scan(split, file)
    except TokenmillError:
        return f"changed: {name}"
    if pack.checksums and pack.checksums.row_groups.get(name) != groups:
        return f"changed: {CHECKSUMS}, in its entry for {name}"
    return None
