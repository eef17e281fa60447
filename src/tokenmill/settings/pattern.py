"""Checking a regex that splits text: it must compile, match all text, and not backtrack.

The regex engine of `tokenizers` cannot be interrupted, and panics when a match takes ten million
steps. So a regex is first tried in a process of its own, which runs this module.
"""

import json
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product

from tokenmill.errors import TokenmillError

# One of each class that a split may treat in its own way.
_CLASSES = "aA1'. \t\r\n語\u0301"
# On a run this long, a regex reaches the engine's limit if one match takes quadratic time.
_LONG_RUN = 5000
# On a run this long, only a regex that takes exponential time does.
SHORT_RUN = 64
_SECONDS_PER_PROBE = 2
_FIX = "Remove repeats that nest or overlap, as in (a+)+ or \\s*\\s*."


def check_pattern(pattern: str, key: str) -> None:
    """Refuse a regex that does not compile, that backtracks, or that leaves some text unmatched."""
    from tokenizers import Regex, pre_tokenizers

    try:
        unmatched = pre_tokenizers.Split(Regex(pattern), "removed").pre_tokenize_str
    except Exception as error:  # The library has no class of its own for this.
        raise TokenmillError(f"{key}: this regex does not compile ({error}).") from None
    refuse_backtracking(pattern, key, _LONG_RUN)
    for text in _coverage_probes():
        for piece, _ in unmatched(text):
            where = f" in {text!r}" if len(piece) < len(text) <= 3 else ""
            raise TokenmillError(
                f"{key}: this regex does not match {piece[:3]!r}{where}, and some libraries would "
                r"drop that text. End it with |\s+|\S, and write it in single quotes."
            )


def refuse_backtracking(pattern: str, key: str, run: int) -> None:
    """Refuse a regex that the engine gives up on, or takes seconds for, on `run` like characters."""
    if (text := _failing_probe(pattern, run)) is not None:
        raise TokenmillError(
            f"{key}: the regex {pattern[:60]!r} backtracks without end on text like {text!r}. {_FIX}"
        )


@contextmanager
def backtracking_refused() -> Iterator[None]:
    """Turn the engine's panic into an error, for a regex that fails only on some text."""
    try:
        yield
    except BaseException as error:
        # The panic is no `Exception`, and its class cannot be imported.
        if type(error).__name__ != "PanicException" or "retry-limit" not in str(error):
            raise
        raise TokenmillError(
            "tokenizer.pattern, or a regex in the tokenizer that `from` names or under `compare`, "
            f"backtracks without end on one of the texts. {_FIX}"
        ) from None


@cache
def _failing_probe(pattern: str, run: int) -> str | None:
    """The start of the first probe that ends the trial process, if any does."""
    trial = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=json.dumps([pattern, run]).encode(),
        capture_output=True,
        check=False,
    )
    started = trial.stdout.splitlines()
    if not started:
        raise RuntimeError(trial.stderr.decode(errors="replace"))
    return str(json.loads(started[-1])) if trial.returncode else None


def _coverage_probes() -> list[str]:
    codes = (*range(0x900), *range(0x900, 0xD800, 13), *range(0xE000, 0x110000, 997))
    return [*_CLASSES, *map("".join, product(_CLASSES, repeat=3)), "".join(map(chr, codes))]


def _run_probes(pattern: str, run: int) -> Iterator[str]:
    """Runs of each class, and of the regex's own characters and words, with several endings."""
    literals = re.findall(r"\w+|[^\w\\()[\]{}|?*+]", re.sub(r"\\\w(\{\w+\})?", "", pattern))
    units = dict.fromkeys([*_CLASSES, "a ", "aA", "a1", "a.", " \n", *literals[:40]])
    for unit, ending in product(units, ("\0", "a")):
        yield unit * max(run // len(unit), SHORT_RUN) + ending


def _try_probes(pattern: str, run: int) -> None:
    """Split each probe, after printing how it starts. A slow one ends this process."""
    from tokenizers import Regex, pre_tokenizers

    split = pre_tokenizers.Split(Regex(pattern), "isolated").pre_tokenize_str
    for text in (*_run_probes(pattern, run), *(_coverage_probes() if run > SHORT_RUN else ())):
        print(json.dumps(text[:12]), flush=True)
        # This timer counts CPU time, so a busy machine does not change the answer.
        signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS_PER_PROBE)
        split(text)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)


if __name__ == "__main__":
    _try_probes(*json.load(sys.stdin))
