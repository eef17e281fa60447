"""Telling the Hub's transient failures from its refusals, for data sets and tokenizers alike."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime

from huggingface_hub import constants, get_session
from huggingface_hub.utils import httpx

from tokenmill.storage.retries import TIMEOUT, TRIES, Result, TransientError, with_retries

_TRANSIENT = {408, 429, 500, 502, 503, 504}
# A Hub that has never answered is more likely out of reach than busy.
_TRIES_TO_CONNECT = 4


def retried(name: str, question: Callable[[], Result], *, first: bool = False) -> Result:
    """Call the Hub's libraries, and again if a request of theirs met a transient failure."""

    def attempt() -> Result:
        with _failures_raised(_TRIES_TO_CONNECT if first else TRIES):
            return question()

    return with_retries(f"the Hub's {name}", attempt)


def transient_failure(answer: httpx.Response) -> TransientError | None:
    """Return the error to raise if this answer is worth another try."""
    if answer.status_code not in _TRANSIENT:
        return None
    status = f"{answer.status_code} {answer.reason_phrase}"
    return TransientError(status, _asked_wait(answer.headers))


def _asked_wait(headers: httpx.Headers) -> float:
    """Return the seconds that Retry-After asks for, or those until a used-up rate limit ends."""
    after = headers.get("Retry-After", "").strip()
    if after.isdecimal():
        return int(after)
    with suppress(ValueError):
        return max(parsedate_to_datetime(after).timestamp() - time.time(), 0)
    reset = re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("RateLimit", ""))
    return int(reset[1]) if reset else 0


@contextmanager
def _failures_raised(tries_to_connect: int) -> Iterator[None]:
    """Raise `TransientError` at the end if a request to the Hub got no proper answer.

    `datasets` takes some failures for missing files, so the client's event hooks watch for them.
    """
    failures: dict[str, TransientError] = {}  # by address, until a later try succeeds

    def on_request(sent: httpx.Request) -> None:
        sent.extensions["timeout"] = httpx.Timeout(TIMEOUT).as_dict()
        if str(sent.url).startswith(constants.ENDPOINT):
            failures[str(sent.url)] = TransientError("no answer", tries=tries_to_connect)

    def on_response(answer: httpx.Response) -> None:
        if failures.pop(url := str(answer.url), None) and (failure := transient_failure(answer)):
            failures[url] = failure

    hooks = get_session().event_hooks
    hooks["request"].append(on_request)
    hooks["response"].append(on_response)
    try:
        yield
    except httpx.TransportError as error:
        failures[""] = TransientError(error, tries=tries_to_connect)
    finally:
        hooks["request"].remove(on_request)
        hooks["response"].remove(on_response)
        if failures and not isinstance(sys.exception(), KeyboardInterrupt):
            raise failures.popitem()[1] from None
