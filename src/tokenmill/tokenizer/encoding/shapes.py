"""Recognizing the parts of a `tokenizer.json`: how it cuts text into words, and its added tokens.

A shape is one of the three ways of cutting text that our kernels implement.
"""

import itertools
import re
import unicodedata
from typing import Literal, NamedTuple

from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import Json, Split, steps
from tokenmill.tokenizer.definition import Definition

# SentencePiece's sign for a space.
SPACE_MARK = "▁"
BLANKS = " \t\n\r"

_BYTE_LEVEL = components.byte_level(use_regex=False)
_NUMBER_SPLITS = [Split(), *(Split("llama3", digits) for digits in (1, 2, 3))]
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
_MARK_START = {"type": "Prepend", "prepend": SPACE_MARK}
# The last step of our longest-match kinds: at most so many bytes, and perhaps each # alone.
_LENGTH_LIMIT = re.compile(r"(?:\.|(#)\|\[\^#\])\{1,([1-9]\d*)\}")
_NEVER_COMPOSING = {"BertNormalizer", "Lowercase", "NFD", "NFKD", "StripAccents"}
# These look no further than a character and the marks that follow it.
LOCAL_NORMALIZERS = _NEVER_COMPOSING | {"NFC", "NFKC", "Precompiled"}
# These form one grapheme with a space after them, and `Precompiled` replaces graphemes.
_PREFIXES = (
    *(*range(0x600, 0x606), 0x6DD, 0x70F, 0x890, 0x891, 0x8E2, 0xD4E, 0x110BD, 0x110CD, 0x111C2),
    *(0x111C3, 0x113D1, 0x1193F, 0x11941, 0x11A3A, *range(0x11A84, 0x11A8A), 0x11D46, 0x11F02),
)


class ByRegex(NamedTuple):
    """One of the named splits. With `phrases`, only its numbers are set apart."""

    split: Split
    phrases: bool
    byte_level: bool
    longest: int = 0  # bytes in a word, if there is a limit
    lone_hash: bool = False  # each # is a word


class BySpaceMarks(NamedTuple):
    """SentencePiece's way: each space becomes a mark, and one more may go before the text.

    `Metaspace` adds none to a text that has one. The older layout, a normalizer, adds it
    `regardless`.
    """

    prepend: Literal["regardless", "always", "first", "never"]
    split: bool


class ByWhitespace(NamedTuple):
    """A normalizer, and then a `splitter` that drops whitespace. `marked` words get a mark."""

    splitter: Json
    marked: bool


Shape = ByRegex | BySpaceMarks | ByWhitespace


def shape_of(json: Json) -> Shape | None:
    """Return the shape of this tokenizer, or None if the kernels do not implement it."""
    normalizers, splits = steps(json["normalizer"]), steps(json["pre_tokenizer"])
    if splits[:1] in ([{"type": "BertPreTokenizer"}], [{"type": "WhitespaceSplit"}]):
        return _by_whitespace(json["normalizer"], splits)
    if normalizers in ([_MARK_START, _MARK_SPACES], [_MARK_SPACES]):
        # Gemma splits at spaces after it has replaced them all.
        if all(step.get("pattern") == {"String": " "} and not step["invert"] for step in splits):
            return BySpaceMarks("regardless" if _MARK_START in normalizers else "never", False)
    elif normalizers in ([], [components.normalizer("nfc")]):
        return _metaspace(splits) or _by_regex(splits)
    return None


def is_byte_level(shape: Shape) -> bool:
    """Say whether the model's tokens are made of bytes, and not of characters."""
    return isinstance(shape, ByRegex) and shape.byte_level


def marks_spaces(shape: Shape) -> bool:
    """Say whether the model sees `SPACE_MARK` where the text has a space."""
    return isinstance(shape, BySpaceMarks) or (isinstance(shape, ByWhitespace) and shape.marked)


def _by_regex(splits: list[Json]) -> ByRegex | None:
    longest, lone_hash = 0, False
    if len(splits) > 1 and (limit := _LENGTH_LIMIT.fullmatch(_regex(splits[-1]))):
        splits, longest, lone_hash = splits[:-1], int(limit[2]), bool(limit[1])
    byte_level = bool(splits) and splits[-1]["type"] == "ByteLevel"
    if longest and not byte_level:
        return None
    whole = splits if byte_level else [*splits, _BYTE_LEVEL]
    if split := components.recognize(components.sequence(*whole)):
        return ByRegex(split, False, byte_level, longest, lone_hash)
    for split in _NUMBER_SPLITS:
        if splits == [components.split(split.numbers), _BYTE_LEVEL] and not longest:
            return ByRegex(split, True, True)
    return None


def _regex(step: Json) -> str:
    """Return the pattern of a `Split` that isolates its matches, or an empty string."""
    pattern: str = step.get("pattern", {}).get("Regex", "")
    return pattern if step == components.split(pattern) else ""


def _metaspace(splits: list[Json]) -> BySpaceMarks | None:
    if [(step["type"], step.get("replacement")) for step in splits] != [("Metaspace", SPACE_MARK)]:
        return None
    return BySpaceMarks(splits[0].get("prepend_scheme", "always"), splits[0].get("split", True))


def _by_whitespace(normalizer: Json | None, splits: list[Json]) -> ByWhitespace | None:
    splitter, *rest = splits
    kinds = [step["type"] for step in steps(normalizer)]
    # Text is cut before BERT's punctuation, of which NFC would join < and = to a mark.
    allowed = _NEVER_COMPOSING if splitter["type"] == "BertPreTokenizer" else LOCAL_NORMALIZERS
    marks = _metaspace(rest)
    if not allowed.issuperset(kinds) or (rest and not (marks and marks.prepend == "always")):
        return None
    if "Precompiled" in kinds and (len(kinds) > 1 or not _keeps_blanks(normalizer)):
        return None
    return ByWhitespace(splitter, bool(rest))


def _keeps_blanks(normalizer: Json | None) -> bool:
    """Whether a blank still separates two words. A precompiled table may hold any rule."""
    normalize = components.splitter(normalizer, None).normalizer.normalize_str
    probes = (before + blank for before in ("a", *map(chr, _PREFIXES)) for blank in BLANKS)
    return all(normalize(probe).endswith(tuple(BLANKS)) for probe in probes)


def split_name(pre_tokenizer: Json | None) -> str | None:
    """Return the name of a published byte-level split, if this is one with nothing varied."""
    split = components.recognize(pre_tokenizer)
    return split.name if split and split == Split(split.name) else None


def is_plain(token: Json) -> bool:
    """Say whether an added token matches exactly where its string is, and nowhere else."""
    flagged = token["single_word"] or token["lstrip"] or token["rstrip"]
    return not flagged and unicodedata.is_normalized("NFC", token["content"])


def ordinary_tokens(definition: Definition) -> list[Json]:
    """Return the added tokens that are not special, and so are matched in text."""
    return [token for token in definition.json["added_tokens"] if not token["special"]]


def overlapping_token(definition: Definition) -> str | None:
    """Return an added token that can share characters of a text with an ordinary one."""
    ordinary = {token["content"] for token in ordinary_tokens(definition)}
    everything = set(definition.added)
    for these, those in ((ordinary, everything), (everything, ordinary)):
        beginnings = {token[:stop] for token in those for stop in range(1, len(token))}
        sizes = {len(token) for token in those}
        for token in sorted(these):
            if any(token[start:] in beginnings for start in range(1, len(token))):
                return token
            for size, start in itertools.product(sizes, range(len(token))):
                if size < len(token) and token[start : start + size] in those:
                    return token
    return None
