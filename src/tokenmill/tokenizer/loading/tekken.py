"""Mistral's `tekken.json` as a `tokenizer.json`. It holds tiktoken's ranks, after special ids."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from tokenmill.errors import TokenmillError
from tokenmill.settings.pattern import check_pattern
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import BYTE_SYMBOLS, Json
from tokenmill.tokenizer.loading.vocab_files import model_of_ranks
from tokenmill.tokenizer.tiktoken_format import unshared_syntax

_NAMES = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
# Up to version 7, a file need not list its special tokens.
_UNLISTED = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS]
    [/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX]
    [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]""".split()  # noqa: SIM905


class _Config(Struct):
    pattern: str
    default_vocab_size: int
    default_num_special_tokens: Annotated[int, Meta(ge=0, lt=100_000)]


class _Token(Struct):
    rank: int
    token_bytes: bytes = b""
    token_str: str | None = None


class _File(Struct):
    config: _Config
    vocab: list[_Token]
    special_tokens: list[_Token] | None = None


def convert(found: Json, path: Path) -> tuple[Json, dict[str, str]]:
    """Return the `tokenizer.json` and the named tokens, for what was read from a `tekken.json`."""
    try:
        file = msgspec.convert(found, _File)
    except msgspec.ValidationError as error:
        raise TokenmillError(f"{path}: not a whole tekken.json ({error}).") from None
    pattern, count = file.config.pattern, file.config.default_num_special_tokens
    check_pattern(pattern, str(path))
    if rest := unshared_syntax(pattern):
        raise TokenmillError(f"{path}: `tokenizers` reads its pattern otherwise from {rest!r} on.")
    listed = {token.token_str: token.rank for token in file.special_tokens or ()}
    specials = listed or {name: index for index, name in enumerate(_UNLISTED)}
    specials |= {f"<SPECIAL_{index}>": index for index in range(len(specials), count)}
    # The file may have more ranks than its models use.
    ranks = {
        token.token_bytes.decode("latin-1").translate(BYTE_SYMBOLS): count + token.rank
        for token in file.vocab[: file.config.default_vocab_size - count]
    }
    vocab = specials | ranks
    ids = list(vocab.values())
    is_whole = len(ids) == file.config.default_vocab_size and ranks.keys() >= set(BYTE_SYMBOLS)
    if not is_whole or ids != list(range(len(ids))):
        raise TokenmillError(f"{path}: it needs all bytes, and one token for each id, in order.")
    json = {
        "added_tokens": [components.added_token(str(t), i, True) for t, i in specials.items()],
        "pre_tokenizer": components.Split(pattern=pattern).pre_tokenizer(),
        "decoder": components.byte_level(use_regex=True),
        "model": model_of_ranks(ranks) | {"vocab": vocab},
    }
    return json, {key: token for key, token in _NAMES.items() if token in specials}
