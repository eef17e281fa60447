"""Laying conversations out with roles: each message between its `before` and `after`."""

import re
from itertools import chain

import numpy as np

from tokenmill.chat.quoting import any_of, control_tokens
from tokenmill.chat.saved import role_opening
from tokenmill.chat.transcript import END, END_ID, Transcript
from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.settings.chat import Roles, Wrapper, is_learned
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer.definition import Definition

# What a part is: something to learn, a message's own text, both or neither.
_LEARNED, _CONTENT = 1, 2
_TEXT_ID = -2
_PART = np.dtype([("run", object), ("id", np.int64), ("kind", np.uint8)])


class RoleFormatter:
    """A conversation is a series of parts, each a run of text or a control token."""

    def __init__(
        self, roles: Roles, definition: Definition, bos: str | None, marker: str | None
    ) -> None:
        written = "\n".join(wrapper.before + "\n" + wrapper.after for wrapper in roles.values())
        self.controls = control_tokens(definition, written)
        self._numbers = {role: index for index, role in enumerate(roles)}
        # Rows of parts: each role's turn, what precedes each role as the first, and the end.
        turns = [self._turn(role, wrapper) for role, wrapper in roles.items()]
        starts = [self._parts(role_opening(wrapper, bos, marker), 0) for wrapper in roles.values()]
        rows = [*turns, *starts, [(END, END_ID, 0)]]
        self._rows = Ragged(np.array(list(chain(*rows)), _PART), offsets_of(list(map(len, rows))))

    def transcript(self, batch: DocumentBatch) -> tuple[Transcript, dict[int, BadRow]]:
        """The batch's conversations as one text. Roles refuse none: the reader has done that."""
        assert batch.turns is not None
        turns, count = batch.turns, len(self._numbers)
        rows = np.fromiter(map(self._numbers.__getitem__, batch.roles), np.int64, len(batch.roles))
        muted = [
            at + i
            for at, talk in zip(turns.tolist(), batch.conversations, strict=False)
            for i in talk.muted
        ]
        allowed = np.full(len(rows), _LEARNED | _CONTENT, np.uint8)
        allowed[muted] = _CONTENT
        places = np.column_stack([turns[:-1], turns[1:]]).ravel()
        around = np.column_stack([rows[turns[:-1]] + count, np.full(len(turns) - 1, 2 * count)])
        rows, allowed = np.insert(rows, places, around.ravel()), np.insert(allowed, places, 0)

        lengths = self._rows.lengths[rows]
        shifts = np.repeat(self._rows.offsets[rows] - offsets_of(lengths)[:-1], lengths)
        parts: Array = self._rows.values[shifts + np.arange(len(shifts))]
        kinds = parts["kind"] & np.repeat(allowed, lengths)
        parts["run"][kinds & _CONTENT > 0] = list(map(bytes, batch.texts.views()))
        runs = parts["run"].tolist()
        edges = offsets_of(np.fromiter(map(len, runs), np.int64, len(runs)))
        ranges, is_control = np.column_stack([edges[:-1], edges[1:]]), parts["id"] != _TEXT_ID
        learned, content = (ranges[kinds & bit > 0] for bit in (_LEARNED, _CONTENT))
        ids = parts["id"][is_control]
        return Transcript(b"".join(runs), ranges[is_control], ids, learned, content), {}

    def _turn(self, role: str, wrapper: Wrapper) -> list[tuple[bytes, int, int]]:
        kind = _LEARNED if is_learned(role, wrapper) else 0
        message = (b"", _TEXT_ID, kind | _CONTENT)
        return [*self._parts(wrapper.before, 0), message, *self._parts(wrapper.after, kind)]

    def _parts(self, text: str, kind: int) -> list[tuple[bytes, int, int]]:
        return [
            (part.encode(), self.controls[part] if index % 2 else _TEXT_ID, kind)
            for index, part in enumerate(re.split(f"({any_of(self.controls)})", text))
            if part
        ]
