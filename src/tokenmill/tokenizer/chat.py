"""Conversations to ids and assistant masks, as the tokenizer's chat template would give them."""

import itertools
import re
from collections.abc import Collection

import numpy as np

from tokenmill.config.model import Wrapper
from tokenmill.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer.allowed import steps
from tokenmill.tokenizer.definition import Definition, check_chat
from tokenmill.tokenizer.encoder import Encoder
from tokenmill.tokenizer.template import ASSISTANT

# What a run of bytes is: something to learn, a message's own text, both or neither.
_LEARNED, _CONTENT = 1, 2
# A conversation ends a piece of text as a control id does, but adds no id.
_END = -1
# Unicode's. Python's own has four more control characters.
_WHITESPACE = "".join(filter(str.isspace, map(chr, [*range(0x1C), *range(0x20, 0x3001)])))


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
        added = encoder.definition.json["added_tokens"]
        self._strips = [{t["id"] for t in added if t[side]} for side in ("lstrip", "rstrip")]
        unmarked = _without_first_mark(encoder.definition)
        self._marks_first = unmarked is not None
        if unmarked is not None:
            self._encoder = Encoder(unmarked, encoder.engine)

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
        script, messages = _Script(*self._strips), list(map(bytes, texts.views()))
        for start, stop in itertools.pairwise(turns.tolist()):
            first_run, first_piece = len(script.runs), len(script.ends)
            for role, message in zip(roles[start:stop], messages[start:stop], strict=True):
                before, after = self._wrappers[role]
                kind = _LEARNED if role == ASSISTANT else 0
                script.add(before, 0)
                script.add([message], kind | _CONTENT)
                script.add(after, kind)
            script.add([_END], 0)
            if self._marks_first and script.ends[first_piece] > first_run:
                script.mark(first_run)
        return script


class _Script:
    """Runs of text. Piece `i` is the runs up to `ends[i]`, and `controls[i]` follows it."""

    def __init__(self, strip_before: set[int], strip_after: set[int]) -> None:
        """Those control ids swallow the whitespace on that side."""
        self._strip_before, self._strip_after = strip_before, strip_after
        self._stripping = False
        self.runs: list[bytes] = []
        self.kinds: list[int] = []
        self.ends: list[int] = []
        self.controls: list[tuple[int, int]] = []

    def add(self, parts: list[bytes | int], kind: int) -> None:
        for part in parts:
            if isinstance(part, int):
                if part in self._strip_before:
                    self._strip_end()
                self.ends.append(len(self.runs))
                self.controls.append((part, kind))
                self._stripping = part in self._strip_after
            elif run := part.decode().lstrip(_WHITESPACE).encode() if self._stripping else part:
                self.runs.append(run)
                self.kinds.append(kind)
                self._stripping = False

    def mark(self, index: int) -> None:
        """Start this run with a space, as Metaspace would."""
        if not self.runs[index].startswith((b" ", "\u2581".encode())):
            self.runs[index] = b" " + self.runs[index]

    def _strip_end(self) -> None:
        while len(self.runs) > (self.ends[-1] if self.ends else 0):
            self.runs[-1] = self.runs[-1].decode().rstrip(_WHITESPACE).encode()
            if self.runs[-1]:
                return
            del self.runs[-1], self.kinds[-1]


def _without_first_mark(definition: Definition) -> Definition | None:
    """Llama 2 and Mistral add a space to a whole text, but not to the pieces after a control id."""
    splits = steps(definition.json["pre_tokenizer"])
    never = [
        step | {"prepend_scheme": "never"} if step.get("prepend_scheme") == "first" else step
        for step in splits
    ]
    unmarked = {"pre_tokenizer": {"type": "Sequence", "pretokenizers": never}}
    return None if never == splits else Definition(definition.json | unmarked)


def _touches(spans: Array, runs: Ragged, chosen: Array) -> Array:
    """Whether each span holds a byte of a chosen run. Both come in the order of the text."""
    first = np.searchsorted(spans[:, 1], runs.offsets[:-1][chosen], "right")
    last = np.searchsorted(spans[:, 0], runs.offsets[1:][chosen])
    # Two runs may share a token, so a stretch starts no sooner than the one before it has ended.
    edges = np.maximum.accumulate(np.column_stack([first, last]).ravel())
    stretches = np.diff(edges, prepend=0, append=len(spans))
    return np.repeat(np.arange(len(stretches)) % 2 == 1, stretches)
