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
    """The bytes at which a document's middle starts and ends, or None if it stays whole."""
    # The hold-out hashes with `seed`, and the sample with `seed + 1`.
    cuts, pick = divmod(xxh3_128_intdigest(text, seed + 2), 1 << 64)
    if pick >= share * 2**64:
        return None
    characters = str(text, "utf-8")
    first, second = sorted(half * (len(characters) + 1) >> 32 for half in divmod(cuts, 1 << 32))
    return len(characters[:first].encode()), len(text) - len(characters[second:].encode())


def continuation(definition: Definition) -> Definition | None:
    """The tokenizer without the space that it puts before a text, or None if it puts none."""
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
    """Whether the ids of a text's two parts, joined, always spell what the whole text's do.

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
    """Each text's ids, and how many of them are text. Only `training` ones may be rearranged.

    `continuing` encodes with the tokenizer's `continuation`, if it has one.
    """
    chosen = np.zeros(texts.rows, bool)
    points: list[int] = []
    for index in np.flatnonzero(training).tolist():
        if cuts := cut_points(texts.row(index).data, share, seed):
            chosen[index] = True
            points += (texts.offsets[index] + cut for cut in cuts)
    bounds = np.sort(np.concatenate([texts.offsets, np.array(points, np.int64)]))
    pieces = Ragged(texts.values, bounds)
    if continuing is None:
        parts = coder(pieces)
    else:
        # After an empty prefix, it is the middle or the suffix that starts the document.
        is_start = np.isin(bounds[:-1], texts.offsets)
        starts, others = np.flatnonzero(is_start), np.flatnonzero(~is_start)
        both = Ragged.concatenate([coder(pieces.take(starts)), continuing(pieces.take(others))])
        parts = both.take(np.argsort(np.concatenate([starts, others])))
    controls = Ragged(np.array(tokens, parts.values.dtype), np.arange(4))
    # Rows of `parts`, and after those the three of `controls`.
    first = offsets_of(1 + 2 * chosen)[:-1]
    prefix, middle, suffix = (np.full(texts.rows, parts.rows + at) for at in range(3))
    layouts = np.stack([prefix, first, suffix, first + 2, middle, first + 1], axis=1)
    used = chosen[:, None] | (np.arange(6) == 1)
    ids = _joined(Ragged.concatenate([parts, controls]).take(layouts[used]), used)
    return ids, ids.lengths - 3 * chosen


def decode(rows: Ragged, tokens: FimTokens, coder: Coder) -> Ragged:
    """Each row's text in its own order. A row with no such layout goes to `coder` as it is."""
    chosen, controls = _find_controls(rows, tokens)
    # A chosen row falls into six parts, of which the even ones are its control ids.
    inner = np.concatenate([controls[:, 1:].ravel(), controls.ravel() + 1])
    parts = Ragged(rows.values, np.sort(np.concatenate([rows.offsets, inner])))
    first = offsets_of(1 + 5 * chosen)[:-1]
    wanted = np.stack([first + chosen, first + 5, first + 3], axis=1)
    used = chosen[:, None] | (np.arange(3) == 0)
    return coder(_joined(parts.take(wanted[used]), used))


def _joined(parts: Ragged, used: Array) -> Ragged:
    """Join neighbouring parts: a row takes one for each true value in its row of `used`."""
    return Ragged(parts.values, parts.offsets[offsets_of(used.sum(axis=1))])


def _find_controls(rows: Ragged, tokens: FimTokens) -> tuple[Array, Array]:
    """Which rows have the layout, and where the three control ids of each of those stand."""
    places = np.flatnonzero(np.isin(rows.values, tokens))
    before = np.searchsorted(places, rows.offsets)
    candidates = np.flatnonzero(np.diff(before) == 3)
    controls = places[before[candidates, None] + np.arange(3)]
    in_order = rows.values[controls] == (tokens.prefix, tokens.suffix, tokens.middle)
    sound = in_order.all(axis=1) & (controls[:, 0] == rows.offsets[candidates])
    chosen = np.zeros(rows.rows, bool)
    chosen[candidates[sound]] = True
    return chosen, controls[sound]
