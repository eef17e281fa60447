"""The tokenizer that `from` names, with the tokens that the settings add to it."""

from pathlib import Path

from msgspec import structs

from tokenmill.settings.tokenizer import TokenizerSettings
from tokenmill.tokenizer import components
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.loading import origin


def load(settings: TokenizerSettings, files: dict[str, Path]) -> Definition:
    """Load the tokenizer with all that the settings add, except what `extend` would learn."""
    return completed(load_base(settings, files), settings)


def load_base(settings: TokenizerSettings, files: dict[str, Path]) -> Definition:
    """Load the tokenizer as it was published."""
    return origin.load_published(settings, files)


def completed(base: Definition, settings: TokenizerSettings) -> Definition:
    """The tokenizer with the special, added and reserved tokens of the settings, in their roles."""
    if settings.grows:
        base = base.with_tokens(settings.new_special_tokens, settings.added_tokens)
        base = base.with_reserved(settings.reserved, settings.multiple_of or 1)
    return origin.configured(base, settings)


def planned_size(base: Definition, settings: TokenizerSettings) -> int:
    """The vocabulary's size, if the sample gives all the tokens that `extend` asks for."""
    unpadded = structs.replace(settings, multiple_of=None, bos=None, eos=None, pad=None)
    size = completed(base, unpadded).vocab_size
    size += settings.extend or 0
    return size + -size % (settings.multiple_of or 1)


def old_pieces(base: Definition, grown: Definition) -> dict[str, list[int]]:
    """For each new id, the old ids that its text had."""
    json = base.json
    old = components.splitter(json["normalizer"], json["pre_tokenizer"], json["model"])

    def pieces(token: str) -> list[int]:
        if token in grown.added:
            return list(old.encode(token).ids)
        return [piece.id for piece in old.model.tokenize(token)]

    new = sorted((index, token) for token, index in grown.vocab.items() if index >= base.vocab_size)
    return {str(index): pieces(token) for index, token in new}
