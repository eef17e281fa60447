"""From a layout to every task of a run, each after those that it reads from."""

from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter

from msgspec import Struct

from tokenmill.layout import Layout
from tokenmill.settings import Settings
from tokenmill.settings.types import Engine
from tokenmill.tasks import Step, Task, flatten


class Rule(Struct, frozen=True):
    """The tasks of one step whose outputs differ only in wildcards."""

    step: str
    outputs: dict[str, Sequence[str]]


class Plan(Struct, kw_only=True):
    settings: Settings  # with every revision pinned
    engine: Engine
    libraries: dict[str, str]  # the versions of those that shape bytes
    versions: dict[str, int]  # by step
    locked: dict[str, str]  # with `locked: true`, each input's sha256 in the lock, by path
    tasks: dict[str, Task]
    rules: dict[str, Rule]
    address: str = ""  # of the result, if it lies in S3
    batches: list[list[str]] = []  # tasks that share a job in this run


def make_plan(layout: Layout, steps: Iterable[Step]) -> Plan:
    """`steps` come in the order of their stages, so each sees the earlier ones' tasks."""
    rules: dict[str, Rule] = {}
    versions, layout.tasks = {}, {}
    for step in steps:
        name = f"{step.run.__module__}:{step.name}"
        versions[name] = step.version
        for task in list(step.plan(layout)):
            task.step, task.stage, task.rule = name, step.stage, task.rule or step.name
            rules.setdefault(task.rule, Rule(step.name, task.outputs))
            _fill_wildcards(task, step.wildcards)
            layout.tasks[task.id] = task
    return Plan(
        settings=layout.settings,
        engine=layout.settings.engine,
        libraries=layout.libraries,
        versions=versions,
        locked=layout.locked,
        tasks=_in_order(layout.tasks),
        rules=rules,
    )


def _fill_wildcards(task: Task, names: tuple[str, ...]) -> None:
    values = dict(zip(names, task.wildcards, strict=True))
    task.id = "/".join((task.rule, *task.wildcards))
    task.outputs = {
        role: [path.format_map(values) for path in paths] for role, paths in task.outputs.items()
    }


def _in_order(tasks: dict[str, Task]) -> dict[str, Task]:
    makers = {path: task.id for task in tasks.values() for path in task.paths}
    for task in tasks.values():
        before = [*map(makers.__getitem__, flatten(task.inputs)), *flatten(task.needs)]
        task.after = tuple(dict.fromkeys(before))
    order = TopologicalSorter({task.id: task.after for task in tasks.values()}).static_order()
    return {name: tasks[name] for name in order}
