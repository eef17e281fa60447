"""From texts or their counts to a tokenizer of any kind."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from tokenmill.errors import TokenmillError
from tokenmill.settings.tokenizer import TokenizerSettings
from tokenmill.settings.types import Engine
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer import arrays
from tokenmill.tokenizer.boundaries import with_boundaries
from tokenmill.tokenizer.components import Json
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.loading import origin
from tokenmill.tokenizer.training.kinds import trainer_for
from tokenmill.tokenizer.training.trainer import BaseTrainer, Batches, TrainingData

if TYPE_CHECKING:
    from tokenmill.tokenizer import utf16

_NOT_FOR_UTF16 = ("origin", "translations", "digits", "pattern", "reserved", "bos")


class Trained(NamedTuple):
    """A trained tokenizer, with the advice that its training gave."""

    definition: Definition
    warnings: list[str]


def train(data: TrainingData, sizes: Sequence[TokenizerSettings]) -> Iterator[Trained]:
    """Train tokenizers that have the same `family`. The smaller ones are cut from the largest."""
    largest = trainer_for(max(sizes, key=lambda settings: settings.vocab_size))
    learned = largest.learn(data)
    for settings in sizes:
        trainer = trainer_for(settings)
        json = trainer.tokenizer_json(learned)
        _check(json, trainer)
        definition = Definition(json).with_reserved(settings.reserved)
        yield Trained(with_boundaries(definition, settings), largest.warnings)


def data_of(
    batches: Batches, settings: TokenizerSettings, engine: Engine, threads: int
) -> TrainingData:
    """Return the training data for texts that have not been counted yet."""
    count = trainer_for(settings).count
    return TrainingData(batches, lambda: count(batches(), threads), engine, threads)


def train_texts(
    batches: Batches, settings: TokenizerSettings, engine: Engine, threads: int
) -> Json:
    """Count, train, and give the `tokenizer.json`."""
    (trained,) = train(data_of(batches, settings, engine, threads), [settings])
    return trained.definition.json


def train_documents(
    texts: Iterable[str], settings: TokenizerSettings, engine: Engine, threads: int
) -> tuple[Definition, int]:
    """Train or extend a tokenizer for `Tokenizer.train`. Also returns the size asked for."""
    if not settings.needs_sample:
        raise TokenmillError(
            "from: without `extend` there is nothing to learn. Use Tokenizer.load."
        )
    if settings.translations:
        raise TokenmillError("strategy: parity needs registers. Train it from a settings file.")
    if settings.extend:
        from tokenmill.tokenizer.training import extension

        base = origin.load_published(settings, origin.locate(settings).files)
        grown = extension.extend(base, settings, arrays.text_batches(texts), threads)
        return origin.completed(grown, settings), origin.planned_size(base, settings)
    # A generator gives its texts once, and these two read them again.
    if iter(texts) is texts and (settings.trains_in_library(engine) or settings.kind.reads_texts):
        texts = list(texts)
    data = data_of(lambda: arrays.text_batches(texts), settings, engine, threads)
    return next(train(data, [settings])).definition, settings.vocab_size


def train_utf16(
    texts: Iterable[str], settings: TokenizerSettings, engine: Engine, threads: int
) -> tuple["utf16.Stored", int]:
    """Train a BPE over the bytes of UTF-16. Also returns the size that was asked for."""
    from tokenmill.tokenizer import utf16

    usual = TokenizerSettings()
    if any(getattr(settings, key) != getattr(usual, key) for key in ("model", "oov", "normalizer")):
        raise TokenmillError("alphabet: utf-16 needs model bpe, oov split and no normalizer.")
    if any(getattr(settings, key) for key in _NOT_FOR_UTF16):
        raise TokenmillError(
            "alphabet: utf-16 takes no from, parity, digits, pattern, reserved or bos."
        )
    data = data_of(lambda: arrays.text_batches(texts), settings, "fast", threads)
    counts = data.counts()
    words = Ragged.from_bytes([word.encode("utf-16-le") for word in counts.words.texts()])
    size = settings.vocab_size - len(settings.special_tokens + settings.added_tokens)
    bare = replace(
        settings, special_tokens=(), added_tokens=(), eos=None, pad=None, vocab_size=size
    )
    (trained,) = train(data._replace(counts=lambda: counts._replace(words=words)), [bare])
    model = trained.definition.json["model"]
    stored = utf16.Stored(
        settings.pretokenizer,
        settings.special_tokens,
        settings.added_tokens,
        eos=settings.with_usual_tokens().eos,
        pad=settings.with_usual_tokens().pad,
        tokens=sorted(model["vocab"], key=model["vocab"].get),
        merges=[(left, right) for left, right in model["merges"]],
    )
    return stored, settings.vocab_size


def _check(json: Json, trainer: BaseTrainer) -> None:
    """Refuse what shows only once the tokens are known."""
    settings = trainer.settings
    if (size := len(json["model"]["vocab"]) + settings.reserved) > settings.vocab_size:
        raise TokenmillError(
            f"vocab_size is {settings.vocab_size:,}, but the reserved tokens and the sample's "
            f"alphabet take {size:,} already. Raise it."
        )
    for token in trainer.reachable_specials(json["model"]):
        fix = "Make `pattern` cut it apart." if settings.pattern else "Spell it like <|name|>."
        raise TokenmillError(
            f"special_tokens: this {settings.model} tokenizer would turn ordinary text into "
            f"{token!r}. {fix}"
        )
