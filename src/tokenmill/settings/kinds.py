"""The table of tokenizer kinds: all that the settings and the planner know of each.

Each name also has a trainer in `tokenizer/training/kinds.py`.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

# The second round of `superword` holds its text in memory, so it takes at most about this much.
SUPERWORD_MB = 200
# Part of the recipe: `sentencepiece` gives other scores with another number of threads.
UNIGRAM_THREADS = 8


class Cost(NamedTuple):
    """What a job asks the scheduler for."""

    threads: int
    mem_mb: int
    seconds: int


def counting_cost(megabytes: int) -> Cost:
    """Return the cost of counting the pre-tokens of a sample of this size."""
    threads = min(1 + megabytes // 8, 32)
    return Cost(threads, _table_mb(megabytes) + 50 * threads, 2 + megabytes // 60)


def library_cost(megabytes: int) -> Cost:
    """Return the cost of training in `tokenizers` on a sample of this size."""
    return Cost(counting_cost(megabytes).threads, 6 * _table_mb(megabytes) - 1500, 2 + megabytes)


def _merging(megabytes: int) -> Cost:
    return Cost(1, _table_mb(megabytes), 2 + megabytes // 100)


def _superword(megabytes: int) -> Cost:
    held = min(megabytes, SUPERWORD_MB)
    return Cost(counting_cost(held).threads, _table_mb(megabytes) + 12 * held, 3 + held // 6)


def _parity(megabytes: int) -> Cost:
    return Cost(counting_cost(megabytes).threads, 3 * _table_mb(megabytes), 4 + megabytes // 25)


def extension_cost(megabytes: int) -> Cost:
    """Return the cost of `extend` on a sample of this size."""
    return Cost(counting_cost(megabytes).threads, 3 * _table_mb(megabytes), 6 + megabytes // 4)


def _unigram(megabytes: int) -> Cost:
    memory = _table_mb(megabytes) + 20 * min(megabytes, 100)
    return Cost(UNIGRAM_THREADS, memory, 5 + megabytes // 2)


def _table_mb(megabytes: int) -> int:
    """Return the memory of the distinct pre-tokens, which grow more slowly than the text."""
    return 400 + int(8 * megabytes**0.7)


class Kind(NamedTuple):
    """Which settings a kind of tokenizer takes, and how it is trained and saved."""

    cost: Callable[[int], Cost] = _merging  # of training, by the sample's megabytes
    oov: Literal["split", "approximation"] | None = None  # the only one that it allows
    needs_unknown: bool = False  # even with `oov: split`
    takes_strategy: bool = True
    saves_merges: bool = False  # as vocab.json and merges.txt
    in_library: bool = False  # `tokenizers` has a trainer that gives our result
    reads_texts: bool = False  # besides the counted pre-tokens
    takes_pattern: bool = True
    nested: bool = False  # A smaller vocabulary is the start of a larger one.


KINDS = {
    "bpe": Kind(saves_merges=True, in_library=True, nested=True),
    "wordpiece": Kind(oov="approximation", nested=True),
    "unigram": Kind(_unigram, needs_unknown=True, takes_strategy=False),
    "maxmatch": Kind(oov="split", in_library=True, nested=True),
    "superword": Kind(
        _superword, "split", saves_merges=True, reads_texts=True, takes_pattern=False
    ),
    "parity": Kind(_parity, "split", saves_merges=True, reads_texts=True),
}
