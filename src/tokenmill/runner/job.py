"""A job: it runs one task of the saved plan, and writes its record and its log."""

import errno
import gc
import importlib
import os
import shutil
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from tokenmill.corpus.remote.files import task_inputs
from tokenmill.corpus.source import Source
from tokenmill.corpus.stamps import has_changed
from tokenmill.errors import TokenmillError, printable, printable_lines
from tokenmill.runner import guard
from tokenmill.runner.cache import (
    Cache,
    Record,
    claim_of,
    digest,
    inputs_key,
    settings_key,
    sources_read,
)
from tokenmill.runner.plan import Plan
from tokenmill.runner.progress import ERRORS_LAST, TaskLog
from tokenmill.settings.types import MB, Engine
from tokenmill.storage.files import write_bytes
from tokenmill.store import PLAN, RECORDS, WORK, Store, is_work
from tokenmill.tasks import Outcome, Output, Step, Task, TaskContext, flatten


class _Settings(Struct):
    engine: Engine


class _Plan(Struct):
    """As much of the saved plan as one job needs. The other tasks stay unparsed."""

    settings: _Settings
    libraries: dict[str, str]
    versions: dict[str, int]
    locked: dict[str, str]
    address: str
    tasks: dict[str, Raw]
    is_module: bool


class Job:
    """One task of the plan that the main process saved for the result in `root`."""

    def __init__(self, root: Path, name: str, threads: int = 1) -> None:
        self._plan = msgspec.json.decode(Store(root).file(PLAN).read_bytes(), type=_Plan)
        self.store, self.threads = Store(root, self._plan.address), threads
        self.task = self._task_named(name)
        self.log = TaskLog(self.store, self.task)

    @classmethod
    def of_command(cls, threads: str, record: str) -> "Job":
        """Return the job that writes this record. The path tells both the result and the task."""
        results, _, below = record.rpartition(f"/{WORK}/")
        name, _, path = below.partition("/")
        task = f"{WORK}/{path}".removeprefix(RECORDS).removesuffix(".json")
        return cls(Path(results, name), task, int(threads))

    @property
    def step(self) -> Step:
        """The task's step, which is imported on first use."""
        module, _, name = self.task.step.partition(":")
        step: Step = getattr(importlib.import_module(module), name)
        return step

    def preload(self) -> None:
        """Import and load what this job has in common with others, for a fork to find."""
        if self.task.uses_numba:
            importlib.import_module("tokenmill.tokenizer.kernels.jit")
        if load := self.step.preload:
            load(TaskContext(self.store, self.task, engine=self._plan.settings.engine))

    def run(self) -> None:
        """Call the task's function, hash its outputs, and write its record and its log."""
        plan, store, task = self._plan, self.store, self.task
        # A killed job cannot write its error, so the log holds it until the job ends otherwise.
        self.log.fail(self._out_of_memory("was killed, most likely for lack of memory"))
        records = {name: store.file(self._task_named(name).record) for name in task.after}
        upstream = {name: Record.load(file).outcome for name, file in records.items()}
        engine = plan.settings.engine
        context = TaskContext(
            store, task, upstream, engine, self.threads, plan.locked, self.log.advance
        )
        if task.stage == "manifest":
            self._require_all_current(context)
        result = self._call(context)
        sources = sources_read(task, context.corpus_used)
        outcome = Outcome(
            result=result,
            outputs={path: _describe(context, path) for path in task.paths},
            sha256=context.sha256,
            warnings=context.warnings,
            messages=context.messages,
            notices=context.notices,
        )
        record = Record(
            settings_key(task, plan.versions[task.step], engine, plan.libraries),
            inputs_key(task, upstream),
            [(source.name, source.stamp) for source in sources],
            context.corpus_used,
            context.watched,
            outcome,
            context.installed,
        )
        self.log.succeed(sources, outcome, self.threads)
        write_bytes(store.file(task.record), msgspec.json.encode(record))
        if plan.is_module:
            self._report_in_module(outcome)

    def _task_named(self, name: str) -> Task:
        return msgspec.json.decode(self._plan.tasks[name], type=Task)

    def _whole_plan(self) -> Plan:
        return msgspec.json.decode(self.store.file(PLAN).read_bytes(), type=Plan)

    def _call(self, context: TaskContext) -> Any:
        """Call the function. If it fails, nothing that it wrote stays."""
        store, task = self.store, self.task
        # If this job is killed, the claim shows the next run that the files it left are ours.
        store.write(claim_of(task.record), msgspec.json.encode(task.paths))
        try:
            try:
                with task_inputs(task.sources.get("corpus", ()), store.work.local):
                    return self.step(context)
            finally:
                # Also after an error, of which the change may well be the cause.
                _require_unchanged(sources_read(task, context.corpus_used))
        except BaseException as error:
            for path in (*task.paths, claim_of(task.record)):
                store.remove(path)
            if isinstance(error, TokenmillError):
                raise TokenmillError(_with_names_escaped(str(error), task)) from None
            if isinstance(error, MemoryError):
                raise TokenmillError(self._out_of_memory("ran out of memory")) from None
            raise

    def _require_all_current(self, context: TaskContext) -> None:
        """Check every record once more, so that no flag or accident gives a stale manifest."""
        plan = self._whole_plan()
        done = Cache(plan, self.store).done
        _require_unchanged({s for task in plan.tasks.values() for s in flatten(task.sources)})
        for name in (name for name in plan.tasks if name in context.upstream and name not in done):
            raise TokenmillError(
                f"{name} is out of date, so no manifest is written.\nWas it left out by a flag, "
                "or did one of its files change during the run? Run again."
            )

    def _report_in_module(self, outcome: Outcome) -> None:
        """Snakemake never calls a module's `onsuccess`, and its warnings must not go unseen."""
        from tokenmill.steps.summary import summary

        for notice in outcome.notices:
            print(f"warning: {notice}", file=sys.stderr)
        if self.task.stage == "manifest":
            plan = self._whole_plan()
            done = Cache(plan, self.store).done
            print(summary(done, plan.settings, plan.address, plan.warnings))
        elif self.task.stage == "lock":
            print(f"lock:    {outcome.result}")

    def _out_of_memory(self, happened: str) -> str:
        task = self.task
        return (
            f"The job {task.id} {happened}. It was estimated at {task.mem_mb:,} MB.\nOn a cluster, "
            f"give it more with `--set-resources {task.rule}:mem_mb=N`. On one machine, lower "
            "`--cores`, or state the memory with `--resources mem_mb=N`."
        )


def _with_names_escaped(message: str, task: Task) -> str:
    """A line break in a file's name would otherwise pass for one of the message's own."""
    for source in flatten(task.sources):
        for name in (source.path, source.name):
            if "\n" in name:
                message = message.replace(printable_lines(name), printable(name))
    return message


def _require_unchanged(sources: Iterable[Source]) -> None:
    for source in filter(has_changed, sources):
        raise TokenmillError(
            f"{printable(source.path)} changed during the run.\n"
            "Run again once nothing is writing to it."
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
    """Word an error of the system. NumPy and Arrow report a failed write without its cause."""
    cause = str(error)
    if error.errno in (None, errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        free = shutil.disk_usage(root if root.exists() else root.parent).free // MB
        cause = f"A write failed ({cause}). Is a disk or quota full? {root} has {free:,} MB free."
    return f"{cause}\nOnce that is put right, the same command resumes the run."


def main(job: Job) -> int:
    """Run the job, and return its exit status."""
    # Snakemake sets the like for other libraries, but not for the Rust ones.
    os.environ["RAYON_NUM_THREADS"] = str(job.threads)
    # Rows make many objects and next to no cycles.
    gc.set_threshold(200_000)
    gc.enable()
    try:
        guard.join_run(job.store.root)
        job.run()
    except TokenmillError as error:
        message = str(error)
    except OSError as error:
        message = explain(error, job.store.root)
    except KeyboardInterrupt:
        job.log.clear()
        return 130
    except Exception:
        message = f"{job.task.id} failed. Please report this:\n{traceback.format_exc()}"
    else:
        sys.stdout.flush()
        return 0
    with suppress(OSError):
        job.log.fail(message)
        if os.environ.get(ERRORS_LAST):
            return 1
    print(message, file=sys.stderr)
    return 1
