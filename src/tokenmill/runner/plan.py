"""The plan of a run: the tasks of every step, joined with the files of their rules."""

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from graphlib import TopologicalSorter

from msgspec import Struct

from tokenmill import steps
from tokenmill.layout import Layout
from tokenmill.settings import Settings
from tokenmill.tasks import STAGES, Step, Task, flatten

_FROM_BINS = ("pack", "export", "manifest", "report", "lock")  # the stages with `bins.from`


class Plan(Struct, kw_only=True):
    """What the main process saves for its jobs."""

    settings: Settings  # with every revision pinned
    libraries: dict[str, str]  # the versions of those that shape bytes
    versions: dict[str, int]  # by step
    locked: dict[str, str]  # with `locked: true`, each input's sha256 in the lock, by path
    address: str  # of the result, on disk or in S3
    tasks: dict[str, Task]  # each comes after those that it reads from
    warnings: list[str] = []  # from planning and from the clean-up
    is_module: bool = False  # whether the workflow is part of another one


@cache
def all_steps() -> dict[str, Step]:
    """Find the steps in the modules of `tokenmill.steps`, in the order of their stages."""
    modules = pkgutil.walk_packages(steps.__path__, f"{steps.__name__}.")
    values = (vars(importlib.import_module(module.name)).values() for module in modules)
    found = [value for some in values for value in some if isinstance(value, Step)]
    found.sort(key=lambda step: STAGES.index(step.stage))
    return {f"{step.run.__module__}:{step.run.__name__}": step for step in found}


def plan_tasks(layout: Layout) -> dict[str, Task]:
    """Return every step's tasks by id. They have no files yet."""
    tasks: dict[str, Task] = {}
    for name, step in all_steps().items():
        if layout.settings.bins.origin and step.stage not in _FROM_BINS:
            continue
        layout.task_ids = list(tasks)
        for task in step.plan(layout):
            task.step, task.stage, task.rule = name, step.stage, task.rule or step.run.__name__
            task.id = "/".join((task.rule, *task.wildcards.values()))
            tasks[task.id] = task
    return tasks


def make_plan(layout: Layout, tasks: dict[str, Task], address: str) -> Plan:
    """Put tasks in order, once their rules have given them their files."""
    makers = {path: task.id for task in tasks.values() for path in task.paths}
    for task in tasks.values():
        before = [*map(makers.__getitem__, flatten(task.inputs)), *flatten(task.needs)]
        task.after = tuple(dict.fromkeys(before))
    order = TopologicalSorter({task.id: task.after for task in tasks.values()}).static_order()
    return Plan(
        settings=layout.settings,
        libraries=layout.libraries,
        versions={name: step.version for name, step in all_steps().items()},
        locked=layout.locked,
        address=address,
        tasks={name: tasks[name] for name in order},
        warnings=list(layout.warnings),
    )


def use_spare_cores(tasks: Iterable[Task], cores: int) -> None:
    """Where a rule has fewer tasks than there are cores, give each spare one to the slowest."""
    by_rule = defaultdict(list)
    for task in tasks:
        by_rule[task.rule].append(task)
    for alike in by_rule.values():
        for _ in range(cores - len(alike)):
            able = (task for task in alike if task.threads < task.most_threads)
            if not (slowest := max(able, key=lambda t: t.seconds / t.threads, default=None)):
                break
            slowest.threads += 1
            slowest.mem_mb += slowest.thread_mb
