"""What every kind's trainer is given, and what it must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tokenmill.settings.tokenizer import TokenizerSettings
from tokenmill.settings.types import Engine
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import Json, Split
from tokenmill.tokenizer.kernels.counts import Counts

# What can complete a pre-token from a piece of one: of 're, of 'll, of spaces up to a line end.
_CONTEXTS = [(before, after) for before in ("", "a", "!") for after in ("", "e", "l", "\n")]

# Gives the same texts on each call.
Batches = Callable[[], Iterable[Ragged]]
Merges = Sequence[tuple[str, str]]


class Language(NamedTuple):
    """The texts that `strategy: parity` has of one language."""

    sample: Batches
    translations: Ragged  # The same texts for every language.


class TrainingData(NamedTuple):
    """The sample as texts and as counted words, with the engine and threads to train on."""

    batches: Batches
    counts: Callable[[], Counts]  # A call, so that a trainer can free them when it is done.
    engine: Engine
    threads: int
    languages: Mapping[str, Language] = {}  # Only where the settings name `translations`.


class Learned(NamedTuple):
    """A vocabulary with its merges or, for Unigram, its scores."""

    vocab: dict[str, int]
    merges: Merges = ()
    scores: Sequence[float] = ()


class BaseTrainer(ABC):
    """Trains one kind of tokenizer.

    A trainer imports Numba only to learn: the planner and `engine: reference` do without it.
    """

    def __init__(self, settings: TokenizerSettings) -> None:
        self.settings, self.split = settings, Split.of(settings)
        self.size = settings.vocab_size - settings.reserved
        self.warnings: list[str] = []

    @abstractmethod
    def learn(self, data: TrainingData) -> Learned:
        """Learn up to `size` tokens, or fewer if the sample cannot fill them."""

    @abstractmethod
    def alphabet(self) -> list[str]:
        """Return the tokens that spell any byte."""

    @abstractmethod
    def pre_tokenizer(self) -> Json:
        """Return the `pre_tokenizer` of the saved file."""

    @abstractmethod
    def model(self, learned: Learned) -> Json:
        """Return the `model` of the saved file."""

    @abstractmethod
    def decoder(self) -> Json:
        """Return the `decoder` of the saved file."""

    @abstractmethod
    def reachable_specials(self, model: Json) -> Iterable[str]:
        """Return the special tokens that the trained model could make of ordinary text.

        The settings refuse a token that is one pre-token. Left are those that are part of one,
        and those that a model reads as its own spelling of other text: `Ġ!`, `##ing`, `<0x41>`.
        """

    def count(self, batches: Iterable[Ragged], threads: int, *, phrases: bool = False) -> Counts:
        """Count the pre-tokens of these texts, or with `phrases` the text between numbers."""
        from tokenmill.tokenizer.training.count import count_texts

        return count_texts(batches, self.split, self.settings.normalizer, threads, phrases=phrases)

    def draft(self) -> Json:
        """Return the `tokenizer.json` before anything is learned, which shows its shape."""
        tokens = dict.fromkeys(self.first_tokens() + self.alphabet())
        vocab = {token: index for index, token in enumerate(tokens)}
        return self.tokenizer_json(Learned(vocab, scores=[0.0] * len(vocab)))

    def first_tokens(self) -> list[str]:
        """Return the tokens that take the lowest ids, in order."""
        return list(dict.fromkeys(self.settings.special_tokens + self.settings.added_tokens))

    def in_a_pretoken(self, text: str, spelling: str) -> bool:
        """Say whether the split can leave `text` whole, which the model writes as `spelling`."""
        split = components.splitter(None, self.pre_tokenizer()).pre_tokenizer.pre_tokenize_str
        return any(spelling in piece for a, b in _CONTEXTS for piece, _ in split(a + text + b))

    def tokenizer_json(self, learned: Learned) -> Json:
        """Return the whole `tokenizer.json` for what was learned."""
        added = [
            components.added_token(
                token, learned.vocab[token], token in self.settings.special_tokens
            )
            for token in self.first_tokens()
        ]
        return {
            "version": "1.0",
            "truncation": None,
            "padding": None,
            "added_tokens": added,
            "normalizer": components.normalizer(self.settings.normalizer),
            "pre_tokenizer": self.pre_tokenizer(),
            "post_processor": None,
            "decoder": self.decoder(),
            "model": self.model(learned),
        }
