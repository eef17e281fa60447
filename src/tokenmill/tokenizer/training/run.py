"""From texts or their counts to a tokenizer of any kind."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokenmill.errors import TokenmillError
from tokenmill.settings.tokenizer import TokenizerSettings
from tokenmill.settings.types import Engine
from tokenmill.tokenizer.boundaries import with_boundaries
from tokenmill.tokenizer.components import Json
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.training.append import with_reserved
from tokenmill.tokenizer.training.kinds import trainer_for
from tokenmill.tokenizer.training.trainer import BaseTrainer, Batches, TrainingData


class Trained(NamedTuple):
    definition: Definition
    warnings: list[str]


def train(data: TrainingData, sizes: Sequence[TokenizerSettings]) -> Iterator[Trained]:
    """Train tokenizers that have the same `family`. Only the largest is really learned."""
    largest = trainer_for(max(sizes, key=lambda settings: settings.vocab_size))
    learned = largest.learn(data)
    for settings in sizes:
        trainer = trainer_for(settings)
        json = trainer.tokenizer_json(learned)
        _check(json, trainer)
        definition = with_reserved(Definition(json), settings.reserved)
        yield Trained(with_boundaries(definition, settings), largest.warnings)


def data_of(
    batches: Batches, settings: TokenizerSettings, engine: Engine, threads: int
) -> TrainingData:
    """For texts that have not been counted yet."""
    count = trainer_for(settings).count
    return TrainingData(batches, lambda: count(batches(), threads), engine, threads)


def train_texts(
    batches: Batches, settings: TokenizerSettings, engine: Engine, threads: int
) -> Json:
    """Count, train, and give the `tokenizer.json`."""
    (trained,) = train(data_of(batches, settings, engine, threads), [settings])
    return trained.definition.json


def _check(json: Json, trainer: BaseTrainer) -> None:
    """Refuse what shows only once the tokens are known."""
    settings = trainer.settings
    if (size := len(json["model"]["vocab"]) + settings.reserved) > settings.vocab_size:
        raise TokenmillError(
            f"vocab_size is {settings.vocab_size:,}, but the reserved tokens and the sample's "
            f"alphabet take {size:,} already. Raise it."
        )
    for token in trainer.reachable_specials(json["model"]):
        cure = "Make `pattern` cut it apart." if settings.pattern else "Spell it like <|name|>."
        raise TokenmillError(
            f"special_tokens: this {settings.model} tokenizer would turn ordinary text into "
            f"{token!r}. {cure}"
        )
