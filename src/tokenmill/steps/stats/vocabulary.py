"""Figures on a vocabulary: unused ids, the longest tokens, and what smaller sizes would give."""

import numpy as np

from tokenmill.results import metrics
from tokenmill.results.metrics import FEW_USES, LongToken, Point, Size, Usage
from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder

LONGEST = 20

_SMALLEST = 512

Merge = tuple[int, int, int]  # the ids of its two halves and of the whole


def usage(definition: Definition, uses: Array) -> Usage:
    """Group the ids by their `uses` in the training bins."""
    ids = _ordinary(definition)
    counts = uses[ids]
    digits = np.searchsorted(10 ** np.arange(19, dtype=np.int64), counts, "right")
    return Usage(
        ordinary=len(ids),
        never=ids[counts == 0].tolist(),
        hardly=ids[(counts > 0) & (counts < FEW_USES)].tolist(),
        by_digits=np.bincount(digits).tolist(),
        special={token: int(uses[index]) for token, index in definition.specials.items()},
    )


def longest(encoder: Encoder) -> list[LongToken]:
    """Return the ordinary tokens with the most bytes."""
    ids = _ordinary(encoder.definition)
    spelt = encoder.decode(Ragged(ids, np.arange(len(ids) + 1)))
    rows = np.argsort(-spelt.lengths, kind="stable")[:LONGEST].tolist()
    found = [(int(ids[row]), spelt.row(row).tobytes()) for row in rows]
    return [
        LongToken(index, data.decode(errors="backslashreplace"), len(data)) for index, data in found
    ]


def _ordinary(definition: Definition) -> Array:
    ids = set(definition.vocab.values()).difference(definition.specials.values())
    return np.array(sorted(ids), np.int64)


def curve(size: int, merges: list[Merge], uses: Array, text_bytes: int) -> list[Point]:
    """Work out the compression at each power of two and at the full size, from `undoable_merges`.

    BPE applies merges in their order, so stopping early is the same as undoing the later ones. Each
    use of a token that is undone becomes a use of each of its halves. No text is encoded again.
    """
    tokens = int(uses.sum())
    if not merges or not tokens:
        return []
    counts = uses.tolist()
    points = [_point(size, text_bytes, tokens)]
    for left, right, whole in reversed(merges):
        counts[left] += counts[whole]
        counts[right] += counts[whole]
        tokens += counts[whole]
        size -= 1
        if size >= _SMALLEST and size.bit_count() == 1:
            points.append(_point(size, text_bytes, tokens))
    return points[::-1]


def _point(size: int, text_bytes: int, tokens: int) -> Point:
    fits = metrics.CONTEXT_TOKENS * text_bytes // tokens
    return Point(size, round(text_bytes / tokens, 6), size * metrics.MODEL_WIDTH, fits)


def undoable_merges(definition: Definition) -> list[Merge]:
    """Return the merges if each token comes from one merge of earlier tokens, and else none."""
    model = definition.json["model"]
    if model["type"] != "BPE" or model.get("ignore_merges"):
        return []
    ids, skip = model["vocab"], len(model.get("continuing_subword_prefix") or "")
    merges = [(ids[left], ids[right], ids[left + right[skip:]]) for left, right in model["merges"]]
    ranks = {whole: rank for rank, (_, _, whole) in enumerate(merges)}
    ordered = all(
        ranks.get(left, -1) < rank > ranks.get(right, -1)
        for rank, (left, right, _) in enumerate(merges)
    )
    # An added token is matched whole, whether or not a merge also spells it.
    added = not ranks.keys().isdisjoint(definition.added.values())
    return merges if ordered and len(ranks) == len(merges) and not added else []


def size_in_use(definition: Definition, uses: Array, curve: list[Point], first: int) -> Size | None:
    """Count the learned ids that are hardly used, and work out what their second half saves.

    `uses` are those in the training bins. Of an extension, only the ids from `first` count.
    """
    ids = _learned_ids(definition)
    learned = np.sort(uses[ids[ids >= first]])
    if not (tokens := int(uses.sum())) or not len(learned):
        return None
    untrained = int(np.count_nonzero(learned < FEW_USES))
    halved = None if first else _at_half_size(curve)
    if halved is None:
        # Without the rarer half of the ids, each of their uses would take two tokens or so.
        extra = int(learned[: (definition.vocab_size - first) // 2].sum())
        saved = extra / (tokens + extra)
    else:
        saved = 1 - halved / curve[-1].bytes_per_token
    return Size(len(learned), untrained, round(saved, 6), halved is None)


def _learned_ids(definition: Definition) -> Array:
    """Not the alphabet and the added tokens, which no smaller `vocab_size` would remove."""
    ids = [
        index
        for token, index in definition.vocab.items()
        if len(token.removeprefix("##")) > 1
        and token not in definition.added
        and not (len(token) == len("<0x00>") and token.startswith("<0x"))
    ]
    return np.array(ids, np.int64)


def _at_half_size(curve: list[Point]) -> float | None:
    """Bytes a token at half the vocabulary, between the curve's points."""
    if not curve or curve[-1].vocab_size < 2 * curve[0].vocab_size or not curve[-1].bytes_per_token:
        return None
    powers = np.log2([point.vocab_size for point in curve])
    return float(np.interp(powers[-1] - 1, powers, [point.bytes_per_token for point in curve]))
