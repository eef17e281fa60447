"""Fill-in-the-middle: a document as `<prefix> P <suffix> S <middle> M`, and back again.

Both directions work on a row's own ids, without the bos, marker and eos around them. Many
tokenizers put a space before a text. Only the part that starts the document gets that space: the
others go on from a cut, which is often inside a word.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_intdigest

from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import Json
from tokenmill.tokenizer.definition import Definition

Coder = Callable[[Ragged], Ragged]  # from texts to their ids, or back
_PREFIX, _MIDDLE, _SUFFIX = range(3)
_PROBE = "total = sack.weight\nreturn total"


class FimTokens(NamedTuple):
    """The three control ids, in the order of the setting `tokenizer.fim`."""

    prefix: int
    middle: int
    suffix: int

    @classmethod
    def named(cls, names: Sequence[str], specials: Mapping[str, int]) -> "FimTokens":
        """Look up the ids of the three tokens."""
        return cls(*(specials[name] for name in names))


def cut_points(text: memoryview, share: float, seed: int) -> tuple[int, int] | None:
    """Return the bytes at which a document's middle starts and ends, or None if it stays whole."""
    # The hold-out hashes with `seed`, and the sample with `seed + 1`.
    cuts, pick = divmod(xxh3_128_intdigest(text, seed + 2), 1 << 64)
    if pick >= share * 2**64:
        return None
    characters = str(text, "utf-8")
    first, second = sorted(half * (len(characters) + 1) >> 32 for half in divmod(cuts, 1 << 32))
    return len(characters[:first].encode()), len(text) - len(characters[second:].encode())


def continuation(definition: Definition) -> Definition | None:
    """Return the tokenizer without the space that it puts before a text, or None if it has none."""
    normalizers = components.steps(definition.json["normalizer"])
    splits = components.steps(definition.json["pre_tokenizer"])
    kept = [step for step in normalizers if step["type"] != "Prepend"]
    off: dict[str, Json] = {
        "Metaspace": {"prepend_scheme": "never"},
        "ByteLevel": {"add_prefix_space": False},
    }
    changed = [step | off.get(step["type"], {}) for step in splits]
    if (kept, changed) == (normalizers, splits):
        return None
    parts = {
        "normalizer": {"type": "Sequence", "normalizers": kept} if kept else None,
        "pre_tokenizer": components.sequence(*changed) if changed else None,
    }
    return replace(definition, json=definition.json | parts)


def can_cut_anywhere(definition: Definition) -> bool:
    """Say whether the ids of a text's two parts, joined, always spell what the whole text's do.

    They do not where a tokenizer drops the spaces between words and marks each word instead.
    """
    from tokenizers import decoders

    from tokenmill.tokenizer.encoding.reference import build

    first, later = build(definition.json), build((continuation(definition) or definition).json)
    first.decoder = first.decoder or decoders.Fuse()
    whole = first.decode(first.encode(_PROBE, add_special_tokens=False).ids)
    for cut in range(1, len(_PROBE)):
        ids = first.encode(_PROBE[:cut], add_special_tokens=False).ids
        ids += later.encode(_PROBE[cut:], add_special_tokens=False).ids
        if first.decode(ids) != whole:
            return False
    return True


def encode(
    texts: Ragged,
    training: Array,
    share: float,
    seed: int,
    tokens: FimTokens,
    coder: Coder,
    continuing: Coder | None = None,
) -> tuple[Ragged, Array]:
    """Return each text's ids, and how many of them are text. Only `training` ones are cut.

    `continuing` encodes with the tokenizer's `continuation`, if it has one.
    """
    starts: list[int] = []  # of each whole text, or of its prefix, middle and suffix
    order: list[int] = []  # The first three rows to take are the control ids, and the parts follow.
    ends = [0]  # of each document in `order`
    for text, start, may_cut in zip(texts.views(), texts.offsets.tolist(), training, strict=False):
        first = len(tokens) + len(starts)
        if cuts := cut_points(text, share, seed) if may_cut else None:
            starts += start, start + cuts[0], start + cuts[1]
            order += _PREFIX, first, _SUFFIX, first + 2, _MIDDLE, first + 1
        else:
            starts.append(start)
            order.append(first)
        ends.append(len(order))
    bounds = np.array([*starts, len(texts.values)])
    pieces = Ragged(texts.values, bounds)
    if continuing is None:
        parts = coder(pieces)
    else:
        # After an empty prefix, it is the middle or the suffix that starts the document.
        is_start = np.isin(bounds[:-1], texts.offsets)
        heads, others = np.flatnonzero(is_start), np.flatnonzero(~is_start)
        both = Ragged.concatenate([coder(pieces.take(heads)), continuing(pieces.take(others))])
        parts = both.take(np.argsort(np.concatenate([heads, others])))
    controls = Ragged(np.array(tokens, parts.values.dtype), np.arange(4))
    arranged = Ragged.concatenate([controls, parts]).take(np.array(order, np.int64))
    ids = Ragged(arranged.values, arranged.offsets[ends])
    return ids, np.where(np.diff(ends) > 1, ids.lengths - len(tokens), ids.lengths)


def decode(rows: Ragged, tokens: FimTokens, coder: Coder) -> Ragged:
    """Return each row's text in its own order. A row without the layout is decoded as it is."""
    ordered = [_in_text_order(rows.row(row), tokens) for row in range(rows.rows)]
    values = np.concatenate([rows.values[:0], *ordered])
    return coder(Ragged(values, offsets_of(list(map(len, ordered)))))


def _in_text_order(row: Array, tokens: FimTokens) -> Array:
    if not len(row) or row[0] != tokens.prefix:
        return row
    places = np.flatnonzero(np.isin(row, tokens))
    if row[places].tolist() != [tokens.prefix, tokens.suffix, tokens.middle]:
        return row
    prefix, suffix, middle = (part[1:] for part in np.split(row, places[1:]))
    return np.concatenate([prefix, middle, suffix])
