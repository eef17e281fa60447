"""What a run shows of its jobs: a log for each, and the progress of each stage.

A terminal gets live bars, and a pipe a few plain lines.
"""

import os
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from tokenmill.corpus.source import Source
from tokenmill.settings.types import show_size
from tokenmill.store import Store
from tokenmill.tasks import STAGES, Outcome, Task, flatten

# Set in a job's environment when the workflow will show its error.
ERRORS_LAST = "TOKENMILL_ERRORS_LAST"
_ERROR = "error: "
REFRESH_SECONDS, PIPE_SECONDS = 0.5, 30


class TaskLog:
    """A task's log: what it read and wrote and how long that took, or why it failed."""

    def __init__(self, store: Store, task: Task) -> None:
        self._store, self._task, self._path = store, task, store.file(task.log)
        # While the task runs, this file holds the bytes that it has worked through.
        self._progress = self._path.with_suffix(".progress")
        self._started = self._reported = time.monotonic()
        self._done = 0

    def advance(self, size: int) -> None:
        """Note that so many more bytes are done."""
        self._done += size
        if time.monotonic() > self._reported + REFRESH_SECONDS:
            self._reported = time.monotonic()
            with suppress(OSError):
                self._progress.write_text(str(self._done))

    def bytes_done(self) -> int:
        """Return what the running job last reported."""
        with suppress(OSError, ValueError):
            return int(self._progress.read_text())
        return 0

    def succeed(self, sources: list[Source], outcome: Outcome, threads: int) -> None:
        """Write the log of a job that ended well."""
        seconds = time.monotonic() - self._started
        lines = [
            *(f"read {source.path} ({show_size(source.size)})" for source in sources),
            *(f"read {path}" for path in flatten(self._task.inputs)),
            *(f"wrote {path} ({show_size(out.bytes)})" for path, out in outcome.outputs.items()),
            *(f"warning: {warning}" for warning in outcome.warnings),
            f"{self._task.id} took {seconds:.2f} s, threads: {threads}",
        ]
        self._write("\n".join(lines))

    def fail(self, message: str) -> None:
        """Write the log of a job that failed."""
        self._write(_ERROR + message.rstrip())

    def clear(self) -> None:
        """Remove the log of a job that the user stopped."""
        self._path.unlink(missing_ok=True)

    def error(self) -> str | None:
        """Return the message of a job that failed."""
        text = self._store.fetch(self._task.log).read_text("utf-8").rstrip()
        return text.removeprefix(_ERROR) if text.startswith(_ERROR) else None

    def _write(self, text: str) -> None:
        self._progress.unlink(missing_ok=True)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_bytes(text.encode(errors="backslashreplace") + b"\n")


@dataclass
class _StageProgress:
    """The tasks of one stage in this run."""

    name: str
    tasks: dict[str, Task] = field(default_factory=dict)
    running: set[str] = field(default_factory=set)
    finished: set[str] = field(default_factory=set)
    # Only the time in which one of its tasks was running counts.
    seconds: float = 0
    _since: float = 0

    @property
    def has_ended(self) -> bool:
        return len(self.finished) == len(self.tasks)

    def tick(self) -> None:
        now = time.monotonic()
        self.seconds += now - self._since if self.running else 0
        self._since = now

    def status(self, store: Store) -> tuple[float, str]:
        """The share that is done, by estimated time, and the same in words."""
        if not self.tasks:
            return 1, "up to date"
        self.tick()
        total = sum(task.size for task in self.tasks.values())
        if not self.running and not self.finished:
            return 0, f"waiting, {show_size(total)}" if total else "waiting"
        shares = dict.fromkeys(self.finished, 1.0)
        for name in self.running:
            task = self.tasks[name]
            shares[name] = min(TaskLog(store, task).bytes_done() / (task.size or 1), 0.99)
        size = sum(self.tasks[name].size * share for name, share in shares.items())
        done = sum(self.tasks[name].seconds * share for name, share in shares.items())
        share = done / sum(task.seconds for task in self.tasks.values())
        seconds = max(self.seconds, 0.001)
        rate = f", {show_size(size / seconds)}/s" if size else ""
        if self.has_ended:
            return 1, f"{f'{show_size(total)} in' if total else 'took'} {_duration(seconds)}{rate}"
        tasks = f"{len(self.finished)} of {len(self.tasks)} tasks"
        amount = f"{show_size(size)} of {show_size(total)}" if total else tasks
        left = f", {_duration(seconds * (1 - share) / share)} left" if share else ""
        return share, amount + rate + left


class Progress:
    """The listener of our logger plugin. The logger's thread and a timer both call it."""

    def __init__(self, store: Store, tasks: Mapping[str, Task], *, shown: bool) -> None:
        import snakemake_logger_plugin_tokenmill as logger

        self._store, self._lock, self._closed = store, threading.RLock(), threading.Event()
        self._by_log = {task.log.partition("/")[2]: task for task in tasks.values()}
        self._stages: dict[str, _StageProgress] = {}
        self._due: list[Task] = []
        self._rules: list[str] = []
        self._jobs: dict[int, Task] = {}
        self._display: _Lines | _Bars | None = None
        self.errors: list[str] | None = None
        self._has_logger = shown and logger.handler is not None
        self._is_shown = shown and logger.handler is not None and logger.handler.shows_progress
        if self._has_logger:
            logger.listener, os.environ[ERRORS_LAST] = self, "1"

    def expect(self, due: Iterable[Task]) -> None:
        """Say which tasks are still to run."""
        with self._lock:
            for stage in self._stages.values():
                kept = stage.running | stage.finished
                stage.tasks = {name: stage.tasks[name] for name in kept}
            self._due = list(due)
            for task in self._due:
                if any(name.endswith(task.rule) for name in self._rules):
                    self._stage_of(task).tasks[task.id] = task

    def planned(self, rules: list[str]) -> None:
        """Leave out the tasks that the run's target does not need. A module renames the rules."""
        with self._lock:
            self._rules = rules
            self.expect(self._due)

    def started(self, job: int, log: str) -> None:
        """Note that a job has started. Its log file tells which task it runs, if any."""
        below = log.partition(f"{self._store.work.address}/")[2].split(" ")[0]
        with self._lock:
            if task := self._by_log.get(below):
                self._jobs[job], stage = task, self._stage_of(task)
                stage.tick()
                stage.tasks[task.id] = task
                stage.running.add(task.id)
            if self._is_shown and not self._display and not self._closed.is_set():
                self._display = _Bars() if sys.stderr.isatty() else _Lines()
                threading.Thread(target=self._refresh, daemon=True).start()

    def finished(self, job: int) -> None:
        """Note that a job has ended well."""
        with self._lock:
            if task := self._jobs.get(job):
                stage = self._stage_of(task)
                stage.tick()
                stage.running.discard(task.id)
                stage.finished.add(task.id)
                if stage.has_ended:
                    self._draw()

    def end(self) -> None:
        """Draw for the last time."""
        with self._lock:
            self._closed.set()
            self._draw()
            if isinstance(self._display, _Bars):
                self._display.live.stop()
            self._display = None

    def close(self, errors: list[str] | None) -> None:
        """End the display, and have these messages shown in place of Snakemake's errors."""
        self.end()
        self.errors = errors
        if errors and not self._has_logger:
            print("", *errors, sep="\n", file=sys.stderr, flush=True)

    def _stage_of(self, task: Task) -> _StageProgress:
        return self._stages.setdefault(task.stage, _StageProgress(task.stage))

    def _refresh(self) -> None:
        while not self._closed.wait(REFRESH_SECONDS):
            with self._lock:
                self._draw()

    def _draw(self) -> None:
        if self._display:
            stages = (self._stages[name] for name in STAGES if name in self._stages)
            self._display.draw(stages, self._store)


class _Lines:
    """A line when a stage ends, and one for the running stages every half minute."""

    def __init__(self) -> None:
        self._ended: set[str] = set()
        self._last = time.monotonic()

    def draw(self, stages: Iterable[_StageProgress], store: Store) -> None:
        running = []
        for stage in stages:
            if stage.has_ended and stage.name not in self._ended:
                self._ended.add(stage.name)
                print(f"{stage.name:<10} {stage.status(store)[1]}", file=sys.stderr, flush=True)
            elif stage.running:
                running.append(stage)
        if running and time.monotonic() >= self._last + PIPE_SECONDS:
            self._last = time.monotonic()
            parts = (f"{stage.name:<10} {stage.status(store)[1]}" for stage in running)
            print("; ".join(parts), file=sys.stderr, flush=True)


class _Bars:
    def __init__(self) -> None:
        from rich import console, progress

        columns = "{task.description}", progress.BarColumn(24), "{task.fields[status]}"
        self.live = progress.Progress(
            *columns,
            console=console.Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=False,
        )
        self._bars: dict[str, Any] = {}
        self.live.start()

    def draw(self, stages: Iterable[_StageProgress], store: Store) -> None:
        for stage in stages:
            share, status = stage.status(store)
            if stage.name not in self._bars:
                self._bars[stage.name] = self.live.add_task(stage.name, total=1, status=status)
            self.live.update(self._bars[stage.name], completed=share, status=status)
        self.live.refresh()


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))
