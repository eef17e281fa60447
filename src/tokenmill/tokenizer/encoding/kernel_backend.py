"""The backend that runs on our Numba kernels. Only a tokenizer that needs it imports this.

It finds the added tokens, cuts the text between them into words, looks each word up in a cache,
and encodes the new words with the tokenizer's model.
"""

from typing import NamedTuple

import numpy as np

from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer.components import Json
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.kernel_models import Bpe, Model, Unigram, WordPiece
from tokenmill.tokenizer.encoding.kernel_splitters import (
    MarkSplitter,
    RegexSplitter,
    WhitespaceSplitter,
)
from tokenmill.tokenizer.encoding.loss import CountingReference
from tokenmill.tokenizer.encoding.shapes import ByRegex, BySpaceMarks, Shape
from tokenmill.tokenizer.kernels.matching import build_trie, find_tokens
from tokenmill.tokenizer.kernels.rows import cut_between, gather
from tokenmill.tokenizer.kernels.split import padded
from tokenmill.tokenizer.kernels.word_table import WordCache


class Tables:
    """A tokenizer in the form that the kernels read. All threads share one."""

    def __init__(
        self, definition: Definition, model: Json, shape: Shape, reference: CountingReference
    ) -> None:
        self._normalizer, self._shape = definition.json["normalizer"], shape
        self._reference = reference
        # The reference loads first, because it says what is wrong with a damaged file.
        reference.library.load()
        self.model: Model
        if model["type"] == "Unigram":
            self.model = Unigram(model, shape, reference.library.scores())
        else:
            self.model = (Bpe if model["type"] == "BPE" else WordPiece)(model, shape)
        # The reference looks for the tokens that are not `normalized`, and then for the others.
        tokens = definition.json["added_tokens"]
        rounds = ([t for t in tokens if t["normalized"] == flag] for flag in (False, True))
        self.added = [AddedTokens(some) for some in rounds if not all(t["special"] for t in some)]

    def splitter(self) -> RegexSplitter | MarkSplitter | WhitespaceSplitter:
        """Return a new splitter, for one thread."""
        if isinstance(self._shape, ByRegex):
            return RegexSplitter(self._shape, self.model)
        if isinstance(self._shape, BySpaceMarks):
            return MarkSplitter(self._shape, self.model)
        return WhitespaceSplitter(self._shape, self.model, self._normalizer, self._reference)


class KernelBackend:
    """Encodes on one thread, with a cache of its own."""

    def __init__(self, tables: Tables) -> None:
        self._added, self._splitter = tables.added, tables.splitter()
        self._bpe = tables.model if isinstance(tables.model, Bpe) else None
        self._cache = WordCache(self._splitter.encode_words)

    def encode(self, texts: Ragged) -> tuple[Ragged, int]:
        """Return each row's ids, and the number of bytes that were lost."""
        at_start, rounds = np.ones(texts.rows, bool), []
        for added in self._added:
            if segments := added.split(texts):
                rounds.append(segments)
                texts, was_at_start = segments.texts, at_start
                at_start = np.zeros(texts.rows, bool)
                at_start[segments.rows[:-1]] = was_at_start
        ids, lost = self._encode_segments(texts, at_start)
        for segments in reversed(rounds):
            ids = segments.join(ids)
        return ids, lost

    def _encode_segments(self, texts: Ragged, at_start: Array) -> tuple[Ragged, int]:
        if not len(texts.values):
            return Ragged(np.zeros(0, np.int32), texts.offsets), 0
        text, bounds, rows = self._splitter.split(texts, at_start)
        if self._bpe is None or self._bpe.apart is None:
            ids, lost = self._cache.encode(text, bounds)
        else:
            words = cut_between(text, bounds, self._bpe.apart)
            ids, lost = self._cache.encode(text, words)
            ids = self._bpe.second_round(_regroup(ids, words, bounds))
        return _regroup(ids, bounds, rows), lost


def _regroup(ids: Ragged, bounds: Array, wider: Array) -> Ragged:
    """Turn a row of ids between each two `bounds` into a row between each two `wider` ones."""
    return Ragged(ids.values, ids.offsets[bounds.searchsorted(wider)])


class Segments(NamedTuple):
    """The text between added tokens. Each token has a row without text, between two others."""

    texts: Ragged
    tokens: Array  # the id for each token's row, and -1 for the others
    rows: Array  # the first segment of each of the rows that were searched, and the end

    def join(self, ids: Ragged) -> Ragged:
        """Put the tokens between the segments' `ids`, in the rows that were searched."""
        is_token = self.tokens >= 0
        values = np.insert(ids.values, ids.offsets[:-1][is_token], self.tokens[is_token])
        return Ragged(values, (ids.offsets + offsets_of(is_token))[self.rows])


class AddedTokens:
    """Finds added tokens. A special one gives no id, but it hides the tokens that overlap it."""

    def __init__(self, tokens: list[Json]) -> None:
        vocab = {token["content"].encode(): token["id"] for token in tokens if token["content"]}
        self._trie = build_trie(vocab)
        self._firsts = np.zeros(256, bool)
        self._firsts[[token[0] for token in vocab]] = True
        self._shortest = min(map(len, vocab), default=1)
        self._is_ordinary = np.zeros(max(token["id"] for token in tokens) + 1, bool)
        self._is_ordinary[[token["id"] for token in tokens if not token["special"]]] = True

    def split(self, texts: Ragged) -> Segments | None:
        """Cut the texts at their added tokens, or return None if they hold none."""
        text, offsets = padded(texts.values), texts.offsets
        matches = np.empty((len(text) // self._shortest, 3), np.int64)
        matches = matches[: find_tokens(self._trie, self._firsts, text, offsets, matches)]
        starts, stops, ids = matches[self._is_ordinary[matches[:, 2]]].T
        if not len(ids):
            return None
        bounds = np.sort(np.concatenate([offsets, starts, stops]))
        # Each token adds two bounds.
        rows = np.arange(len(offsets)) + 2 * starts.searchsorted(offsets)
        tokens = np.full(len(bounds) - 1, -1, np.int32)
        tokens[bounds.searchsorted(starts, "right") - 1] = ids
        between = gather(text, bounds, np.flatnonzero(tokens < 0))
        lengths = np.where(tokens < 0, np.diff(bounds), 0)
        return Segments(Ragged(between.values, offsets_of(lengths)), tokens, rows)
