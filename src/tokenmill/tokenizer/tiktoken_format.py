"""A tokenizer as tiktoken takes it: ranks, a pattern and special tokens.

tiktoken knows no merges. It joins the two neighbours whose joined bytes have the lowest id, so
only some BPE tokenizers keep their ids there. The others are refused.
"""

import base64
import re
from functools import partial
from typing import NamedTuple

from tokenmill.errors import TokenmillError
from tokenmill.settings.tokenizer import UNK
from tokenmill.tokenizer.components import BYTE_SYMBOLS, Json, explicit_steps, steps
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.loading.vocab_files import last_merge

_BYTES = {symbol: byte for byte, symbol in enumerate(BYTE_SYMBOLS)}
_ESCAPE = r"\\(?:[pP]\{\w+\}|[sSrnt]|[^\w<>])"
# The regex syntax that means the same to tiktoken's engine and to that of `tokenizers`. It leaves
# out anchors and `{1,3}+`, for instance.
_SHARED_SYNTAX = re.compile(
    rf"(?:{_ESCAPE}|\[(?:{_ESCAPE}|(?!&&|--|~~)[^\\\[\]])+\]|\((?:\?(?:i?:|[=!])|(?!\?))"
    r"|\{\d+(?:,\d*)?\}(?![+?])|[^\\\[({^$])*"
)
# tiktoken drops text that its pattern does not match, so that is tried on each pair of these.
_PROBES = "aZǅʰ中1½Ⅷ\u0301\u0903 \t\r\n\xa0\u2028'.-_(<€😀\x00\u200d\ue000\U0010ffff"


class OtherIds(TokenmillError):
    """The library that reads this `export` cannot reproduce the tokenizer."""

    def __init__(self, export: str, reason: str) -> None:
        library = "llama.cpp" if export == "gguf" else export
        super().__init__(
            f"export: {library} would give other ids than this tokenizer, since {reason}.\n"
            f"Take `{export}` out of `export`, or use a byte-level BPE without that."
        )
        self.reason = reason


_refusal = partial(OtherIds, "tiktoken")


class TiktokenEncoding(NamedTuple):
    """The arguments of `tiktoken.Encoding`."""

    ranks: dict[bytes, int]
    pattern: str
    special_tokens: dict[str, int]

    def ranks_file(self) -> bytes:
        """Return the bytes of a `.tiktoken` file, with a base64 token and its rank on each line."""
        entries = self.ranks.items()
        return b"".join(b"%b %d\n" % (base64.b64encode(token), rank) for token, rank in entries)


def to_tiktoken(definition: Definition) -> TiktokenEncoding:
    """Convert the tokenizer, or raise an error that says why tiktoken would give other ids."""
    json, vocab = definition.json, byte_vocab(definition, "tiktoken")
    if ordinary := definition.added.keys() - definition.specials.keys():
        raise _refusal(f"its added token {min(ordinary)!r} is not special")
    if _BYTES.keys() - vocab.keys():
        raise _refusal("its vocabulary lacks some bytes")
    pattern = _pattern(json["pre_tokenizer"])
    _check_merges(json["model"], vocab)
    ranks = {bytes(map(_BYTES.__getitem__, token)): rank for token, rank in vocab.items()}
    return TiktokenEncoding(ranks, pattern, definition.specials)


def byte_vocab(definition: Definition, export: str) -> dict[str, int]:
    """Return the tokens that are not added, by their ids. Refuse all but a plain byte-level BPE."""
    model = definition.json["model"]
    if model["type"] != "BPE":
        raise OtherIds(export, f"it is {model['type']}, not BPE")
    if steps(definition.json["normalizer"]):
        raise OtherIds(export, "it has a normalizer")
    entries = sorted(model["vocab"].items(), key=lambda entry: entry[1])
    vocab = {token: index for token, index in entries if token not in definition.added}
    marked = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    if marked or set("".join(vocab)) - _BYTES.keys():
        raise OtherIds(export, "its tokens are not plain bytes")
    # The draft for `oov: approximation` still has the bytes that training will leave out.
    unknown = model.get("unk_token")
    if unknown == UNK or (unknown and _BYTES.keys() - model["vocab"].keys()):
        raise OtherIds(export, "its unknown token stands for some bytes")
    return vocab


def _pattern(pre_tokenizer: Json | None) -> str:
    match explicit_steps(pre_tokenizer):
        case [
            {"pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
        ]:
            _check_pattern(pattern)
            return pattern
    raise _refusal("its pre-tokenizer is not one regex over bytes")


def unshared_syntax(pattern: str) -> str:
    """Return the first part of a regex that tiktoken and `tokenizers` may read differently."""
    return _SHARED_SYNTAX.sub("", pattern, count=1)[:12]


def _check_pattern(pattern: str) -> None:
    from tokenizers import Regex, pre_tokenizers

    if rest := unshared_syntax(pattern):
        raise _refusal(f"the two read its pattern differently from {rest!r} on")
    unmatched = pre_tokenizers.Split(Regex(pattern), "removed").pre_tokenize_str
    for text in (first + second for first in ("", *_PROBES) for second in _PROBES):
        if left := unmatched(text):
            raise _refusal(f"its pattern does not match {left[0][0]!r}, which tiktoken would drop")


def _check_merges(model: Json, vocab: dict[str, int]) -> None:
    """Each token must come from the merge that tiktoken would make, in the order of the ids.

    Further merges for a token do no harm: their two halves never stand side by side.
    """
    places = {tuple(pair): place for place, pair in enumerate(model["merges"])}
    before = -1
    for token in vocab:
        halves = tuple(last_merge(token, vocab))
        # No merge leads to it, and both libraries look a whole pre-token up first.
        if len(token) == 1 or (len(halves) > 2 and model.get("ignore_merges")):
            continue
        if places.get(halves, -1) <= before:
            raise _refusal(f"its merges do not follow from its ids, as for the token {token!r}")
        before = places[halves]
