"""What `Tokenizer.train` does. Each function gives a tokenizer and the size that was asked for."""

from collections.abc import Iterable

from msgspec.structs import replace

from tokenmill.errors import TokenmillError
from tokenmill.settings.tokenizer import EOS, PAD, TokenizerSettings
from tokenmill.settings.types import Engine
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer import arrays, utf16
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.loading import origin
from tokenmill.tokenizer.training import extension, imported, run

_NOT_FOR_UTF16 = ("origin", "translations", "digits", "pattern", "reserved", "bos")


def tokenizer(
    texts: Iterable[str], settings: TokenizerSettings, engine: Engine, threads: int
) -> tuple[Definition, int]:
    if not settings.needs_sample:
        raise TokenmillError(
            "from: without `extend` there is nothing to learn. Use Tokenizer.load."
        )
    if settings.translations:
        raise TokenmillError("strategy: parity needs registers. Train it from a settings file.")
    if settings.extend:
        base = imported.load_base(settings, origin.locate(settings).files)
        grown = extension.extend(base, settings, arrays.text_batches(texts), threads)
        return imported.completed(grown, settings), imported.planned_size(base, settings)
    # A generator gives its texts once, and these two read them again.
    if iter(texts) is texts and (settings.trains_in_library(engine) or settings.kind.reads_texts):
        texts = list(texts)
    data = run.data_of(lambda: arrays.text_batches(texts), settings, engine, threads)
    return next(run.train(data, [settings])).definition, settings.vocab_size


def utf16_tokenizer(
    texts: Iterable[str], settings: TokenizerSettings, engine: Engine, threads: int
) -> tuple[utf16.Stored, int]:
    usual = TokenizerSettings()
    if any(getattr(settings, key) != getattr(usual, key) for key in ("model", "oov", "normalizer")):
        raise TokenmillError("alphabet: utf-16 needs model bpe, oov split and no normalizer.")
    if any(getattr(settings, key) for key in _NOT_FOR_UTF16):
        raise TokenmillError(
            "alphabet: utf-16 takes no from, parity, digits, pattern, reserved or bos."
        )
    data = run.data_of(lambda: arrays.text_batches(texts), settings, "fast", threads)
    counts = data.counts()
    words = Ragged.from_bytes([word.encode("utf-16-le") for word in counts.words.texts()])
    size = settings.vocab_size - len(settings.special_tokens + settings.added_tokens)
    bare = replace(
        settings, special_tokens=(), added_tokens=(), eos=None, pad=None, vocab_size=size
    )
    (trained,) = run.train(data._replace(counts=lambda: counts._replace(words=words)), [bare])
    model = trained.definition.json["model"]
    stored = utf16.Stored(
        settings.pretokenizer,
        settings.special_tokens,
        settings.added_tokens,
        eos=settings.eos or (EOS if EOS in settings.special_tokens else None),
        pad=settings.pad or (PAD if PAD in settings.special_tokens else None),
        tokens=sorted(model["vocab"], key=model["vocab"].get),
        merges=[(left, right) for left, right in model["merges"]],
    )
    return stored, settings.vocab_size
