"""Searching a result's bins for the documents that hold a phrase or an id."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenmill.corpus.removed import DUPLICATE, NEAR_DUPLICATE, REMOVED, SCHEMA
from tokenmill.errors import TokenmillError
from tokenmill.results.manifest import Manifest
from tokenmill.settings import Settings
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer import fim
from tokenmill.tokenizer.arrays import utf8, without
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.decoder import check_range
from tokenmill.tokenizer.encoding.encoder import Encoder

# What an excerpt shows on each side of a match.
_BYTES, _IDS = 60, 15
_MATCH = ["match_register", "match_source", "match_row"]


class Search:
    """Searches the bins of one result by decoding them with the result's tokenizer."""

    def __init__(self, root: Path) -> None:
        self._root, self._manifest = root, Manifest.load(root)
        self._settings = msgspec.convert(self._manifest.settings, Settings)
        if self._settings.bins.origin:
            raise TokenmillError(
                f"{root} has no bins. Search the result that its `bins.from` names."
            )
        self._encoder = Encoder(Definition.load(root / "tokenizer"))

    def find(self, wanted: str | int) -> Iterator[dict[str, Any]]:
        """Yield the place, kept columns, excerpt and removed copies of each matching document."""
        if isinstance(wanted, int):
            check_range(np.array([wanted]), self._encoder.definition.vocab_size)
        else:
            pattern = self._pattern(wanted)
        for path in sorted(self._manifest.artefacts):
            if not path.startswith(("bins/", "chat/")):
                continue
            _, split, register, _ = path.split("/")
            for table in _row_groups(self._root / path):
                ids = Ragged.from_arrow(table["input_ids"].chunk(0))
                hits = (
                    self._with_id(ids, wanted)
                    if isinstance(wanted, int)
                    else _matching(self._texts(ids, register), pattern)
                )
                columns = table.column_names[table.column_names.index("source") :]
                for index, excerpt in hits:
                    found = {name: table[name][index].as_py() for name in columns}
                    source, row = found.pop("source"), found.pop("row")
                    place = {"register": register, "split": split, "source": source, "row": row}
                    copies = self._copies(register, source, row)
                    yield place | {"kept": found, "excerpt": excerpt, "copies": copies}

    def _copies(self, *place: object) -> list[dict[str, Any]]:
        """Return the rows that were removed as copies of this register, source and row."""
        table = self._removed
        matches, indices = table.select(_MATCH).columns, range(len(table))
        start, stop = (
            bisect(indices, place, key=lambda at: tuple(column[at].as_py() for column in matches))
            for bisect in (bisect_left, bisect_right)
        )
        return list(table[start:stop].select(["register", "source", "row", "reason"]).to_pylist())

    @cached_property
    def _removed(self) -> pa.Table:
        """The copies in the list of removed rows, in the order of their matches."""
        groups = _row_groups(self._root / REMOVED) if REMOVED in self._manifest.artefacts else ()
        table = pa.concat_tables(list(groups) or [SCHEMA.empty_table()])
        table = table.filter(pc.field("reason").isin([DUPLICATE, NEAR_DUPLICATE]))
        return table.sort_by([(name, "ascending") for name in _MATCH])

    def _pattern(self, phrase: str) -> re.Pattern[bytes]:
        """Match the phrase as typed, and as a lossy tokenizer would give it back."""
        typed = Ragged.from_bytes([utf8(phrase)])
        if not len(typed.values):
            raise TokenmillError("The phrase is empty.")
        returned = self._encoder.decode(self._encoder.encode(typed)).values.tobytes()
        forms = {typed.values.tobytes(), returned if self._encoder.lossless else returned.strip()}
        return re.compile(b"|".join(map(re.escape, sorted(forms - {b""}))))

    def _texts(self, ids: Ragged, register: str) -> Ragged:
        """Decode the rows. Only conversations show control tokens, and FIM is undone."""
        settings, specials = self._settings.registers[register], self._encoder.definition.specials
        if settings.kind == "chat":
            return self._encoder.decode(ids)
        names = self._settings.tokenizer.fim if settings.fim else ()
        ids = without(ids, [index for token, index in specials.items() if token not in names])
        if not names:
            return self._encoder.decode(ids)
        return fim.decode(
            ids, fim.FimTokens.named(names, self._encoder.definition.added), self._encoder.decode
        )

    def _with_id(self, ids: Ragged, wanted: int) -> Iterator[tuple[int, str]]:
        places = np.flatnonzero(ids.values == wanted)
        rows, firsts = np.unique(
            np.searchsorted(ids.offsets, places, "right") - 1, return_index=True
        )
        for row, at in zip(
            rows.tolist(), (places[firsts] - ids.offsets[rows]).tolist(), strict=True
        ):
            near = ids.row(row)[max(at - _IDS, 0) : at + _IDS]
            text = self._encoder.decode(Ragged(near, np.array([0, len(near)])))
            yield row, text.values.tobytes().decode(errors="replace")


def _matching(texts: Ragged, pattern: re.Pattern[bytes]) -> Iterator[tuple[int, str]]:
    for row, text in enumerate(texts.views()):
        if match := pattern.search(text):
            near = text[max(match.start() - _BYTES, 0) : match.end() + _BYTES]
            yield row, str(near, "utf-8", "ignore")


def _row_groups(path: Path) -> Iterator[pa.Table]:
    try:
        with pq.ParquetFile(path) as file:
            for index in range(file.num_row_groups):
                yield file.read_row_group(index).combine_chunks()
    except (OSError, pa.ArrowInvalid):
        raise TokenmillError(f"{path}: missing or damaged. Run again to fix it.") from None
