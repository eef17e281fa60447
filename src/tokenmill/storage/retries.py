"""Trying a request again after a transient failure."""

import sys
from collections.abc import Callable
from random import uniform
from typing import Any, TypeVar

from tokenmill.errors import TokenmillError

TIMEOUT = 60  # seconds without a byte
# Waits double from the first to the longest, so ten tries in a row take about three minutes.
TRIES = 10
FIRST_WAIT, _LONGEST_WAIT, _LONGEST_ASKED = 0.4, 60, 900

Result = TypeVar("Result")


class TransientError(Exception):
    """A failure that another try may not meet. `wait` is how many seconds the server asks for."""

    def __init__(self, cause: object, wait: float = 0, tries: int = TRIES) -> None:
        super().__init__(" ".join(str(cause).split())[:300] or type(cause).__name__)
        self.wait, self.tries = wait, tries


def with_retries(what: str, attempt: Callable[[], Result]) -> Result:
    """Call `attempt` until it raises no `TransientError`, and wait longer after each."""
    import tenacity

    def should_stop(state: Any) -> bool:
        error = state.outcome.exception()
        return bool(state.attempt_number >= error.tries or error.wait > _LONGEST_ASKED)

    def wait(state: Any) -> float:
        # At random, so that the jobs of a cluster do not all come back at once.
        usual = tenacity.wait_exponential(FIRST_WAIT, _LONGEST_WAIT)(state) * uniform(0.5, 1.5)
        return float(state.outcome.exception().wait + usual)

    def report(state: Any) -> None:
        if (seconds := state.upcoming_sleep) >= 10:
            error = state.outcome.exception()
            print(f"{what}: {error}; trying again in {seconds:.0f} s", file=sys.stderr)

    retry = tenacity.retry_if_exception_type(TransientError)
    try:
        return tenacity.Retrying(
            stop=should_stop, wait=wait, retry=retry, before_sleep=report, reraise=True
        )(attempt)
    except TransientError as error:
        raise TokenmillError(
            f"{what}: cannot be fetched ({error}).\n"
            "Check the connection, or try later. The same command resumes the run."
        ) from None
