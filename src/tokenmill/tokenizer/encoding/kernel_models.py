"""BPE, WordPiece and Unigram as tables for the kernels."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer.components import BYTE_SYMBOLS, Json
from tokenmill.tokenizer.definition import model_vocab
from tokenmill.tokenizer.encoding.route import BYTE_TOKENS
from tokenmill.tokenizer.encoding.shapes import (
    SPACE_MARK,
    ByRegex,
    BySpaceMarks,
    Shape,
    is_byte_level,
    marks_spaces,
)
from tokenmill.tokenizer.kernels.bpe import ID_BITS, merge, pair_ranks, set_joinable, spell
from tokenmill.tokenizer.kernels.characters import CODE_POINTS
from tokenmill.tokenizer.kernels.jit import ABSENT
from tokenmill.tokenizer.kernels.matching import best_path, build_trie, longest_match, walk
from tokenmill.tokenizer.kernels.split import padded

_SYMBOLS = frozenset(BYTE_SYMBOLS)
_TO_BYTES = {ord(symbol): byte for byte, symbol in enumerate(BYTE_SYMBOLS)}
# The reference's Unigram scores an unknown character this far below its worst token.
_UNKNOWN_PENALTY = 10.0
_NO_IDS = np.zeros(0, np.int32)
_ALL_JOINABLE = np.full(1, 0xFF, np.uint8)


class WordSpans(NamedTuple):
    """Word `i` is `text[starts[i]:stops[i]]`. No word is empty, and the text is padded."""

    text: Array
    starts: Array
    stops: Array

    def room_for_ids(self) -> tuple[Array, Array, Array]:
        """Return ids, offsets and flags for a kernel to fill. No word has more ids than bytes."""
        offsets = np.zeros(len(self.starts) + 1, np.int64)
        return np.empty(len(self.text), np.int32), offsets, np.zeros(len(self.text), np.uint8)


def _spellings(vocab: dict[str, int], shape: Shape) -> dict[bytes, int]:
    """Return each token that a text can reach, as the bytes that the kernels see.

    A byte-level token is the bytes that it stands for, and SentencePiece's mark is a space.
    """
    if is_byte_level(shape):
        reachable = filter(_SYMBOLS.issuperset, vocab)
        return {token.translate(_TO_BYTES).encode("latin-1"): vocab[token] for token in reachable}
    if marks_spaces(shape):
        return {t.replace(SPACE_MARK, " ").encode(): i for t, i in vocab.items() if " " not in t}
    return {token.encode(): index for token, index in vocab.items()}


def _ids_of(tokens: Iterable[str], vocab: dict[str, int], missing: int = ABSENT) -> Array:
    return np.array([vocab.get(token, missing) for token in tokens], np.int32)


class WordPiece:
    """WordPiece, which takes the longest token that matches, from left to right."""

    def __init__(self, model: Json, shape: Shape) -> None:
        self._trie = build_trie(_spellings(model["vocab"], shape))
        prefix = Ragged.from_texts([model["continuing_subword_prefix"]])
        [node], _ = walk(self._trie, padded(prefix.values), prefix.offsets[:1], prefix.offsets[1:])
        self._options = (
            int(node),
            min(model["max_input_chars_per_word"], 1 << 62),
            is_byte_level(shape),
            model["vocab"].get(model["unk_token"], 0),  # It is missing only if it is never needed.
        )

    def encode(self, words: WordSpans) -> tuple[Ragged, Array]:
        """Return each word's ids, and flag the bytes that are unknown or start a token."""
        ids, offsets, flags = words.room_for_ids()
        longest_match(self._trie, *self._options, *words, ids, offsets, flags)
        return Ragged(ids[: offsets[-1]], offsets), flags


class Unigram:
    """Unigram, which takes the tokens with the highest sum of scores."""

    def __init__(self, model: Json, shape: Shape, scores: Array) -> None:
        vocab = model_vocab(model)
        self._trie = build_trie(_spellings(vocab, shape))
        byte_ids = _ids_of(BYTE_TOKENS if model.get("byte_fallback") else [], vocab)
        self._options = scores, float(scores.min()) - _UNKNOWN_PENALTY, model["unk_id"], byte_ids

    def encode(self, words: WordSpans) -> tuple[Ragged, Array]:
        """Return each word's ids, and flag the bytes that are unknown."""
        ids, offsets, flags = words.room_for_ids()
        places = (words.stops - words.starts).max(initial=0) + 1
        lattice = np.empty(places), np.empty((places, 2), np.int64)
        best_path(self._trie, *self._options, *lattice, *words, ids, offsets, flags)
        return Ragged(ids[: offsets[-1]], offsets), flags


class Bpe:
    """BPE, which takes two rounds where no split keeps its tokens within words.

    That is so for superwords and SentencePiece. BPE always applies the lowest rank that it can, so
    it can stop at any rank and go on later. The first round applies the early merges, up to the
    first that joins two words. It cuts the text between bytes that none of those joins, and so
    gets words that a cache can remember. The second round goes on from there with all merges, and
    skips the neighbours that no merge can join.
    """

    def __init__(self, model: Json, shape: Shape) -> None:
        vocab = model["vocab"]
        spelt = _spellings(vocab, shape)
        self._whole = build_trie(spelt) if model.get("ignore_merges") else None
        unknown = vocab.get(model.get("unk_token"), ABSENT)
        self._fused = unknown if model.get("fuse_unk") else ABSENT
        if is_byte_level(shape):
            self._characters, self._byte_ids = _NO_IDS, _ids_of(BYTE_SYMBOLS, vocab, unknown)
        else:
            self._characters, self._byte_ids = _character_ids(spelt), _ids_of(BYTE_TOKENS, vocab)
        lefts, rights, self._results = _merges(model)
        pairs, early = lefts << ID_BITS | rights, len(lefts)
        # The pairs of bytes between which the first round cuts. None if the split gives words.
        self.apart: Array | None = None
        if _spans_words(shape) and self._whole is None:
            firsts, lasts, lengths = _token_ends(spelt, max(vocab.values()) + 1)
            early = _first_across_words(lasts[lefts], firsts[rights])
            self.apart = np.ones((256, 256), bool)
            self.apart[lasts[lefts[:early]], firsts[rights[:early]]] = False
            if is_byte_level(shape):
                # Dropping a byte brings its neighbours together.
                missing = _ids_of(BYTE_SYMBOLS, vocab) == ABSENT
                self.apart[missing] = self.apart[:, missing] = False
            else:
                self.apart[:, 0x80:0xC0] = False
        self._early_ranks = pair_ranks(pairs[:early])
        self._has_second_round = early < len(pairs)
        if self._has_second_round:
            self._ranks = pair_ranks(pairs)
            self._joinable = _joinable(np.stack([lefts, rights, self._results], 1), early, lengths)

    def encode(self, words: WordSpans) -> tuple[Ragged, Array]:
        """Run the first round. No flag is set, since BPE loses only the bytes that it lacks."""
        whole = _NO_IDS if self._whole is None else walk(self._whole, *words)[1]
        ids, offsets, flags = words.room_for_ids()
        spell(self._characters, self._byte_ids, self._fused, whole, *words, ids, offsets)
        return self._merge(self._early_ranks, _ALL_JOINABLE, Ragged(ids, offsets)), flags

    def second_round(self, ids: Ragged) -> Ragged:
        """Apply the remaining merges in place. Each row has the ids of one pre-token."""
        return self._merge(self._ranks, self._joinable, ids) if self._has_second_round else ids

    def _merge(self, ranks: Array, joinable: Array, ids: Ragged) -> Ragged:
        values, offsets = ids
        scratch = np.empty(4 * (offsets[1:] - offsets[:-1]).max(initial=0), np.int64)
        merge(ranks, self._results, joinable, scratch, values, offsets)
        return Ragged(values[: offsets[-1]], offsets)


# Each encodes words to rows of ids, and to the flags of `matching` for each byte.
Model = Bpe | WordPiece | Unigram


def _spans_words(shape: Shape) -> bool:
    if isinstance(shape, BySpaceMarks):
        return not shape.split
    return isinstance(shape, ByRegex) and shape.phrases


def _character_ids(spelt: dict[bytes, int]) -> Array:
    table = np.full(CODE_POINTS, ABSENT, np.int32)
    for token, index in spelt.items():
        if len(token) <= 4 and len(character := token.decode()) == 1:
            table[ord(character)] = index
    return table


def _merges(model: Json) -> Array:
    """Return the left, right and merged ids by rank. A pair listed twice has its last rank."""
    vocab, merges = model["vocab"], model["merges"]
    tokens = itertools.chain(itertools.chain.from_iterable(merges), map("".join, merges))
    ids = np.fromiter(map(vocab.__getitem__, tokens), np.int64, 3 * len(merges))
    table = np.stack([*ids[: 2 * len(merges)].reshape(-1, 2).T, ids[2 * len(merges) :]])
    _, from_end = np.unique((table[0] << ID_BITS | table[1])[::-1], return_index=True)
    return np.ascontiguousarray(table[:, np.sort(len(merges) - 1 - from_end)])


def _token_ends(spelt: dict[bytes, int], size: int) -> Array:
    """Return the first byte, the last byte and the length of each token, by id."""
    ends = np.zeros((3, size), np.int64)
    values, offsets = Ragged.from_bytes([token or b"\0" for token in spelt])
    columns = values[offsets[:-1]], values[offsets[1:] - 1], np.diff(offsets)
    ends[:, list(spelt.values())] = columns
    return ends


def _first_across_words(lasts: Array, firsts: Array) -> int:
    """Return the rank of the first merge of a letter and a space. Any rank gives the same ids."""
    is_letter = (lasts >= 0x80) | ((lasts >= ord("a")) & (lasts <= ord("z")))
    return int(np.append(is_letter & (firsts == ord(" ")), True).argmax())


def _joinable(merges: Array, early: int, lengths: Array) -> Array:
    """Set a bit for each two tokens of the first round that the second may bring into one."""
    # An early merge can apply again where a late one has made one of its two tokens.
    late = np.arange(len(merges)) >= early
    while (more := np.isin(merges[:, :2], merges[late, 2]).any(axis=1) & ~late).any():
        late |= more
    # For each token, those of the first round that it can start and end with. Short tokens come
    # first, since they are the parts of longer ones.
    starts: dict[int, set[int]] = {}
    ends: dict[int, set[int]] = {}
    pairs: list[int] = []
    merges = merges[late]
    for left, right, result in merges[np.argsort(lengths[merges[:, 2]])].tolist():
        starts.setdefault(result, {result}).update(starts.get(left, (left,)))
        ends.setdefault(result, {result}).update(ends.get(right, (right,)))
        firsts = starts.get(right, (right,))
        pairs += [last << ID_BITS | first for last in ends.get(left, (left,)) for first in firsts]
    bits = np.zeros(2 << len(pairs).bit_length(), np.uint8)
    set_joinable(bits, np.array(pairs, np.int64))
    return bits
