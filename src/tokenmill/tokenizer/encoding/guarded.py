"""A fast backend with its guards: NFC, the reference for doubtful rows, and the audit."""

import unicodedata
from typing import NamedTuple, Protocol

import numpy as np

from tokenmill.errors import TokenmillError
from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer.arrays import replace_rows
from tokenmill.tokenizer.encoding.cuts import Cutter, rejoin, with_cuts
from tokenmill.tokenizer.encoding.gigatoken_backend import GigatokenBackend
from tokenmill.tokenizer.encoding.loss import CountingReference
from tokenmill.tokenizer.encoding.reference import Reference
from tokenmill.tokenizer.encoding.route import Route

# The audit checks one byte in `ONE_IN`, and `LEAST` bytes of each shard, in windows of this size.
WINDOW = 512
LEAST = 32 * WINDOW
ONE_IN = 1000
# A window that no cut keeps this short is checked whole only while the audit has bytes to spare,
# and never beyond the second size: the reference needs hundreds of bytes for each of its bytes.
_LONG, _LONGEST = 4 * WINDOW, 1 << 17
# NFC changes nothing below U+0300, whose first byte this is.
_FIRST_MARK = 0xCC


class FastBackend(Protocol):
    """Gigatoken or our kernels."""

    def encode(self, texts: Ragged) -> tuple[Ragged, int]:
        """Return each row's ids, and the number of bytes that were lost."""


class EncodedGroup(NamedTuple):
    """The ids of a group of rows, and two counts of its bytes."""

    ids: Ragged
    lost: int
    by_reference: int


class GuardedEncoder:
    """Gives the reference's ids through a fast backend. Each thread needs its own."""

    def __init__(
        self, route: Route, backend: FastBackend, reference: CountingReference, cutter: Cutter
    ) -> None:
        self._route, self._backend, self._reference = route, backend, reference
        # Whatever gigatoken takes has a token for every byte.
        self._counts_loss = route.backend == "kernels" and reference.counts_loss
        self.audit = Audit(reference.library, cutter)

    def encode(self, texts: Ragged) -> EncodedGroup:
        """Encode the rows, and hand windows of them to the audit."""
        # Each window is cut out as a row, so the ids that are checked are the ids that we return.
        pieces, windows = self.audit.cut_windows(texts)
        group = self._encode(pieces)
        whole, excerpts = self.audit.choose(pieces, windows)
        if len(whole):
            self.audit.add(pieces.take(whole), group.ids.take(whole))
        if excerpts.rows:
            self.audit.add(excerpts, self._encode(excerpts).ids)
        return group._replace(ids=rejoin(group.ids, pieces, texts))

    def encode_one(self, text: bytes) -> tuple[Array, int]:
        """Return the ids of a text that the audit skips, and how many bytes the reference took."""
        if isinstance(self._backend, GigatokenBackend) and self._route.needs_no_guard(text):
            return self._backend.encode_one(text), 0
        group = self._encode(Ragged(np.frombuffer(text, np.uint8), np.array([0, len(text)])))
        return group.ids.values, group.by_reference

    def _encode(self, texts: Ragged) -> EncodedGroup:
        normal, changed = self._normalize(texts) if self._route.nfc else (texts, [])
        rows = self._route.reference_rows(texts, normal, changed, counts_loss=self._counts_loss)
        if rows:
            normal = replace_rows(normal, rows, Ragged.from_bytes([b""] * len(rows)))
        ids, lost = self._backend.encode(normal)
        by_reference = 0
        if rows:
            doubtful = texts.take(np.array(rows))
            their_ids, their_lost = self._reference.encode(doubtful)
            ids, lost = replace_rows(ids, rows, their_ids), lost + int(their_lost.sum())
            by_reference = len(doubtful.values)
        ids = Ragged(ids.values.astype(self._reference.library.dtype, copy=False), ids.offsets)
        return EncodedGroup(ids, lost if self._counts_loss else 0, by_reference)

    def _normalize(self, texts: Ragged) -> tuple[Ragged, list[int]]:
        """Return the texts in NFC, and the rows that were not.

        Python's Unicode is newer than the reference's, so it only says what needs no change.
        """
        filled = np.flatnonzero(texts.lengths)
        highest = np.maximum.reduceat(texts.values, texts.offsets[filled])
        changed = {}
        for row in filled[highest >= _FIRST_MARK].tolist():
            text = str(texts.row(row).data, "utf-8")
            if not unicodedata.is_normalized("NFC", text):
                changed[row] = "\n".join(map(self._normalize_line, text.split("\n")))
        if changed:
            texts = replace_rows(texts, list(changed), Ragged.from_texts(list(changed.values())))
        return texts, list(changed)

    def _normalize_line(self, line: str) -> str:
        is_normal = unicodedata.is_normalized("NFC", line)
        return line if is_normal else self._reference.library.normalize(line)


class Audit:
    """Checks a fast backend's ids against the reference, on windows spread through the text."""

    def __init__(self, reference: Reference, cutter: Cutter) -> None:
        self._reference, self._cutter = reference, cutter
        self._pending: list[tuple[Ragged, Ragged]] = []
        self.restart()

    def restart(self) -> None:
        """Place the next windows as at the start of a shard."""
        self._seen = 0
        self._due = 0  # where the next window starts, counted over all the text
        self._spent = 0  # bytes checked in long windows

    def skips(self, size: int) -> bool:
        """Say whether no window falls in the next `size` bytes, which then count as seen."""
        if self._due - self._seen < size:
            return False
        self._seen += size
        return True

    def cut_windows(self, texts: Ragged) -> tuple[Ragged, list[int]]:
        """Cut the rows at the edges of the windows. Return the pieces, and those in a window."""
        windows = self._windows(texts)
        pieces = with_cuts(texts, [edge for window in windows for edge in window])
        edges = np.searchsorted(pieces.offsets, windows).tolist()
        return pieces, sorted({row for edge in edges for row in range(*edge)})

    def choose(self, pieces: Ragged, windows: list[int]) -> tuple[Array, Ragged]:
        """Return the windows to check whole, and the beginnings of those that are too long."""
        whole, excerpts = [], []
        for row in windows:
            length, spare = len(pieces.row(row)), LEAST + self._seen // ONE_IN - self._spent
            if length <= _LONG or length <= min(spare, _LONGEST):
                size = length
                whole.append(row)
            else:
                size = min(max(spare + 3, length // ONE_IN, WINDOW), _LONGEST)
                excerpts.append(pieces.row(row)[:size].tobytes().decode(errors="ignore"))
            self._spent += size if length > _LONG else 0
        return np.array(whole), Ragged.from_texts(excerpts)

    def add(self, texts: Ragged, ids: Ragged) -> None:
        """Keep texts and their ids for `check`, and call it once enough are waiting."""
        # We copy them, because a view would keep the whole batch alive.
        texts, ids = (Ragged(part.values.copy(), part.offsets) for part in (texts, ids))
        self._pending.append((texts, ids))
        if sum(len(waiting.values) for waiting, _ in self._pending) >= LEAST:
            self.check()

    def check(self) -> None:
        """Compare the windows so far with the reference, and raise if they differ."""
        pending, self._pending = self._pending, []
        for texts, ids in pending:
            expected = self._reference.encode(texts)
            if not all(map(np.array_equal, ids, expected)):
                raise _mismatch(texts, ids, expected)

    def _windows(self, texts: Ragged) -> list[tuple[int, int]]:
        """Place the windows. They start close together, so a short text too has `LEAST` bytes."""
        size, windows = len(texts.values), []
        stride = min(max((self._seen + size) * WINDOW // LEAST, WINDOW), WINDOW * ONE_IN)
        while (at := self._due - self._seen) < size:
            start = self._cut_near(texts, at)
            reach = min(max(start, at) + WINDOW, size)
            stop = int(texts.offsets[np.searchsorted(texts.offsets, reach)])
            windows.append((start, self._cutter.next(texts.values, reach, stop)))
            self._due = self._seen + max(at + stride, windows[-1][1])
        self._seen += size
        return windows

    def _cut_near(self, texts: Ragged, at: int) -> int:
        """Return a cut shortly before `at`, or else the start of its row."""
        first = int(texts.offsets[np.searchsorted(texts.offsets, at, "right") - 1])
        if at - first <= WINDOW:
            return first
        cut = self._cutter.next(texts.values, at - WINDOW // 4, at)
        if cut == at:
            cut = self._cutter.next(texts.values, max(first, at - 8 * WINDOW), at)
        return first if cut == at else cut


def _mismatch(texts: Ragged, ids: Ragged, expected: Ragged) -> TokenmillError:
    row = next(i for i in range(ids.rows) if not np.array_equal(ids.row(i), expected.row(i)))
    return TokenmillError(
        f"The fast encoder and the reference disagree on the text that begins "
        f"{texts.texts()[row][:80]!a}.\nSet `engine: reference`, and please report this."
    )
