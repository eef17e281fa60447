"""What each backend costs, by which the planner sizes its jobs and `Encoder` its threads.

Nothing here imports Numba or gigatoken.
"""

from typing import NamedTuple

from tokenmill.settings.types import MB, Engine
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.decoder import Decoder
from tokenmill.tokenizer.encoding.route import Route
from tokenmill.tokenizer.encoding.shapes import ByWhitespace
from tokenmill.tokenizer.encoding.text_model import text_model


class Limits(NamedTuple):
    """How a backend's work is shared among threads."""

    group: int  # the most bytes that a thread encodes at a time
    text_per_thread: int  # the bytes that make it worth starting another thread
    most_threads: int


LIMITS = {
    # Each thread loads the vocabulary anew, and eight are quicker than any reader.
    "gigatoken": Limits(1 << 23, 1 << 23, 8),
    "kernels": Limits(1 << 19, 1 << 19, 64),
    "reference": Limits(1 << 18, 1 << 14, 64),
}


class EncoderCost(NamedTuple):
    """The cost of a process that only encodes. Rates are half of those on a mixed corpus."""

    bytes_per_second: int
    start_seconds: float
    mem_mb: int


def encoder_cost(
    definition: Definition, engine: Engine, *, vocab_size: int = 0, spans: bool = False
) -> EncoderCost:
    """Return the cost of the backend that will really run.

    For a tokenizer still to be trained, give its trainer's draft and the `vocab_size` asked for.
    `spans` is for conversations, which need each token's place in the text.
    """
    chosen = Route(definition, text_model(definition), engine)
    thousands = max(vocab_size, definition.vocab_size) // 1000
    # Every backend loads the definition, and the reference to audit or encode with.
    start, memory = 0.2 + thousands / 150, 150 + 3 * thousands
    if chosen.backend == "gigatoken":
        rate, memory = 60 * MB, memory + 580 + thousands // 2
    elif chosen.backend == "kernels":
        rate = (10 if isinstance(chosen.shape, ByWhitespace) else 15) * MB
        start, memory = start + 1, memory + 300
    else:
        rate, memory = MB // 2, memory + 100
    if spans and not Decoder(definition).byte_level:
        rate = min(rate, MB // 2)  # The spans come from the reference.
    return EncoderCost(rate, start, memory)
