"""Conversations to ids and assistant masks, as the tokenizer's chat template would give them."""

import itertools
import re
from collections.abc import Collection

import numpy as np

from tokenmill.config.model import Wrapper
from tokenmill.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer.definition import check_chat
from tokenmill.tokenizer.encoder import Encoder
from tokenmill.tokenizer.template import ASSISTANT

# What a run of bytes is: something to learn, a message's own text, both or neither.
_LEARNED, _CONTENT = 1, 2
# A conversation ends a piece of text as a control id does, but adds no id.
_END = -1


def split_at(text: str, specials: Collection[str]) -> list[str]:
    """Text at the even places, and at the odd ones the special tokens between it."""
    longest_first = sorted(specials, key=len, reverse=True)
    return re.split(f"({'|'.join(map(re.escape, longest_first))})", text) if specials else [text]


class ChatEncoder:
    def __init__(self, encoder: Encoder, chat: dict[str, Wrapper]) -> None:
        check_chat(encoder.definition.added, chat)
        self._encoder = encoder
        self._wrappers = {
            role: (self._parts(wrapper.before), self._parts(wrapper.after))
            for role, wrapper in chat.items()
        }

    def encode(self, texts: Ragged, turns: Array, roles: list[str]) -> tuple[Ragged, Ragged, Array]:
        """Ids, masks and the number of tokens that hold message text, for each conversation."""
        script = self._script(texts, turns, roles)
        runs = Ragged.from_bytes(script.runs)
        pieces = Ragged(runs.values, runs.offsets[[0, *script.ends]])
        ids = self._encoder.encode(pieces)
        spans, kinds = self._encoder.spans(pieces, ids), np.array(script.kinds, np.uint8)
        learned, content = (_touches(spans, runs, kinds & bit > 0) for bit in (_LEARNED, _CONTENT))

        controls = np.array(script.controls, np.int64).reshape(-1, 2)
        real = controls[:, 0] != _END
        places, last = ids.offsets[1:][real], np.append(0, np.flatnonzero(~real) + 1)
        offsets = (ids.offsets + offsets_of(real))[last]
        return (
            Ragged(np.insert(ids.values, places, controls[real, 0]), offsets),
            Ragged(np.insert(learned.view(np.uint8), places, controls[real, 1]), offsets),
            np.diff(offsets_of(content)[ids.offsets[last]]),
        )

    def _parts(self, text: str) -> list[bytes | int]:
        specials = self._encoder.definition.specials
        parts = split_at(text, specials)
        return [specials[p] if index % 2 else p.encode() for index, p in enumerate(parts) if p]

    def _script(self, texts: Ragged, turns: Array, roles: list[str]) -> "_Script":
        script, messages = _Script(), list(map(bytes, texts.views()))
        for start, stop in itertools.pairwise(turns.tolist()):
            for role, message in zip(roles[start:stop], messages[start:stop], strict=True):
                before, after = self._wrappers[role]
                kind = _LEARNED if role == ASSISTANT else 0
                script.add(before, 0)
                script.add([message], kind | _CONTENT)
                script.add(after, kind)
            script.add([_END], 0)
        return script


class _Script:
    """Runs of text. Piece `i` is the runs up to `ends[i]`, and `controls[i]` follows it."""

    def __init__(self) -> None:
        self.runs: list[bytes] = []
        self.kinds: list[int] = []
        self.ends: list[int] = []
        self.controls: list[tuple[int, int]] = []

    def add(self, parts: list[bytes | int], kind: int) -> None:
        for part in parts:
            if isinstance(part, int):
                self.ends.append(len(self.runs))
                self.controls.append((part, kind))
            elif part:
                self.runs.append(part)
                self.kinds.append(kind)


def _touches(spans: Array, runs: Ragged, chosen: Array) -> Array:
    """Whether each span holds a byte of a chosen run."""
    starts = np.append(runs.offsets[:-1][chosen], len(runs.values))
    following = np.searchsorted(runs.offsets[1:][chosen], spans[:, 0], "right")
    touched: Array = starts[following] < spans[:, 1]
    return touched
