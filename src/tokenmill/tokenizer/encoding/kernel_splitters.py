"""Cutting text into the words that the kernels cache, with one splitter for each shape.

A splitter's `split` returns a padded text, the bounds of its words and the bounds of its rows.
`at_start` says which rows begin a document, and do not follow an added token. Its `encode_words`
returns the ids and the number of lost bytes of each word between the `bounds`.
"""

import string

import numpy as np
from tokenizers import Regex, normalizers

from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer import components
from tokenmill.tokenizer.arrays import replace_rows
from tokenmill.tokenizer.components import Json
from tokenmill.tokenizer.encoding.kernel_models import Model, WordPiece, WordSpans
from tokenmill.tokenizer.encoding.loss import CountingReference, is_blank
from tokenmill.tokenizer.encoding.reference import character_starts
from tokenmill.tokenizer.encoding.shapes import (
    BLANKS,
    SPACE_MARK,
    ByRegex,
    BySpaceMarks,
    ByWhitespace,
)
from tokenmill.tokenizer.kernels.characters import CODE_POINTS
from tokenmill.tokenizer.kernels.matching import UNKNOWN
from tokenmill.tokenizer.kernels.rows import GrowingRows, cut_between, gather, no_longer_than
from tokenmill.tokenizer.kernels.split import padded, pretokens

_SPACE = ord(" ")
_MARK = SPACE_MARK.encode()
_BEFORE_SPACE, _AROUND_HASH = np.zeros((2, 256, 256), bool)
_BEFORE_SPACE[:, _SPACE] = _AROUND_HASH[:, ord("#")] = _AROUND_HASH[ord("#")] = True

# These bits describe a character. It may become whitespace that the splitter drops, or vanish.
# What a contextual character becomes depends on its neighbours, and a joining one may do so too.
SEEN, DROPPED, VANISHES, CONTEXTUAL, JOINING = (1 << bit for bit in range(5))

# What may join the character before it, in a normal form or a grapheme. An unassigned code point
# may be a mark to a part of the reference that knows a later Unicode.
_JOINING = (
    r"[\p{M}\p{Cn}\p{Grapheme_Extend}\x{200D}\x{E33}\x{EB3}\x{1160}-\x{11FF}\x{1F3FB}-\x{1F3FF}]"
)
# Marks that BERT keeps, with a high and a low combining class. NFD sorts others past one of them.
_HIGH_MARK, _LOW_MARK = "\U0001d16d", "\u1b44"
# `Precompiled` takes a grapheme of this many bytes one character at a time.
_LONG_GRAPHEME = 6


class RegexSplitter:
    """Splits as one of the named regexes does."""

    def __init__(self, shape: ByRegex, model: Model) -> None:
        self._shape, self._model = shape, model

    def split(self, texts: Ragged, at_start: Array) -> tuple[Array, Array, Array]:
        """Cut the rows into pre-tokens."""
        parts = [texts.offsets[:1]]
        for text, bounds in pretokens(texts, self._shape.split, self._shape.phrases):  # noqa: B007
            parts.append(bounds[1:].copy())
        return text, np.concatenate(parts), texts.offsets

    def encode_words(self, text: Array, bounds: Array) -> tuple[Ragged, Array]:
        """Encode the words, in parts if the tokenizer limits a word's length."""
        pieces = cut_between(text, bounds, _AROUND_HASH) if self._shape.lone_hash else bounds
        if self._shape.longest:
            pieces = no_longer_than(pieces, self._shape.longest)
        return _encode_pieces(self._model, text, bounds, pieces)


class MarkSplitter:
    """Splits as SentencePiece does. The kernels see a space where the tokenizer has its mark."""

    def __init__(self, shape: BySpaceMarks, model: Model) -> None:
        self._prepend, self._model = shape.prepend, model
        self._apart = _BEFORE_SPACE if shape.split else None

    def split(self, texts: Ragged, at_start: Array) -> tuple[Array, Array, Array]:
        """Put a space before the rows that get a mark, and cut at spaces if the shape does."""
        rows = [bytes(view).replace(_MARK, b" ") for view in texts.views()]
        values, offsets = Ragged.from_bytes(list(map(self._marked, rows, at_start.tolist())))
        text = padded(values)
        if self._apart is None:
            return text, offsets[np.append(True, offsets[1:] > offsets[:-1])], offsets
        return text, cut_between(text, offsets, self._apart), offsets

    def encode_words(self, text: Array, bounds: Array) -> tuple[Ragged, Array]:
        """Encode the words as they are."""
        return _encode_pieces(self._model, text, bounds, bounds)

    def _marked(self, row: bytes, at_start: bool) -> bytes:
        wanted = self._prepend == "always" or (self._prepend == "first" and at_start)
        is_due = self._prepend == "regardless" or (wanted and not row.startswith(b" "))
        return b" " + row if row and is_due else row


def _encode_pieces(model: Model, text: Array, bounds: Array, pieces: Array) -> tuple[Ragged, Array]:
    """Encode the `pieces`, which are words or their parts. Return each word's ids and loss."""
    ids, flags = model.encode(WordSpans(text, pieces[:-1], pieces[1:]))
    if len(pieces) > len(bounds):
        ids = Ragged(ids.values, ids.offsets[pieces.searchsorted(bounds)])
    if not (unknown := flags == UNKNOWN).any():
        return ids, np.zeros(ids.rows, np.int64)
    # A byte-level piece may hold a part of a character, and then the whole character is lost.
    starts = character_starts(text[: bounds[-1]])
    lost = np.where(np.logical_or.reduceat(unknown, starts[:-1]), np.diff(starts), 0)
    return ids, np.add.reduceat(lost, starts.searchsorted(bounds[:-1]))


class WhitespaceSplitter:
    """Splits for tokenizers that normalize and then drop whitespace, such as BERT and XLM-R.

    Words are cached as they are written, so only new ones are normalized. We implement no
    normalizer. The reference fills in the `CharacterMap`, and it fills in the cache's entry for a
    word that has a contextual character.
    """

    def __init__(
        self,
        shape: ByWhitespace,
        model: Model,
        normalizer: Json | None,
        reference: CountingReference,
    ) -> None:
        self._marked, self._model, self._reference = shape.marked, model, reference
        self._map = CharacterMap(normalizer, shape, may_vanish=isinstance(model, WordPiece))
        self._apart = np.zeros((256, 256), bool)
        punctuation = string.punctuation if shape.splitter["type"] == "BertPreTokenizer" else ""
        self._apart[:, list((BLANKS + punctuation).encode())] = True
        # We never cut after a space, so an indented line makes fewer words.
        self._apart[_SPACE] = False

    def split(self, texts: Ragged, at_start: Array) -> tuple[Array, Array, Array]:
        """Cut the rows before each blank, and for BERT also before ASCII punctuation."""
        text = padded(texts.values)
        return text, cut_between(text, texts.offsets, self._apart), texts.offsets

    def encode_words(self, text: Array, bounds: Array) -> tuple[Ragged, Array]:
        """Normalize the words and encode them."""
        # Each word gets a space before it, so that none runs into the next.
        spaced = np.insert(text[: bounds[-1]], bounds[:-1], _SPACE)
        points = np.frombuffer(str(spaced.data, "utf-8").encode("utf-32-le"), "<u4").astype(int)
        starts = character_starts(spaced)
        firsts, sizes = starts.searchsorted(bounds + np.arange(len(bounds))), np.diff(starts)
        traits = self._map.traits(points, sizes)
        normal = self._map.apply(points)
        ids, words, flags = self._encode_normal(normal, firsts)

        lost = _lost_characters(points, traits, normal.offsets, words.text, flags)
        losses = np.bincount(_rows_of(lost, firsts), sizes[lost], ids.rows)
        losses = losses.astype(np.int64)
        contextual = np.unique(_rows_of(np.flatnonzero(traits & CONTEXTUAL > 0), firsts))
        if len(contextual):
            their_ids, losses[contextual] = self._reference.encode(gather(text, bounds, contextual))
            ids = replace_rows(ids, contextual.tolist(), their_ids)
        return ids, losses

    def _encode_normal(self, normal: Ragged, firsts: Array) -> tuple[Ragged, WordSpans, Array]:
        """Encode rows that start at the characters `firsts`. Also return the words and flags."""
        is_letter = np.append(normal.values != _SPACE, False)
        edges = np.flatnonzero(is_letter[1:] != is_letter[:-1]) + 1
        # The space before a word is its mark.
        words = WordSpans(padded(normal.values), edges[::2] - int(self._marked), edges[1::2].copy())
        ids, flags = self._model.encode(words)
        rows = words.starts.searchsorted(normal.offsets[firsts])
        return Ragged(ids.values, ids.offsets[rows]), words, flags


def _lost_characters(
    points: Array, traits: Array, places: Array, text: Array, flags: Array
) -> Array:
    """Find the characters in an unknown token or in none. They lie at `places` in `text`."""
    lost = (traits & DROPPED > 0) & ~is_blank(points)
    lost[_rows_of(np.flatnonzero(flags == UNKNOWN), places)] = True
    vanished = np.flatnonzero(traits & VANISHES > 0)
    after = places[vanished]
    lost[vanished] = (flags[after] != 0) | (text[after] == _SPACE) | (after == places[-1])
    return np.flatnonzero(lost)


def _rows_of(indices: Array, offsets: Array) -> Array:
    return offsets.searchsorted(indices, "right") - 1


class CharacterMap:
    """A table of what each character becomes, with a space wherever the splitter would cut."""

    def __init__(self, normalizer: Json | None, shape: ByWhitespace, *, may_vanish: bool) -> None:
        """Pass `may_vanish` if you can tell whether a token spans a deleted character."""
        library = components.splitter(normalizer, shape.splitter)
        self._normalize = library.normalizer.normalize_str if normalizer else str
        self._split, self._marked = library.pre_tokenizer.pre_tokenize_str, shape.marked
        self._drop_joining = normalizers.Replace(Regex(_JOINING), "").normalize_str
        self._decompose = normalizers.NFKD().normalize_str
        kinds = {step["type"] for step in components.steps(normalizer)}
        self._only_sorts = kinds <= {"BertNormalizer", "Lowercase"}
        self._may_vanish = may_vanish and self._only_sorts
        self._by_grapheme = kinds == {"Precompiled"}
        self._traits = np.zeros(CODE_POINTS, np.uint8)
        self._numbers = np.zeros(CODE_POINTS, np.int64)
        self._results = GrowingRows(np.uint8)

    def traits(self, points: Array, sizes: Array) -> Array:
        """Return the bits that describe each character of a text. Their `sizes` are in bytes."""
        traits: Array = self._traits.take(points)
        if not traits.all():
            self._learn(np.unique(points[traits == 0]))
            traits = self._traits.take(points)
        joining = np.flatnonzero(traits & JOINING > 0)
        if self._by_grapheme:
            joining = joining[sizes[joining - 1] + sizes[joining] < _LONG_GRAPHEME]
        traits[joining] |= CONTEXTUAL
        return traits

    def apply(self, points: Array) -> Ragged:
        """Return the normalized bytes of each code point. `traits` must have seen them all."""
        return self._results.take(self._numbers.take(points))

    def _learn(self, points: Array) -> None:
        results, traits = zip(*map(self._probe, map(chr, points.tolist())), strict=True)
        self._numbers[points] = self._results.rows + np.arange(len(points))
        self._results.extend(Ragged.from_texts(results))
        self._traits[points] = traits

    def _probe(self, character: str) -> tuple[str, int]:
        normal = self._normalize(character)
        result = " ".join(word for word, _ in self._split(f"a{normal}a"))[1:-1]
        traits = SEEN | (DROPPED if result == " " else 0)
        if not result:
            traits |= VANISHES if self._may_vanish and not character.isspace() else CONTEXTUAL
        if self._marked and SPACE_MARK in normal:
            traits |= CONTEXTUAL
        if self._only_sorts:
            traits |= CONTEXTUAL if result and self._is_sorted(character, normal) else 0
        elif not all(map(self._drop_joining, (character, self._decompose(character)[0]))):
            traits |= JOINING
        return result, traits

    def _is_sorted(self, character: str, normal: str) -> bool:
        """Whether what is left of the character can change places with a mark beside it."""
        around = self._normalize(_HIGH_MARK + character + _LOW_MARK)
        return bool(around != _HIGH_MARK + normal + _LOW_MARK)
