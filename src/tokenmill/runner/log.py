"""A task's log: what it read and wrote and how long that took, or why it failed."""

import time
from contextlib import suppress
from pathlib import Path

from tokenmill.corpus.source import Source
from tokenmill.settings.units import show_size
from tokenmill.store import Store
from tokenmill.tasks import Outcome, Task, flatten, log_path

# Set in a job's environment when the workflow will show its error.
QUIET = "TOKENMILL_ERRORS_LAST"
ERROR = "error: "


def out_of_memory(task: Task, happened: str) -> str:
    """Return the message for a job that needs more memory."""
    return (
        f"The job {task.id} {happened}.\nOn a cluster, give it more with `--set-resources "
        f"{task.rule}:mem_mb={2 * task.mem_mb}`. On one machine, lower `--cores`."
    )


class TaskLog:
    def __init__(self, root: Path, task: str) -> None:
        self._path = Store(root).file(log_path(task))
        # While the task runs, this file holds the bytes that it has worked through.
        self._progress = self._path.with_suffix(".progress")
        self._started = self._reported = time.monotonic()
        self._done = 0

    def begin(self, task: Task) -> None:
        """A killed job cannot write its error, so the log holds it until the job ends otherwise."""
        self.fail(out_of_memory(task, "was killed, most likely for lack of memory"))

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)

    def advance(self, size: int) -> None:
        self._done += size
        if time.monotonic() > self._reported + 0.5:
            self._reported = time.monotonic()
            with suppress(OSError):
                self._progress.write_text(str(self._done))

    def bytes_done(self) -> int:
        with suppress(OSError, ValueError):
            return int(self._progress.read_text())
        return 0

    def succeed(self, task: Task, sources: list[Source], outcome: Outcome, threads: int) -> None:
        seconds = time.monotonic() - self._started
        lines = [
            *(f"read {source.path} ({show_size(source.size)})" for source in sources),
            *(f"read {path}" for path in flatten(task.inputs)),
            *(f"wrote {path} ({show_size(out.bytes)})" for path, out in outcome.outputs.items()),
            *(f"warning: {warning}" for warning in outcome.warnings),
            f"{task.id} took {seconds:.2f} s, threads: {threads}",
        ]
        self._write("\n".join(lines))

    def fail(self, message: str) -> None:
        self._write(ERROR + message.rstrip())

    def _write(self, text: str) -> None:
        self._progress.unlink(missing_ok=True)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_bytes(text.encode(errors="backslashreplace") + b"\n")
