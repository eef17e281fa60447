"""Places where a text can be cut in two without changing its ids.

Cutting bounds the memory that a huge document takes, and gives the audit small windows.
"""

import itertools
import re

import numpy as np

from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import Json, steps
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.shapes import LOCAL_NORMALIZERS, ByRegex, is_plain, shape_of

# Each pattern matches the byte after a cut. This one is a space that follows no whitespace.
_SPACE = (
    rb" (?<=[^\0- ] )(?<!\xc2[\x85\xa0] )(?<!\xe2\x80[\x80-\x8a\xa8\xa9\xaf] )"
    rb"(?<!(?:\xe1\x9a\x80|\xe1\xa0\x8e|\xe2\x81\x9f|\xe3\x80\x80) )"
)
# For text without spaces: a letter, digit, kana or common ideograph, then a break or a stop.
_STOP = (
    rb"(?:[\r\n,.;:\"+]|\xe3(?=\x80[\x81\x82])|\xef(?=\xbc\x8c))"
    rb"(?:(?<=[0-9A-Za-z].)|(?<=(?:[\xe5-\xe8]..|\xe3\x81[\x81-\xbf]).))"
)
_KNOWN_SPLIT = re.compile(_SPACE + b"|" + _STOP, re.DOTALL)
_AT_SPACE = re.compile(_SPACE)
# No local normalizer touches these three characters, or looks across them.
_BETWEEN_WORDS = re.compile(rb" (?<=[a-z] )(?=[a-z])")
_CUT_BEFORE = '[ \r\n,.;:"+、。，]'
_AT_WHITESPACE = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}


class Cutter:
    """Finds the cuts for one tokenizer."""

    def __init__(self, definition: Definition) -> None:
        self._pattern = _pattern(definition)
        self._tokens = [token.encode() for token in definition.added]
        self._reach = max(map(len, self._tokens), default=0)

    def next(self, text: Array, start: int, stop: int) -> int:
        """Return the first cut in `text[start:stop]`, or else `stop`."""
        while self._pattern and (match := self._pattern.search(text.data, start, stop)):
            if not self._within_token(text, match.start()):
                return match.start()
            start = match.end()
        return stop

    def pieces(self, texts: Ragged, size: int) -> Ragged:
        """Cut each row that is longer than `size` bytes into pieces of about that size."""
        cuts = []
        for row in np.flatnonzero(texts.lengths > size).tolist():
            at, stop = texts.offsets[row : row + 2].tolist()
            while (at := self.next(texts.values, min(at + size, stop), stop)) < stop:
                cuts.append(at)
        return with_cuts(texts, cuts)

    def _within_token(self, text: Array, cut: int) -> bool:
        start = max(cut - self._reach, 0)
        near, at = text[start : cut + self._reach].tobytes(), cut - start
        return any(t in near[max(at - len(t) + 1, 0) : at + len(t) - 1] for t in self._tokens)


def with_cuts(texts: Ragged, cuts: list[int]) -> Ragged:
    """Return the same bytes, with a new row starting at each of the `cuts`."""
    return Ragged(texts.values, np.sort(np.append(texts.offsets, cuts))) if cuts else texts


def rejoin(ids: Ragged, pieces: Ragged, texts: Ragged) -> Ragged:
    """Regroup the ids of `pieces` into the rows of the `texts` from which they were cut."""
    if pieces is texts:
        return ids
    return Ragged(ids.values, ids.offsets[np.searchsorted(pieces.offsets, texts.offsets)])


def _pattern(definition: Definition) -> re.Pattern[bytes] | None:
    """Return the regex that finds this tokenizer's cuts, or None if we know of none.

    Only the first split counts: later ones see the same pieces, cut or not.
    """
    json = definition.json
    normalizers = {step["type"] for step in steps(json["normalizer"])}
    splits = steps(json["pre_tokenizer"])
    if (
        not splits
        or not normalizers <= LOCAL_NORMALIZERS
        or any(step.get("prepend_scheme") == "first" for step in splits)
        or not all(token["special"] or is_plain(token) for token in json["added_tokens"])
        # Normalizing could complete such a token across a cut.
        or (normalizers and any(re.search(_CUT_BEFORE, token) for token in definition.added))
    ):
        return None
    if normalizers <= {"NFC"}:
        if _is_known(splits[0]):
            return _KNOWN_SPLIT
        if isinstance(shape := shape_of(json), ByRegex) and shape.phrases:
            return _between_unjoined(definition, nfc=bool(normalizers))
    first = next((step for step in splits if step["type"] != "Digits"), splits[0])
    if not (_is_known(first) or first["type"] in _AT_WHITESPACE or first.get("split")):
        return None
    is_bert = normalizers == {"BertNormalizer"} and first["type"] == "BertPreTokenizer"
    return _AT_SPACE if is_bert or normalizers <= {"NFC"} else _BETWEEN_WORDS


def _between_unjoined(definition: Definition, *, nfc: bool) -> re.Pattern[bytes] | None:
    """Return a regex for two bytes that are neighbours in no token, so no merge joins them.

    The second is never a digit, since a number may take the space before it.
    """
    model = definition.json["model"]
    options = ("ignore_merges", "continuing_subword_prefix", "end_of_word_suffix", "fuse_unk")
    symbols = components.BYTE_SYMBOLS
    if model["type"] != "BPE" or any(map(model.get, options)):
        return None
    # A byte that is dropped would bring its neighbours together.
    if not all(symbol in model["vocab"] for symbol in symbols):
        return None
    added = (token.encode().decode("latin-1").translate(symbols) for token in definition.added)
    neighbours = set(itertools.pairwise(" ".join([*model["vocab"], *added])))
    choices = []
    for second in sorted(set(range(0x80)) - set(b"0123456789")):
        # NFC leaves ASCII alone where more ASCII follows.
        firsts = range(0x80 if nfc else 0x100)
        if unjoined := [a for a in firsts if (symbols[a], symbols[second]) not in neighbours]:
            choices.append(rb"\x%02x(?<=[%b].)" % (second, re.escape(bytes(unjoined))))
    pattern = b"(?:%b)%b" % (b"|".join(choices) or b"(?!)", rb"(?=[\0-\x7f])" if nfc else b"")
    return re.compile(pattern, re.DOTALL)


def _is_known(step: Json) -> bool:
    """Whether this step is the regex of a named split, perhaps with other digits or with marks."""
    after = [] if step["type"] == "ByteLevel" else [components.byte_level(use_regex=False)]
    return components.recognize(components.sequence(step, *after)) is not None
