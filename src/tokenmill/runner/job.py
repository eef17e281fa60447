"""Runs tasks, one after another: `python -m tokenmill.runner.job THREADS RECORD...`.

A record's path tells both the result's folder and the task.
"""

import errno
import gc
import importlib
import os
import shutil
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

import msgspec
from msgspec import Raw, Struct

from tokenmill.corpus.remote.files import task_inputs
from tokenmill.corpus.source import Source
from tokenmill.corpus.stamps import has_changed
from tokenmill.errors import TokenmillError, printable, printable_lines
from tokenmill.layout import PLAN
from tokenmill.runner import guard
from tokenmill.runner.cache import sources_read
from tokenmill.runner.log import QUIET, TaskLog, out_of_memory
from tokenmill.runner.record import Record, digest, inputs_key, settings_key
from tokenmill.settings.types import MB, Engine
from tokenmill.storage.files import write_bytes
from tokenmill.store import WORK, Store, is_work
from tokenmill.tasks import Outcome, Output, Task, TaskContext, claim_path, flatten, record_path


class _Plan(Struct):
    """As much of the saved plan as one job needs. The other tasks stay unparsed."""

    engine: Engine
    libraries: dict[str, str]
    versions: dict[str, int]
    locked: dict[str, str]
    address: str
    tasks: dict[str, Raw]


class Job:
    def __init__(self, root: Path, threads: int = 1) -> None:
        self._root, self._threads = root, threads
        self._plan = msgspec.json.decode(Store(root).file(PLAN).read_bytes(), type=_Plan)
        self._store = Store(root, self._plan.address)
        self._shared: dict[str, Any] = {}

    def run(self, name: str) -> None:
        """Call the task's function, hash its outputs, and write its record and its log."""
        plan, log = self._plan, TaskLog(self._root, name)
        task = msgspec.json.decode(plan.tasks[name], type=Task)
        context = self._context(task, log)
        module, _, step = task.step.partition(":")
        log.begin(task)
        # If this job is killed, the claim shows the next run that the files it left are ours.
        self._store.write(claim_path(name), msgspec.json.encode(task.paths))
        try:
            try:
                with task_inputs(task.sources.get("corpus", ()), self._store.work.local):
                    result = getattr(importlib.import_module(module), step)(context)
            finally:
                # Also after an error, of which the change may well be the cause.
                _require_unchanged(sources := sources_read(task, context.corpus_used))
        except BaseException as error:
            for path in (*task.paths, claim_path(name)):
                self._store.remove(path)
            log.clear()
            if isinstance(error, TokenmillError):
                raise TokenmillError(_with_names_escaped(str(error), task)) from None
            if isinstance(error, MemoryError):
                raise TokenmillError(out_of_memory(task, "ran out of memory")) from None
            raise
        outcome = Outcome(
            result=result,
            outputs={path: _describe(context, path) for path in task.paths},
            sha256=context.sha256,
            warnings=context.warnings,
            messages=context.messages,
            notices=context.notices,
        )
        record = Record(
            settings_key(task, plan.versions[task.step], plan.engine, plan.libraries),
            inputs_key(task, context.upstream),
            [(source.name, source.stamp) for source in sources],
            context.corpus_used,
            context.watched,
            outcome,
            context.installed,
        )
        log.succeed(task, sources, outcome, self._threads)
        write_bytes(self._store.file(record_path(name)), msgspec.json.encode(record))

    def _context(self, task: Task, log: TaskLog) -> TaskContext:
        return TaskContext(
            self._root,
            task,
            {name: Record.load(self._store.file(record_path(name))).outcome for name in task.after},
            self._plan.engine,
            self._threads,
            self._plan.locked,
            self._shared,
            log.advance,
            self._plan.address,
        )


def _with_names_escaped(message: str, task: Task) -> str:
    """A line break in a file's name would otherwise pass for one of the message's own."""
    for source in flatten(task.sources):
        for name in (source.path, source.name):
            if "\n" in name:
                message = message.replace(printable_lines(name), printable(name))
    return message


def _require_unchanged(sources: Iterable[Source]) -> None:
    for source in sources:
        if has_changed(source):
            raise TokenmillError(
                f"{source.path} changed during the run.\nRun again once nothing is writing to it."
            )


def _describe(context: TaskContext, path: str) -> Output:
    file = context.store.file(path)
    if table := context.tables.get(file):
        return Output(table.sha256.hexdigest(), file.stat().st_size, table.content.hexdigest())
    content = None
    if path.endswith(".parquet") and not is_work(path):
        from tokenmill.storage.tables import content_sha256

        content = content_sha256(file)
    return Output(digest(path, file), file.stat().st_size, content)


def explain(error: OSError, root: Path) -> str:
    """NumPy and Arrow report a failed write in words of their own, without the system's."""
    cause = str(error)
    if error.errno in (None, errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        free = shutil.disk_usage(root).free // MB
        cause = f"A write failed ({cause}). Is a disk or quota full? {root} has {free:,} MB free."
    return f"{cause}\nOnce that is put right, the same command resumes the run."


def _fail(root: Path, name: str, message: str) -> NoReturn:
    """The workflow finds the message in the log, and shows it last."""
    try:
        TaskLog(root, name).fail(message)
    except OSError:
        sys.exit(message)
    sys.exit(1 if os.environ.get(QUIET) else message)


def main(threads: str, *records: str) -> None:
    # Snakemake sets the like for other libraries, but not for the Rust ones.
    os.environ["RAYON_NUM_THREADS"] = threads
    # Imports and rows make many objects and next to no cycles.
    gc.set_threshold(200_000)
    results, _, below = records[0].rpartition(f"/{WORK}/")
    root, job = Path(results, below.partition("/")[0]), None
    for record in records:
        name = record.rpartition(f"/{WORK}/")[2].split("/", 2)[2].removesuffix(".json")
        try:
            guard.join_run(root)
            job = job or Job(root, int(threads))
            job.run(name)
        except TokenmillError as error:
            _fail(root, name, str(error))
        except OSError as error:
            _fail(root, name, explain(error, root))
        except KeyboardInterrupt:
            sys.exit(130)
        except Exception:
            _fail(root, name, f"{name} failed. Please report this:\n{traceback.format_exc()}")
    # All is on disk, and tidying up the interpreter would take a good part of a small job.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
