"""Encoding through the `tokenizers` library, whose ids are right by definition."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from tokenmill.settings.pattern import backtracking_refused
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer.components import Json, risky_regexes
from tokenmill.tokenizer.definition import Definition


def build(json: Json) -> Any:
    """Load a `tokenizer.json` into the library."""
    import tokenizers

    return tokenizers.Tokenizer.from_str(msgspec.json.encode(json).decode())


class Reference:
    """Runs the library on a text model. With `controls`, a special token gives its own id."""

    def __init__(
        self, definition: Definition, model: Json, dtype: np.dtype[Any], *, controls: bool = False
    ) -> None:
        self._definition, self._model, self.dtype = definition, model, dtype
        self._controls = controls
        self._guard = backtracking_refused if risky_regexes(definition.json) else nullcontext

    @cached_property
    def _tokenizer(self) -> Any:
        # A post-processor would add nothing, but may trim offsets.
        off = {"truncation": None, "padding": None, "post_processor": None}
        tokenizer = build(self._definition.json | off | {"model": self._model})
        tokenizer.encode_special_tokens = not self._controls
        return tokenizer

    @cached_property
    def _true_ids(self) -> Array:
        """The file's id for each of the library's, which numbers the added tokens anew."""
        renumbered = {self._tokenizer.token_to_id(t): i for t, i in self._definition.added.items()}
        table = np.arange(max(self._definition.vocab_size, max(renumbered, default=0) + 1))
        table[list(renumbered)] = list(renumbered.values())
        return table.astype(self.dtype)

    def load(self) -> None:
        """Build the library's tokenizer now, so that several threads do not each build one."""
        self._true_ids  # noqa: B018

    def encode_one(self, text: bytes) -> Array:
        """Return the ids of one text."""
        with self._guard():
            [encoding] = self._tokenizer.encode_batch_fast(
                [text.decode()], add_special_tokens=False
            )
        ids: Array = self._true_ids.take(encoding.ids)
        return ids

    def encode(self, texts: Ragged, *, parallel: bool = False) -> Ragged:
        """Return the ids of each row. With `parallel`, the library uses its own threads."""
        encodings = self._encodings(self._tokenizer.encode_batch_fast, texts, parallel)
        return self._gather([encoding.ids for encoding in encodings])

    def encode_with_spans(self, texts: Ragged) -> tuple[Ragged, Array]:
        """Return the ids, and the start and end in `texts.values` of each id's characters."""
        rows = []
        pairs: list[int] = []
        for encoding in self._encodings(self._tokenizer.encode_batch, texts, False):
            rows.append(encoding.ids)
            pairs.extend(itertools.chain.from_iterable(encoding.offsets))
        ids = self._gather(rows)
        starts = character_starts(texts.values)
        first = np.repeat(np.searchsorted(starts, texts.offsets[:-1]), ids.lengths)
        return ids, starts[np.array(pairs, np.int64).reshape(-1, 2) + first[:, None]]

    def scores(self) -> Array:
        """Return a Unigram's scores as the library holds them: its parser may be off by a bit."""
        vocab = msgspec.json.decode(self._tokenizer.model.__getstate__())["vocab"]
        return np.array([score for _, score in vocab], np.float64)

    def normalize(self, text: str) -> str:
        """Apply the tokenizer's normalizer, if it has one."""
        normalizer = self._tokenizer.normalizer
        with self._guard():
            return text if normalizer is None else str(normalizer.normalize_str(text))

    def _encodings(self, encode: Any, texts: Ragged, parallel: bool) -> Iterator[Any]:
        with self._guard():
            if parallel:
                yield from encode(texts.texts(), add_special_tokens=False)
            else:
                # A batch of one stays on this thread.
                yield from (encode([text], add_special_tokens=False)[0] for text in texts.texts())

    def _gather(self, rows: Sequence[list[int]]) -> Ragged:
        offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        ids = np.fromiter(itertools.chain.from_iterable(rows), np.uint32, offsets[-1])
        return Ragged(self._true_ids[ids], offsets)


def character_starts(text: Array) -> Array:
    """Return where each character of UTF-8 bytes starts, and where the last one ends."""
    return np.append(np.flatnonzero(text & 0xC0 != 0x80), len(text))


def text_model(definition: Definition) -> Json:
    """Return the model, with each id that text may not reach renamed so that no text holds it.

    Switching off the matching of special tokens is not enough: where they are in the model's own
    vocabulary too, Unigram, a longest match or a chain of merges can still arrive at one.
    """
    model: Json = definition.json["model"]
    specials = definition.specials
    # The name is random so that no text can hold it. No id depends on it.
    secret = os.urandom(12).hex()
    if model["type"] == "Unigram":
        vocab = [
            [f"{secret}{index}" if piece in specials else piece, score]
            for index, (piece, score) in enumerate(model["vocab"])
        ]
        return model | {"vocab": vocab}
    ids = model["vocab"].copy()
    hidden = {token for token in specials if ids.pop(token, None) is not None}
    for index in set(range(max(model["vocab"].values(), default=-1) + 1)).difference(ids.values()):
        ids[f"{secret}{index}"] = index
    changes: Json = {"vocab": ids}
    if model.get("unk_token") in hidden:
        changes["unk_token"] = f"{secret}{model['vocab'][model['unk_token']]}"
    if model["type"] == "BPE" and hidden:
        changes["merges"] = _merges_without(hidden, model)
    return model | changes


def _merges_without(hidden: set[str], model: Json) -> list[list[str]]:
    prefix = model.get("continuing_subword_prefix") or ""
    makers = {(token[:at], prefix + token[at:]) for token in hidden for at in range(len(token))}
    return [p for p in model["merges"] if hidden.isdisjoint(p) and tuple(p) not in makers]


def unknown_id(model: Json) -> int | None:
    """Return the id of the model's unknown token, if it has one."""
    is_unigram = model["type"] == "Unigram"
    found = model.get("unk_id") if is_unigram else model["vocab"].get(model.get("unk_token"))
    return None if found is None else int(found)
