"""From texts or their counts to the `tokenizer.json` of any kind.

The trainers are imported late: Numba takes most of a second, and the reference does without it.
"""

from collections.abc import Callable, Iterable

from tokenmill.config.model import Engine, TokenizerSettings
from tokenmill.ragged import Ragged
from tokenmill.tokenizer.shape import Json
from tokenmill.train.counts import Counts
from tokenmill.train.plan import by_reference

Batches = Callable[[], Iterable[Ragged]]


def train_texts(
    batches: Batches, settings: TokenizerSettings, engine: Engine, threads: int
) -> Json:
    """`batches` is called once for each pass over the texts, and must give the same each time."""
    if by_reference(settings, engine):
        from tokenmill.train import reference

        return reference.learn(batches, settings)
    from tokenmill.train.count import count_texts

    def counts() -> Counts:
        return count_texts(batches(), settings.pretokenizer, settings.normalizer, threads)

    return train_counts(counts, batches, settings, threads)


def train_counts(
    counts: Callable[[], Counts], batches: Batches, settings: TokenizerSettings, threads: int
) -> Json:
    """The counts come from a call so that the trainer can free them once they are laid out."""
    from tokenmill.train.learn import learn

    return learn(counts(), settings)
