"""`verify --deep` for packs, against the bins and with none of the writers' code.

Each piece of each row goes into a temporary SQLite table, as its origin and a hash of its tokens.
The bins are then read once, and each document is held against its pieces. SQLite sorts on disk,
so memory does not grow with the pack.
"""

import json
import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
from xxhash import xxh3_64

from tokenmill.results.history import HISTORY, SEEN
from tokenmill.settings import Settings
from tokenmill.settings.packs import chain
from tokenmill.storage.ragged import Array

_PIECE_COLUMNS = ("seq_lengths", "source_ids", "source_rows", "source_offsets")
_PIECES_OF_DOCUMENT = """
    SELECT pack, start, stop, hash, count(*), min(pack_row) FROM pieces
    WHERE split = ? AND register = ? AND source = ? AND row = ? GROUP BY pack, start, stop, hash
"""
# How often a pack's first rows have a document: as often as the commonest of its pieces that count.
_TIMES_IN_ROWS = """
    SELECT count(*) FROM pieces
    WHERE split = 'train' AND register = ? AND source = ? AND row = ? AND pack = ? AND pack_row < ?
    AND counts_as IS NOT NULL GROUP BY counts_as ORDER BY 1 DESC LIMIT 1
"""


class _MismatchError(Exception):
    """The first thing that is wrong with a pack."""


class _Piece(NamedTuple):
    """Tokens `start` to `stop` of a document, which a pack holds so many `times`."""

    start: int
    stop: int
    hash: bytes
    times: int
    pack_row: int  # the first row that has it


@dataclass
class _RegisterTotals:
    """What one split of a pack has of one register."""

    available: int = 0  # the tokens of the documents that the pack could draw
    tokens: int = 0
    left_out: int = 0
    # The rarest document and the commonest one that it drew, as the times and a name. The times
    # include what came before the pack.
    rarest: tuple[float, str] = (math.inf, "")
    commonest: tuple[int, str] = (0, "")


def wrong_pack_rows(root: Path, settings: Settings, bins: Path | None = None) -> Iterator[str]:
    """Give a line for the first row or count of a pack that does not follow from the bins."""
    try:
        # With an empty name, SQLite uses a temporary file that it deletes itself.
        with closing(sqlite3.connect("")) as database:
            _check_packs(root, bins or root, settings, database)
    except _MismatchError as mismatch:
        yield str(mismatch)


def _check_packs(root: Path, bins: Path, settings: Settings, database: sqlite3.Connection) -> None:
    columns = "split, register, source, row, pack, start, stop, hash, pack_row, counts_as"
    database.execute(f"CREATE TABLE pieces ({columns})")
    packs = [
        _PackSplit(root, settings, name, split)
        for name in settings.pack
        for split in (("train", "validation") if settings.has_validation else ("train",))
    ]
    for pack in packs:
        database.executemany("INSERT INTO pieces VALUES (?,?,?,?,?,?,?,?,?,?)", pack.pieces())
    database.execute("CREATE INDEX by_document ON pieces (split, register, source, row)")
    for split, register in sorted({(pack.split, name) for pack in packs for name in pack.found}):
        drawing = [pack for pack in packs if pack.split == split and register in pack.found]
        top = "chat" if settings.registers[register].kind == "chat" else "bins"
        for document in table_rows(sorted((bins / top / split / register).glob("*.parquet"))):
            origin = split, register, document["source"], document["row"]
            pieces = defaultdict(list)
            for name, *piece in database.execute(_PIECES_OF_DOCUMENT, origin):
                pieces[name].append(_Piece(*piece))
            for pack in drawing:
                asked = ((*origin[1:], *rows) for rows in pack.earlier_rows)
                counts = (database.execute(_TIMES_IN_ROWS, each).fetchone() for each in asked)
                earlier = sum(count[0] for count in counts if count)
                pack.check_document(register, document, pieces[pack.name], earlier)
    for pack in packs:
        pack.check_totals()


def table_rows(paths: list[Path]) -> Iterator[dict[str, Any]]:
    """The rows of Parquet files, read a row group at a time. Lists come as arrays."""
    wanted = {"input_ids", "assistant_masks", "source", "row", "source_id", *_PIECE_COLUMNS}
    for path in paths:
        with pq.ParquetFile(path) as file:
            names = [name for name in file.schema_arrow.names if name in wanted]
            for index in range(file.num_row_groups):
                columns = file.read_row_group(index, names).columns
                for values in zip(*(column.to_numpy() for column in columns), strict=True):
                    row = dict(zip(names, values, strict=True))
                    yield row | {"row": int(row["row"])} if "row" in row else row


def _hash(ids: Array, masks: Array | None) -> bytes:
    hashed = xxh3_64(ids.astype(np.int64).tobytes())
    if masks is not None:
        hashed.update(masks.astype(np.int64).tobytes())
    return hashed.digest()


class _PackSplit:
    """One split of one pack: what its settings and stats claim, and what has been found."""

    def __init__(self, root: Path, settings: Settings, name: str, split: str) -> None:
        self.name, self.split, self._pack = name, split, settings.pack[name]
        self._folder = root / "packed" / name
        self._description = json.loads((self._folder / "pack.json").read_bytes())
        self._stats = json.loads((root / f"stats/pack/{name}.json").read_bytes())[split]
        # The settings have no `mode` where only the validation split has chat, and so is `fit`.
        mode = self._pack.mode or ("fit" if split == "validation" else "concat")
        self._length, self._fit = self._pack.sequence_length, mode == "fit"
        registers = settings.registers
        texts = [key for key, r in registers.items() if (r.kind, r.use) == ("text", "train")]
        trained = list(self._pack.mix or texts)
        both = trained + [key for key, each in registers.items() if each.use == "validation"]
        self._masks = self._pack.masks and any(registers[key].kind == "chat" for key in both)
        self.found = {key: _RegisterTotals() for key in (trained if split == "train" else both)}
        names = chain(name, settings.pack) if split == "train" else []
        links = {key: after for key in names if (after := settings.pack[key].follows)}
        # The packs before this one, and how many rows of each. What came up to a stored pack's rows
        # is in the `seen.parquet` of the pack after it, and goes into the table under that name.
        self.earlier_rows = [
            (after.pack, math.inf if after.rows is None else after.rows)
            if after.pack in settings.pack
            else (f"{key}/{SEEN}", math.inf)
            for key, after in links.items()
        ]
        # After whole packs of the recipe, a document that one of them dropped counts as drawn.
        whole = all(isinstance(settings.pack[key].after, str) for key in links)
        self._passed_over = [_PackSplit(root, settings, key, split) for key in names[1:2] if whole]
        self._rows = self._tokens = 0

    def _require(self, condition: object, problem: str) -> None:
        if not condition:
            raise _MismatchError(f"packed/{self.name}/{self.split}: {problem}")

    def pieces(self) -> Iterator[tuple[Any, ...]]:
        """Check the shape and padding of each row, and give its pieces as rows of the table."""
        if self.earlier_rows and self.earlier_rows[0][0] == f"{self.name}/{SEEN}":
            known = json.loads((self._folder / HISTORY).read_bytes())["sources"]
            for entry in table_rows([self._folder / SEEN]):
                origin = known[entry["source_id"]]["register"], known[entry["source_id"]]["source"]
                for row in entry["source_rows"].tolist():
                    yield "train", *origin, row, f"{self.name}/{SEEN}", 0, 0, b"", 0, 0
        sources = json.loads((self._folder / "sources.json").read_bytes())
        files = self._description["splits"].get(self.split, ())
        # In `concat`, a piece that does not start its document goes on from the piece before it.
        whole_stream = not self._fit and not self._stats.get("unlabelled_rows")
        before, padded = (-1, -1, 0), False
        for number, row in enumerate(
            table_rows([self._folder / self.split / f["name"] for f in files])
        ):
            self._require(self._fit or not padded, f"row {number - 1} is padded, and not the last")
            ids, masks, at = row["input_ids"], row.get("assistant_masks"), 0
            padded = self._check_row(number, row) < self._length
            columns = (row[name].tolist() for name in _PIECE_COLUMNS)
            for length, source, source_row, start in zip(*columns, strict=True):
                self._require(0 <= source < len(sources), f"row {number} names no source")
                if start and whole_stream:
                    follows = not at and before == (source, source_row, start)
                    self._require(follows, f"row {number} does not go on from the row before it")
                part = slice(at, at + length)
                hashed = _hash(ids[part], None if masks is None else masks[part])
                origin = sources[source]["register"], sources[source]["source"]
                goes_on = before[:2] == (source, source_row) and before[2] <= start
                counts_as = start if self._fit else None if goes_on else 0
                piece = start, start + length, hashed, number, counts_as
                yield self.split, *origin, source_row, self.name, *piece
                before, at = (source, source_row, start + length), at + length
            self._rows, self._tokens = number + 1, self._tokens + at

    def _check_row(self, number: int, row: dict[str, Any]) -> int:
        """Return how many of the row's ids are not padding."""
        ids, masks, lengths = row["input_ids"], row.get("assistant_masks"), row["seq_lengths"]
        used = int(lengths.sum())
        self._require((masks is not None) == self._masks, "its masks do not follow from `masks`")
        self._require(
            len(ids) == self._length == len(ids if masks is None else masks)
            and all(len(row[name]) == len(lengths) for name in _PIECE_COLUMNS)
            and 0 < used <= self._length
            and lengths.min() > 0,
            f"row {number} has wrong lengths",
        )
        padding = (ids[used:] == self._description["pad_id"]).all()
        learned = masks is not None and masks[used:].any()
        self._require(padding and not learned, f"row {number} has wrong padding")
        return used

    def check_document(
        self, register: str, document: dict[str, Any], own: list[_Piece], earlier: int
    ) -> None:
        """Hold a row of the bins against its `own` pieces. The model had it `earlier` times."""
        ids, masks = document["input_ids"], document.get("assistant_masks")
        found = self.found[register]
        name = f"row {document['row']} of {document['source']} in {register}"
        if self._fit and masks is not None and len(ids) > self._length:
            self._require(not own, f"{name} is longer than a row, and was not left out")
            found.left_out += 1
            return
        may_lack = self._may_drop(len(ids), masks)
        if masks is None or not self._masks:
            masks = np.ones(len(ids), np.uint8)
        for start, stop, hashed, times, pack_row in own:
            expected = _hash(ids[start:stop], masks[start:stop] if self._masks else None)
            self._require(
                0 <= start < stop <= len(ids) and hashed == expected,
                f"row {pack_row} does not have {name} as it is in the bins",
            )
            uncut = not start % self._length and stop == min(start + self._length, len(ids))
            self._require(uncut or not self._fit, f"row {pack_row} cuts {name} where it need not")
            found.tokens += times * (stop - start)
        found.available += len(ids)
        times = self._times_drawn(name, own, masks)
        if not may_lack:
            found.rarest = min(found.rarest, (earlier + times, name))
        if times:
            found.commonest = max(found.commonest, (earlier + times, name))

    def _may_drop(self, length: int, masks: Array | None) -> bool:
        """Whether a document can have had its turn, here or before, and be in no row."""
        too_long = self._fit and masks is not None and length > self._length
        labels = masks if masks is not None and self._masks else np.ones(length, np.uint8)
        before = any(pack._may_drop(length, masks) for pack in self._passed_over)
        return too_long or before or self._may_vanish(labels)

    def _times_drawn(self, name: str, pieces: list[_Piece], masks: Array) -> int:
        """How often the pack has a document. It must have each token that often, or no label."""
        changes = Counter({0: 0, len(masks): 0})
        for piece in pieces:
            changes.update({piece.start: piece.times, piece.stop: -piece.times})
        copies, runs = 0, []
        for start, stop in pairwise(sorted(changes)):
            copies += changes[start]
            runs.append((copies, masks[start:stop]))
        times = max((copies for copies, _ in runs), default=0)
        whole = all(copies == times or self._may_vanish(part) for copies, part in runs)
        self._require(whole, f"a part of {name} is lost or doubled")
        return times

    def _may_vanish(self, masks: Array) -> bool:
        """Whether these tokens can have been in rows with no label, as the first of a piece."""
        pieces = 1 + math.ceil((len(masks) - 1) / self._length)
        return bool(self._stats.get("unlabelled_rows")) and int(masks.sum()) <= pieces

    def check_totals(self) -> None:
        """Check, once the bins are read, that nothing is doubled or lost."""
        tokens = sum(found.tokens for found in self.found.values())
        self._require(tokens == self._tokens, "it has pieces of documents that the bins do not")
        drawn = {name: self._check_register(name, found) for name, found in self.found.items()}
        counts = {"rows": self._rows, "tokens": tokens}
        counts["padding"] = self._rows * self._length - tokens
        for key, count in counts.items():
            self._require(count == self._stats[key], f"its stats do not give {count:,} `{key}`")
        unlabelled, room = sum(drawn.values()) - tokens, self._stats.get("unlabelled_rows", 0)
        self._require(unlabelled <= room * self._length, "its stats have wrong `unlabelled_rows`")
        if self.split == "train" and self._pack.tokens:
            self._require(sum(drawn.values()) >= self._pack.tokens, "it has too few `tokens`")

    def _check_register(self, name: str, found: _RegisterTotals) -> int:
        """Return the tokens that were drawn from a register."""
        stated = self._stats["registers"].get(name, {})
        drawn = found.tokens + stated.get("unlabelled_tokens", 0)
        pack = self._pack
        once = self.split != "train" or not (pack.tokens or pack.after or len(pack.mix) > 1)
        (fewest, rarest), (most, commonest) = found.rarest, found.commonest
        self._require(fewest or not once, f"{rarest} is lost")
        repeats = self.split == "train" and pack.tokens
        self._require(most <= 1 or repeats, f"{commonest} is doubled, or was in an earlier pack")
        self._require(most <= fewest + 1, f"{commonest} comes again before {rarest} has its turn")
        self._require(not once or drawn == found.available, f"tokens of {name} are lost")
        for key in ("tokens", "left_out"):
            count = getattr(found, key)
            self._require(
                count == stated.get(key, 0), f"its stats do not give {count:,} `{key}` for {name}"
            )
        return int(drawn)
