"""A tokenizer as tiktoken takes it: ranks, a pattern and special tokens.

tiktoken knows no merges. It joins the two neighbours whose joined bytes have the lowest id, so
only some BPE tokenizers keep their ids there. The others are refused.
"""

import base64
import re
from typing import NamedTuple

from tokenmill.errors import TokenmillError
from tokenmill.tokenizer.components import BYTE_SYMBOLS, GPT2_PATTERN, Json, steps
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
    json = definition.json
    if json["model"]["type"] != "BPE":
        raise refusal(f"it is {json['model']['type']}, not BPE")
    if json["normalizer"]:
        raise refusal("it has a normalizer")
    if ordinary := definition.added.keys() - definition.specials.keys():
        raise refusal(f"its added token {min(ordinary)!r} is not special")
    pattern = _pattern(json["pre_tokenizer"])
    vocab = _ordinary_vocab(definition)
    _check_merges(json["model"], vocab)
    ranks = {bytes(map(_BYTES.__getitem__, token)): rank for token, rank in vocab.items()}
    return TiktokenEncoding(ranks, pattern, definition.specials)


def refusal(reason: str) -> TokenmillError:
    """Return the error for a tokenizer that tiktoken cannot reproduce."""
    return TokenmillError(
        f"export: tiktoken would give other ids than this tokenizer, since {reason}.\n"
        "Take `tiktoken` out of `export`, or use a byte-level BPE without that."
    )


def _pattern(pre_tokenizer: Json | None) -> str:
    match steps(pre_tokenizer):
        case [{"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}]:
            return GPT2_PATTERN
        case [
            {"pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
        ]:
            _check_pattern(pattern)
            return pattern
    raise refusal("its pre-tokenizer is not one regex over bytes")


def _check_pattern(pattern: str) -> None:
    from tokenizers import Regex, pre_tokenizers

    shared = _SHARED_SYNTAX.match(pattern)
    if shared and (rest := pattern[shared.end() :]):
        raise refusal(f"the two read its pattern differently from {rest[:12]!r} on")
    unmatched = pre_tokenizers.Split(Regex(pattern), "removed").pre_tokenize_str
    for text in (first + second for first in ("", *_PROBES) for second in _PROBES):
        if left := unmatched(text):
            raise refusal(f"its pattern does not match {left[0][0]!r}, which tiktoken would drop")


def _ordinary_vocab(definition: Definition) -> dict[str, int]:
    """The tokens that are not special, in the order of their ids."""
    model = definition.json["model"]
    entries = sorted(model["vocab"].items(), key=lambda entry: entry[1])
    vocab = {token: index for token, index in entries if token not in definition.specials}
    marked = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
    if marked or set("".join(vocab)) - _BYTES.keys():
        raise refusal("its tokens are not plain bytes")
    if _BYTES.keys() - vocab.keys():
        raise refusal("its vocabulary lacks some bytes")
    return vocab


def _check_merges(model: Json, vocab: dict[str, int]) -> None:
    """Each token must come from the merge that tiktoken would make, in the order of the ids.

    Further merges for a token do no harm: their two halves never stand side by side.
    """
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    places = {tuple(pair): place for place, pair in enumerate(pairs)}
    before = -1
    for token in vocab:
        halves = tuple(last_merge(token, vocab))
        # No merge leads to it, and both libraries look a whole pre-token up first.
        if len(token) == 1 or (len(halves) > 2 and model.get("ignore_merges")):
            continue
        if places.get(halves, -1) <= before:
            raise refusal(f"its merges do not follow from its ids, as for the token {token!r}")
        before = places[halves]
