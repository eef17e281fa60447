"""Tokenizers that come as a bare vocabulary: `vocab.json` with `merges.txt`, or tiktoken ranks."""

import base64
import itertools
import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from tokenmill.errors import TokenmillError
from tokenmill.settings.tokenizer import SPECIAL_TOKENS, TokenizerSettings
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import BYTE_SYMBOLS, Json

# In byte symbols: punctuation before a line end or a letter, which the `gpt2` split cuts apart.
_CROSSES_GPT2_SPLIT = re.compile(r"[!-&(-/:-@\[-`{-~][ĊA-Za-z]")


def from_merges(vocab: Json, merges: Path, settings: TokenizerSettings, listed: list[Json]) -> Json:
    """Build a `tokenizer.json` from a byte-level vocabulary, its merges and `listed` tokens."""
    if not all(type(index) is int and index >= 0 for index in vocab.values()):
        raise TokenmillError(f"{merges.with_name('vocab.json')}: expected tokens with their ids.")
    pairs = []
    for number, line in enumerate(read_text(merges).split("\n"), 1):
        if not line.strip(" ") or (number == 1 and line.startswith("#version")):
            continue
        pair = line.strip(" ").split(" ")
        if len(pair) != 2 or not all(token in vocab for token in (*pair, "".join(pair))):
            raise TokenmillError(
                f"{merges}, line {number}: expected two tokens that vocab.json has, apart and "
                f"joined, but found {line[:60]!r}. Only byte-level BPE can be loaded this way."
            )
        pairs.append(pair)
    # A model that has tokens beyond its vocab.json needs none of our default ones.
    has_own = any(token["content"] not in vocab for token in listed)
    if has_own and settings.special_tokens == SPECIAL_TOKENS:
        settings = replace(settings, special_tokens=())
    return _tokenizer_json({"type": "BPE", "vocab": vocab, "merges": pairs}, settings, listed)


def from_ranks(path: Path, settings: TokenizerSettings) -> Json:
    """Return the `tokenizer.json` of a tiktoken file."""
    return _tokenizer_json(model_of_ranks(_read_ranks(path)), settings, [])


def model_of_ranks(vocab: dict[str, int]) -> Json:
    """Return the BPE model with the merges that these ranks imply."""
    halves = [last_merge(token, vocab) for token in vocab if len(token) > 1]
    merges = [parts for parts in halves if len(parts) == 2]
    # tiktoken looks a whole pre-token up first, which shows only where no merge leads to it.
    whole_words = len(merges) < len(halves)
    return {"type": "BPE", "ignore_merges": whole_words, "vocab": vocab, "merges": merges}


def read_json(path: Path) -> Json:
    """Return a file that holds one JSON object."""
    try:
        found = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise TokenmillError(f"{path}, line {error.lineno}: broken JSON ({error.msg}).") from None
    if not isinstance(found, dict):
        raise TokenmillError(f"{path}: expected a JSON object.")
    return found


def read_text(path: Path) -> str:
    """Return the text of one of a tokenizer's files."""
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise TokenmillError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise TokenmillError(
            f"{path}: not UTF-8 text. Expected a tokenizer.json, a vocab.json with merges.txt, "
            "a tiktoken ranks file or a SentencePiece model."
        ) from None


def _read_ranks(path: Path) -> dict[str, int]:
    """Tokens in byte symbols, in the order of their ranks."""
    tokens: dict[int, str] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            token, rank = line.split()
            spelt = base64.b64decode(token, validate=True).decode("latin-1").translate(BYTE_SYMBOLS)
            if not rank.isdecimal() or tokens.setdefault(int(rank), spelt) != spelt:
                raise ValueError(rank)
        except ValueError:
            raise TokenmillError(
                f"{path}, line {number}: expected a base64 token and a rank of its own, as in a "
                f"tiktoken file, but found {line[:60]!r}."
            ) from None
    vocab = {tokens[rank]: rank for rank in sorted(tokens)}
    if missing := [byte for byte, symbol in enumerate(BYTE_SYMBOLS) if symbol not in vocab]:
        raise TokenmillError(f"{path}: no rank for the byte {missing[0]:#04x}. Is the file whole?")
    return vocab


def last_merge(token: str, ranks: Mapping[str, float]) -> list[str]:
    """Merge as tiktoken does, down to two parts if it gets that far.

    Wherever a token forms in a text, its bytes take the same steps as they do alone.
    """
    parts, never = list(token), sys.maxsize
    found = [ranks.get(token[at : at + 2], never) for at in range(len(token) - 1)]
    while len(parts) > 2 and (best := min(found)) != never:
        at = found.index(best)
        del found[at]
        parts[at] += parts.pop(at + 1)
        if at:
            found[at - 1] = ranks.get(parts[at - 1] + parts[at], never)
        if at < len(found):
            found[at] = ranks.get(parts[at] + parts[at + 1], never)
    return parts


def _check_split(vocab: dict[str, int], settings: TokenizerSettings) -> None:
    """Refuse the default split for a vocabulary that was plainly trained with another."""
    if settings.pretokenizer != "gpt2" or settings.pattern:
        return
    # Tokens in brackets are control tokens, which no split has to produce.
    ordinary = (token for token in vocab if token[:1] + token[-1:] not in ("<>", "[]"))
    crossing = list(filter(_CROSSES_GPT2_SPLIT.search, ordinary))
    if len(crossing) > max(len(vocab) // 200, 5):
        raise TokenmillError(
            f"pretokenizer: {settings.origin} has {len(crossing):,} tokens, such as "
            f"{crossing[0]!r}, that the gpt2 split cuts apart. Name the split that it was trained "
            "with: llama3, qwen3, qwen3.5, o200k or a `pattern`."
        )


def _tokenizer_json(model: Json, settings: TokenizerSettings, listed: list[Json]) -> Json:
    vocab = model["vocab"]
    _check_split(vocab, settings)
    free = itertools.count(max(vocab.values(), default=-1) + 1)
    flags = {token["content"]: token for token in listed}
    names = dict.fromkeys((*flags, *settings.special_tokens, *settings.added_tokens))
    ids = {token: vocab[token] if token in vocab else next(free) for token in names}
    if len(vocab) <= max(vocab.values(), default=-1):
        # The reference would number added tokens from the count of the others, and clash.
        vocab = vocab | ids
    return {
        "added_tokens": [
            components.added_token(token, index, token in settings.special_tokens)
            | flags.get(token, {})
            for token, index in ids.items()
        ],
        "normalizer": components.normalizer(settings.normalizer),
        "pre_tokenizer": components.Split.of(settings).pre_tokenizer(),
        "decoder": components.byte_level(use_regex=True),
        "model": model | {"vocab": vocab},
    }
