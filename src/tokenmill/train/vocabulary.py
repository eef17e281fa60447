"""What both trainers share: the tokens that come first, and the `tokenizer.json` they fill."""

from collections.abc import Sequence

from tokenmill.config.model import TokenizerSettings
from tokenmill.errors import TokenmillError
from tokenmill.tokenizer import shape
from tokenmill.tokenizer.shape import BYTE_SYMBOLS, Json


def reserved_tokens(settings: TokenizerSettings) -> list[str]:
    """The tokens that take the lowest ids, in order."""
    for token in settings.added_tokens:
        if not token.isascii() and set(token) <= set(BYTE_SYMBOLS):
            raise TokenmillError(
                f"tokenizer.added_tokens: {token!r} would not decode to itself, because a "
                "byte-level vocabulary uses its characters to spell other bytes. Remove it."
            )
    return list(dict.fromkeys(settings.special_tokens + settings.added_tokens))


def tokenizer_json(
    settings: TokenizerSettings, vocab: dict[str, int], merges: Sequence[Sequence[str]]
) -> Json:
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    added = [
        {"id": vocab[token], "content": token, **plain, "special": token in settings.special_tokens}
        for token in reserved_tokens(settings)
    ]
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": added,
        "normalizer": shape.normalizer(settings.normalizer),
        "pre_tokenizer": shape.pre_tokenizer(settings.pretokenizer),
        "post_processor": None,
        "decoder": shape.byte_level(use_regex=True),
        "model": {
            "type": "BPE",
            "dropout": None,
            "unk_token": None,
            "continuing_subword_prefix": None,
            "end_of_word_suffix": None,
            "fuse_unk": False,
            "byte_fallback": False,
            "ignore_merges": False,
            "vocab": vocab,
            "merges": [list(pair) for pair in merges],
        },
    }
