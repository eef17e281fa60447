"""Telling Snakemake which jobs to run, by content and with its documented features alone.

Every job has one input beside its real ones, a trigger file. If the task is due, the file gets new
content, and otherwise an old time. Snakemake's own test of times then does the rest, and also
reruns all that follows such a job. That must stop at the shards, which are the bulk of the work.
So their inputs are `ancient`, and where a shard depends on how the tokenizer comes out, its trigger
waits for a checkpoint.
"""

import os
import uuid
from collections.abc import Callable
from pathlib import Path

from tokenmill.runner.run import Run
from tokenmill.tasks import Task


def around_the_bins(tasks: dict[str, Task]) -> tuple[set[str], set[str]]:
    """Return the tasks that the shards are made from, and the shards with all made from them."""
    shards = [task for task in tasks.values() if task.rule.startswith("tokenize")]
    before = {name for task in shards for name in task.after}
    for task in reversed(tasks.values()):
        if task.id in before:
            before.update(task.after)
    onwards = {task.id for task in shards}
    for task in tasks.values():
        if not onwards.isdisjoint(task.after):
            onwards.add(task.id)
    return before, onwards


class Triggers:
    """The trigger files of one run. `wait` raises until the checkpoint's job has run.

    `before` and `onwards` are what `around_the_bins` returns.
    """

    def __init__(
        self, run: Run, before: set[str], onwards: set[str], wait: Callable[[], object] | None
    ) -> None:
        self._run, self._wait = run, wait
        # They keep no state, so they lie with Snakemake's files, and a dry run may write them.
        place = run.plan.address.replace("://", "/").replace("..", "up")
        self._folder = Path(f".snakemake/tokenmill/{place}")
        is_settled = before <= run.cache.done.keys()
        self._undecided = set() if is_settled else onwards & run.cache.waiting

    def set(self, task: Task) -> tuple[str, bool]:
        """Return the task's trigger file, and whether the task is due."""
        if self._wait and task.id in self._undecided:
            self._wait()
            self._undecided.clear()
            self._run.refresh()
        file, is_due = self._folder / f"{task.id}.due", task.id not in self._run.cache.done
        file.parent.mkdir(parents=True, exist_ok=True)
        if is_due:
            # New content too: Snakemake ignores a newer small file whose checksum it has seen.
            file.write_text(uuid.uuid4().hex)
        else:
            file.touch()
            os.utime(file, (0, 0))
        return str(file), is_due
