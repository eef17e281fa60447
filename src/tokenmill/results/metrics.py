"""The files under stats/, as `docs/report.md` defines them. A tokenizer's key is its folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from tokenmill.layout import tokenizer_folder
from tokenmill.storage.files import write_json

MAIN = tokenizer_folder(None)
# With `extend`, the tokenizer as it was imported.
BASE = tokenizer_folder("base")

# What the figures about a model assume.
TOKENS_PER_PARAMETER = 20
MODEL_WIDTH = 2048
CONTEXT_TOKENS = 8192
# An id with fewer uses than this in the training bins is hardly used.
FEW_USES = 10
# Fewer documents, or groups of translations, give no interval.
FEW_DOCUMENTS = 5
# A smaller lead is a tie, however sure it is.
SMALLEST_LEAD = 0.01

# What counts as a word, in the figures and in the lab.
# Spelt out, because `\w` changes with Python's version and leaves out combining marks.
# Both Python and JavaScript read this as the inside of a character class.
_SEPARATORS = (
    # ASCII and Latin-1, but for digits and letters, which include ª, µ and º.
    r"\x00-/:-@\[-`{-\xa9\xab-\xb4\xb6-\xb9\xbb-\xbf\xd7\xf7"
    r"\u0589\u060c\u061b\u061f\u06d4\u0964\u0965\u0f0b-\u0f14\u104a\u104b\u1361-\u1368\u17d4\u17d5"
    # Punctuation and symbols, but for the two joiners, raised and lowered signs, and ℓ, Ω or ℝ.
    r"\u2000-\u200b\u200e-\u206f\u20a0-\u2101\u2103\u2109\u2116\u2122\u2139\u2190-\u2bff"
    r"\u3000-\u3004\u3008-\u3020\ufe00-\ufe0f\ufeff\uff01-\uff0f\uff1a-\uff20"
    "\U0001f000-\U0001faff"  # emoji
)
# Joiners belong to a Persian or Devanagari word. Between emoji, they and a flag's tags make none.
_JOINERS = "\u200c\u200d\U000e0020-\U000e007f"

WORD_RUN = f"[^{_SEPARATORS}]+"
# A run is a word if this is found in it.
WORD_LETTER = f"[^{_JOINERS}]"

# Which text a register was measured on. Where too little is held out, it is "unsampled" if some
# training documents are not in the sample. It is "training" if there is nothing but sampled text.
Basis = Literal["held_out", "unsampled", "training", "evaluation"]


class Scores(Struct):
    """One tokenizer on some text. A ratio is null where there is nothing to divide by."""

    bytes: int
    characters: int
    words: int
    tokens: int
    bytes_per_token: float | None
    characters_per_token: float | None
    tokens_per_word: float | None
    whole_word_rate: float | None
    round_trip_rate: float | None
    unknown_rate: float | None
    bits_per_byte: float | None
    renyi_efficiency: float | None


class Point(Struct):
    """What a tokenizer would give if its merge list had stopped early."""

    vocab_size: int
    bytes_per_token: float
    embedding_parameters: int
    context_bytes: int


class LongToken(Struct):
    """A token, with its text and that text's size."""

    id: int
    text: str
    bytes: int


class Usage(Struct):
    """The main tokenizer's ids in the training bins."""

    ordinary: int  # how many ids are not special
    never: list[int]
    hardly: list[int]
    by_digits: list[int]  # how many ordinary ids have 0 uses, 1 to 9, 10 to 99, ...
    special: dict[str, int]


class Vocabulary(Struct):
    """The content of vocabulary.json. `longest` is by tokenizer."""

    usage: Usage
    longest: dict[str, list[LongToken]]


class Share(Struct):
    """One register's part of the sample and of the training bins."""

    documents: int
    sample_bytes: int
    sample_share: float | None
    train_ids: int
    train_share: float | None


class Lengths(Struct):
    """The rows with at most `up_to` ids and more than half as many."""

    up_to: int
    documents: int
    ids: int


class Corpus(Struct):
    """The content of corpus.json."""

    registers: dict[str, Share]
    lengths: dict[str, list[Lengths]]
    train_ids: int
    parameters: int


class Estimate(Struct):
    """A figure and its 95% interval, which is null where there are too few documents."""

    value: float | None
    low: float | None = None
    high: float | None = None


class Contest(Struct):
    """Which tokenizer needs the fewest tokens for some text, of those that keep it."""

    leader: str
    runner_up: str | None  # null if all the others lose text
    lead: Estimate  # the share that the leader saves on the best of the others
    won: bool


class Measured(Struct):
    """One tokenizer on some text. Only the text that comes back from it counts."""

    kept_rate: float | None
    bytes_per_token: Estimate
    relative_tokens: Estimate  # as a multiple of the main tokenizer's
    scores: Scores


class Compared(Struct):
    """All tokenizers on a register's passages, or on the total."""

    documents: int
    bytes: int
    tokenizers: dict[str, Measured]
    contest: Contest | None
    changed_documents: int | None = None  # those whose ids `extend` changed


class Size(Struct):
    """How much use the corpus makes of the main tokenizer's ids."""

    learned: int  # how many ordinary ids are longer than one symbol
    untrained: int  # how many of those are hardly used, or never
    last_doubling: float  # the share of tokens that the second half of the vocabulary saves
    estimated: bool  # whether that comes from the ids' uses, for want of a curve

    @property
    def is_undertrained(self) -> bool:
        """Whether over a tenth of the learned ids are hardly used."""
        return 10 * self.untrained > self.learned


class Compression(Struct):
    """The content of compression.json."""

    basis: dict[str, Basis]
    registers: dict[str, Compared]
    in_total: list[str]
    total: Compared
    corpus_bytes_per_token: float | None  # counted in the bins of the registers in the total
    vocab_sizes: dict[str, int]
    curves: dict[str, list[Point]]
    size: Size | None  # null without training tokens or learned ids
    lossy: list[str]  # the tokenizers that lose text of any register

    @property
    def folders(self) -> list[str]:
        """The main tokenizer, and then the others by name, with a sweep's numbers by size."""
        return sorted(self.curves, key=lambda f: (f != MAIN, f.rstrip("0123456789"), len(f), f))


class Predicted(Struct):
    """All tokenizers' bigram models on some text."""

    bits_per_byte: dict[str, Estimate]


class Bigram(Struct):
    """The content of bigram.json."""

    training_bytes: int
    registers: dict[str, Predicted]
    total: Predicted


class LanguageCost(Struct):
    """One language with one tokenizer. Only the text that comes back counts."""

    cost: Estimate  # in units of the main tokenizer's tokens for the reference language
    kept_rate: float | None


class LanguageCosts(Struct):
    """One language, with each tokenizer."""

    groups: int  # shared with the reference language
    supported: bool  # whether those are enough for the Gini coefficient, the chart and warnings
    tokenizers: dict[str, LanguageCost]


class Translated(Struct):
    """One register of translations."""

    reference: str | None
    groups: int
    groups_needed: int  # for a language to be supported
    steering_left_out: bool  # whether the groups that steered `strategy: parity` were left out
    languages: dict[str, LanguageCosts]
    gini: dict[str, Estimate]  # by tokenizer

    def supported(self) -> dict[str, LanguageCosts]:
        """Return the languages that have enough groups to count."""
        return {name: each for name, each in self.languages.items() if each.supported}


class ExamplePiece(Struct, array_like=True):
    """Some text and its ids: one id, unless a character is spread over several."""

    text: str
    ids: list[int]


# By register, then by tokenizer.
Examples = dict[str, dict[str, list[ExamplePiece]]]


class Figures(Struct):
    """All that the report draws on, by the stem of each file. Some recipes lack the last three."""

    compression: Compression
    fertility: dict[str, Any]
    vocabulary: Vocabulary
    corpus: Corpus
    examples: Examples
    language_costs: dict[str, Translated] = {}
    bigram: Bigram | None = None
    contamination: dict[str, Any] | None = None

    @classmethod
    def load(cls, paths: Iterable[Path]) -> "Figures":
        """Read these files."""
        return msgspec.convert({p.stem: msgspec.json.decode(p.read_bytes()) for p in paths}, cls)


def ratio(top: float, bottom: float) -> float | None:
    """Divide and round, because the last bits of a logarithm differ between machines."""
    return round(top / bottom, 6) if bottom else None


def save(path: Path, record: Any) -> None:
    """Write one of these records as canonical JSON."""
    write_json(path, msgspec.to_builtins(record))
