"""What the Snakefile uses: the tasks of each rule, and the plan that is read from the rules."""

import gc
import glob
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec

import snakemake_logger_plugin_tokenmill as logger
from tokenmill.corpus.stamps import is_local, modified_ns
from tokenmill.errors import TokenmillError
from tokenmill.layout import Layout
from tokenmill.results.stored_bins import recipe_settings
from tokenmill.runner import fork_server
from tokenmill.runner.invocation import Invocation, address_of
from tokenmill.runner.plan import Plan, make_plan, plan_tasks, use_spare_cores
from tokenmill.runner.run import Run
from tokenmill.runner.triggers import Triggers, around_the_bins
from tokenmill.settings.parse import load_yaml
from tokenmill.steps.pack.plan import MAX_BUCKETS
from tokenmill.steps.resolve import resolve
from tokenmill.store import PLAN, WORK, Store
from tokenmill.tasks import Task, flatten

InputFunction = Callable[[Any], list[str]]
# -P keeps the user's folder off the module path.
JOB = f"{shlex.quote(sys.executable)} -P -m tokenmill.runner"
# The inputs and outputs that rules have for the runner's sake, and not for their step.
_BOOKKEEPING = ("corpus", "needs", "due", "record")


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Snakemake would wrap the user's mistake in a traceback."""
    try:
        yield
    except (TokenmillError, OSError) as error:
        if logger.handler:
            logger.handler.is_muted = True
        print(f"tokenmill: {error}", file=sys.stderr, flush=True)
        sys.exit(1)


class Mill:
    """One recipe's workflow. `snakefile` has its globals: `rules`, `checkpoints` and the flags."""

    def __init__(
        self, invocation: Invocation, config: Mapping[str, Any], snakefile: Mapping[str, Any]
    ) -> None:
        self._invocation, self._config, self._snakefile = invocation, config, snakefile
        with _plain_errors():
            for path in invocation.settings_files:
                load_yaml(Path(path))
            self.settings = recipe_settings(config)
        # In a module, another rule may make a file that is named without a glob.
        names = {name for register in self.settings.registers.values() for name in register.files}
        self.awaited_inputs = [
            snakefile["local"](str(Path(name).expanduser()))
            for name in sorted(names if invocation.is_module else ())
            if not (glob.has_magic(name) or "://" in name or "{" in name)
        ]
        self.is_waiting = bool(self.awaited_inputs) and invocation.is_main_process
        self._has_begun = False

    def tasks_of(self, rule: str) -> "RuleTasks":
        """Return the input functions and resources for the rule of this name."""
        return RuleTasks(self, rule)

    def stage(self, name: str) -> InputFunction:
        """Return an input function for the records of a stage's tasks."""
        return lambda _: [self.path(t.record) for t in self.begun_tasks.values() if t.stage == name]

    def before_bins(self, wildcards: Any) -> list[str]:
        """Return the records of the tasks that the shards depend on, directly or not."""
        tasks = self.begun_tasks
        return [self.path(tasks[name].record) for name in sorted(self._around_the_bins[0])]

    def buckets(self, pack: str, split: str) -> list[str]:
        """Name the buckets of a pack's shuffle.

        Their number follows from the inputs' sizes. While those are unknown, it is the most.
        """
        if split == "validation" and not self.settings.has_validation:
            return []
        if self.awaited_inputs:
            return [f"{number:05d}" for number in range(MAX_BUCKETS)]
        prefix = f"write_pack/{pack}/{split}/"
        return [name.removeprefix(prefix) for name in sorted(self.tasks) if name.startswith(prefix)]

    def on_success(self) -> None:
        """Print the summary. In a module, the last jobs do."""
        if self._has_begun and not self._invocation.is_module:
            self._run.succeed()
            gc.freeze()  # Python's last collection of garbage would take half a second.

    def on_error(self) -> None:
        """Show the errors of the jobs last, and once each."""
        if self._has_begun:
            self._run.fail()

    def path(self, path: str) -> str:
        """Turn a path of the store into one as the rules write it."""
        below = path.removeprefix(f"{WORK}/")
        return f"{self._snakefile['RESULT' if below == path else 'WORK']}/{below}"

    @property
    def tasks(self) -> dict[str, Task]:
        """The tasks by id. They may not have their files yet."""
        if not self._invocation.is_main_process:
            return self._saved_plan.tasks
        if self.is_waiting:
            self._snakefile["checkpoints"].await_inputs.get()  # raises until they are there
            self.is_waiting = False
        return self._planned_tasks

    @property
    def begun_tasks(self) -> dict[str, Task]:
        """The tasks in order, with their files. The run begins when Snakemake first asks."""
        tasks = self.tasks
        return self._run.plan.tasks if self._invocation.is_main_process else tasks

    def trigger(self, task: Task) -> list[str]:
        """Return the inputs whose times tell Snakemake whether the task is due."""
        if not self._invocation.is_main_process:
            return []
        file, is_due = self._triggers.set(task)
        trigger = self._snakefile["local"](file)
        if task.id not in self._around_the_bins[1]:
            return [trigger]
        # Below a job that it runs, Snakemake looks no further than to `ancient` inputs. The marker
        # is the way by which it still reaches a task that is due.
        marker = self.path(f"{WORK}/before_bins")
        return [trigger, marker if is_due else self._snakefile["ancient"](marker)]

    def records_before(self, task: Task) -> list[str]:
        """Return the records of the tasks that this one reads from.

        From the bins on, those of earlier stages are `ancient`: the trigger alone decides.
        """
        tasks, ancient = self.begun_tasks, self._snakefile["ancient"]
        before, onwards = self._around_the_bins
        unwatched = before if task.id in onwards else ()
        paths = {name: self.path(tasks[name].record) for name in task.after}
        return [ancient(path) if name in unwatched else path for name, path in paths.items()]

    def declared_sources(self, task: Task) -> list[str]:
        """Return the task's files from outside the result, as far as Snakemake can be told."""
        ancient, local = self._snakefile["ancient"], self._snakefile["local"]
        # Jobs stream remote inputs, which Snakemake would download first. It takes braces for
        # wildcards, and a time in the future for a fault of the clock.
        return [
            local(ancient(source.path))
            for source in flatten(task.sources)
            if is_local(source) and "{" not in source.path and modified_ns(source) <= time.time_ns()
        ]

    @cached_property
    def store(self) -> Store:
        """A module's prefix, or default storage, moves the result. A rule's output shows where."""
        (file,) = self._snakefile["rules"].before_bins.output
        with _plain_errors():
            results = address_of(file).rsplit("/", 3)[0]
        return Store(Path(file).parents[2] / self.settings.name, f"{results}/{self.settings.name}")

    @cached_property
    def _saved_plan(self) -> Plan:
        return msgspec.json.decode(self.store.fetch(PLAN).read_bytes(), type=Plan)

    @cached_property
    def _layout(self) -> Layout:
        root = None if self.store.in_s3 else self.store.root
        return resolve(self._config, root, self._invocation.settings_files)

    @cached_property
    def _planned_tasks(self) -> dict[str, Task]:
        with _plain_errors():
            tasks = plan_tasks(self._layout)
        use_spare_cores(tasks.values(), self._invocation.own_cores)
        return tasks

    @cached_property
    def plan(self) -> Plan:
        """The tasks, each with the files that its rule names."""
        # A run with bins gets its counts from those, and must not find these tasks for ever due.
        counts = "select" in self._invocation.targets
        tasks = {name: t for name, t in self.tasks.items() if counts or t.stage != "counts"}
        for task in tasks.values():
            rule = getattr(self._snakefile["rules"], task.rule)
            task.inputs = self._files(rule.input, task)
            task.outputs = self._files(rule.output, task)
            (task.record,) = self._store_paths(rule.output.record, task)
            (task.log,) = self._store_paths(rule.log, task)
        plan = make_plan(self._layout, tasks, self.store.result.address)
        plan.is_module = self._invocation.is_module
        return plan

    def _files(self, named: Any, task: Task) -> dict[str, Any]:
        roles = ((role, files) for role, files in named.items() if role not in _BOOKKEEPING)
        return {role: paths for role, files in roles if (paths := self._store_paths(files, task))}

    def _store_paths(self, files: Any, task: Task) -> list[str]:
        """Expand what a rule lists under one name, for this task."""
        if callable(files):
            return self._store_paths(files(SimpleNamespace(**task.wildcards)), task)
        if not isinstance(files, str):
            return [path for file in files for path in self._store_paths(file, task)]
        for start, inside in self._folders:
            if files.startswith(start):
                return [inside + files[len(start) :].format_map(task.wildcards)]
        raise ValueError(f"rule {task.rule} names {files}, which is not in the result")

    @cached_property
    def _folders(self) -> list[tuple[str, str]]:
        result, work = self.store.result.local, self.store.work.local
        return [(f"{result}/", ""), (f"{work}/", f"{WORK}/")]

    @cached_property
    def _run(self) -> Run:
        with _plain_errors():
            run = Run(self._layout, self.plan, self.store, writes=self._invocation.runs_jobs)
        if self._invocation.runs_jobs and self._invocation.own_cores and run.cache.due:
            fork_server.start()
        self._has_begun = True
        return run

    @cached_property
    def _triggers(self) -> Triggers:
        # Snakemake drops the jobs that `--until` names if they wait for a checkpoint.
        checkpoint = self._snakefile["checkpoints"].await_tokenizer
        wait = None if self._invocation.has_until else checkpoint.get
        return Triggers(self._run, *self._around_the_bins, wait)

    @cached_property
    def _around_the_bins(self) -> tuple[set[str], set[str]]:
        return around_the_bins(self.begun_tasks)


class RuleTasks:
    """Functions of a job's wildcards that tell Snakemake about its task."""

    def __init__(self, mill: Mill, rule: str) -> None:
        self._mill, self._rule = mill, rule

    def each(self, rule: str, pattern: str) -> InputFunction:
        """Return an input function: the pattern for each task of `rule` that this task needs.

        The pattern takes that task's wildcards, and then this one's. `rule` may end with `*`.
        """
        return lambda wildcards: self._needed_files({rule: pattern}, wildcards)

    def each_shard(self, pattern: str, *, evaluation: str) -> InputFunction:
        """Like `each`, for all shards. Those without bins have a pattern of their own."""
        patterns = {"tokenize": pattern, "tokenize_evaluation": evaluation}
        return lambda wildcards: self._needed_files(patterns, wildcards)

    def _needed_files(self, patterns: dict[str, str], wildcards: Any) -> list[str]:
        task, tasks = self._task(wildcards), self._mill.tasks
        return [
            pattern.format_map(task.wildcards | needed.wildcards)
            for needed in map(tasks.__getitem__, flatten(task.needs))
            for rule, pattern in patterns.items()
            if fnmatchcase(needed.rule, rule)
        ]

    def corpus(self, wildcards: Any) -> list[str]:
        """The files from outside the result: those of registers, lists and imported tokenizers."""
        return self._mill.declared_sources(self._task(wildcards))

    def needs(self, wildcards: Any) -> list[str]:
        """The records of the tasks that it reads from."""
        return self._mill.records_before(self._task(wildcards))

    def trigger(self, wildcards: Any) -> list[str]:
        """The file whose time tells Snakemake whether the task is due."""
        return self._mill.trigger(self._task(wildcards))

    def threads(self, wildcards: Any) -> int:
        """The threads or processes that it keeps busy."""
        return self._task(wildcards).threads

    def mem_mb(self, wildcards: Any, attempt: int) -> int:
        """Each retry doubles it, since outsized documents can outgrow an estimate."""
        return self._task(wildcards).mem_mb << (attempt - 1)

    def runtime(self, wildcards: Any, attempt: int) -> int:
        """The time limit in minutes, with room for a slow node. Each retry doubles it."""
        return int(10 + self._task(wildcards).seconds / 10) << (attempt - 1)

    def priority(self, wildcards: Any) -> int:
        """The estimated time in tenths of a second, so that the longest jobs start first."""
        return 0 if self._mill.is_waiting else round(10 * self._task(wildcards).seconds)

    def _task(self, wildcards: Any) -> Task:
        tasks = self._mill.tasks
        name = "/".join((self._rule, *(getattr(wildcards, each) for each in self._names)))
        if name not in tasks:
            sys.exit(f"tokenmill: these settings make no such file (there is no task {name}).")
        return tasks[name]

    @cached_property
    def _names(self) -> list[str]:
        own = (task for task in self._mill.tasks.values() if task.rule == self._rule)
        return list(next(own, Task()).wildcards)
