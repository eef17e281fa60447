"""Checking a regex that splits text: it must compile, match all text, and not backtrack.

The regex engine of `tokenizers` cannot be interrupted, and panics when a match takes ten million
steps. So a regex is first tried in a process of its own, which runs this module.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product

from tokenmill.errors import TokenmillError

# One of each class that a split may treat in its own way.
_CLASSES = "aA1'. \t\r\n語\u0301"
# On a run this long, a regex takes seconds if one match takes quadratic time.
_LONG_RUN = 2000
# On a run this long, only a regex that takes exponential time does.
SHORT_RUN = 64
_SECONDS_PER_PROBE = 1
_PANIC = "Regex search error"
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
    """Refuse a regex that is too slow for the engine on `run` characters of one kind."""
    if (text := _failing_probe(pattern, run)) is not None:
        raise TokenmillError(
            f"{key}: the regex {pattern[:60]!r} backtracks badly on text like {text!r}. {_FIX}"
        )


class _HeldStderr:
    """Holds back standard error while any thread is within, and then passes on all but a panic."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._file, self._real = tempfile.TemporaryFile(), os.dup(2)
                os.dup2(self._file.fileno(), 2)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                os.dup2(self._real, 2)
                with self._file, os.fdopen(self._real, "wb") as real:
                    self._file.seek(0)
                    if _PANIC.encode() not in (held := self._file.read()):
                        real.write(held)


_HELD_STDERR = _HeldStderr()


@contextmanager
def backtracking_refused() -> Iterator[None]:
    """Turn the engine's panic into an error, for a regex that fails only on some text."""
    try:
        # Rust prints a panic and its backtrace before Python hears of it.
        with _HELD_STDERR:
            yield
    except BaseException as error:
        # The panic is no `Exception`, and its class cannot be imported.
        if type(error).__name__ != "PanicException" or _PANIC not in str(error):
            raise
        raise TokenmillError(
            "tokenizer.pattern, or a regex in the tokenizer that `from` names or under `compare`, "
            f"backtracks badly on one of the texts. {_FIX}"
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
