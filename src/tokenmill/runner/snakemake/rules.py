"""Completing a step's rule from the plan: its files, log, resources and cache record.

A rule's outputs are fixed patterns. So each batch of tasks that share a job, and each set of tasks
with outputs of their own, gets a copy of the rule under another name.
"""

import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, TypeVar

from tokenmill.runner.plan import Plan
from tokenmill.runner.snakemake.files import Files
from tokenmill.steps.catalogue import all_steps
from tokenmill.tasks import RECORDS, Task, log_path, record_path

Result = TypeVar("Result")


class Roles:
    """What a rule says that it reads or writes. The step declares the files of each role."""

    def __init__(self, *names: str) -> None:
        self.names = names


class Rules:
    def __init__(
        self,
        workflow: Any,
        files: Files,
        plan: Plan,
        command: str,
        tasks: Callable[[], Mapping[str, Task]],
    ) -> None:
        self._workflow, self._files, self._plan = workflow, files, plan
        self._command, self._planned = command, tasks
        self._wildcards = {step.name: step.wildcards for step in all_steps()}
        # Snakemake's names, which a module changes: of each rule of the plan, and of its batches.
        self.names: dict[str, str] = {}
        self.batches: dict[str, list[str]] = defaultdict(list)
        self.is_waiting = False  # for inputs that another rule makes

    def __enter__(self) -> None:
        self._define = self._workflow.rule
        self._workflow.rule = lambda **place: lambda info: self._complete(info, place)

    def __exit__(self, *_: object) -> None:
        del self._workflow.rule

    def tasks_of(self, outputs: Any, wildcards: Mapping[str, str]) -> list[Task]:
        """The tasks of a job, which its records name. There is none if it is not a step's."""
        folder = f"{self._files.store.file(RECORDS)}/"
        paths = (str(path) for path in outputs.get("record", ()) if path.startswith(folder))
        ids = [_fill(path[len(folder) : -len(".json")], wildcards) for path in paths]
        planned = self._planned() if ids else {}
        for name in ids:
            if name not in planned:
                sys.exit(f"tokenmill: these settings make no such file (there is no task {name}).")
        return [planned[name] for name in ids]

    def _complete(self, info: Any, place: dict[str, Any]) -> Any:
        step = place["name"]
        if info.shellcmd != self._command:
            return self._define(**place)(info)
        rules = {name: rule.outputs for name, rule in self._plan.rules.items() if rule.step == step}
        self._check_roles(step, info)
        for name in dict.fromkeys([step, *rules]):
            pattern = "/".join([name, *(f"{{{each}}}" for each in self._wildcards[step])])
            self.names[name] = self._add(
                info, place | {"name": name}, [pattern], rules.get(name, {})
            )
        for number, ids in enumerate(self._plan.batches, 1):
            tasks = [self._plan.tasks[name] for name in ids]
            if (rule := tasks[0].rule) in rules:
                paths = {role: [p for t in tasks for p in t.outputs[role]] for role in rules[rule]}
                name = self._add(info, place | {"name": f"{rule}_batch_{number}"}, ids, paths)
                self.batches[self.names[rule]].append(name)
        return info.func

    def _check_roles(self, step: str, info: Any) -> None:
        """A rule must show all that its step reads and writes."""
        shown = {n for files in (info.input, info.output) if files for n in files.paths[0].names}
        tasks = (task for task in self._plan.tasks.values() if task.step.endswith(f":{step}"))
        used = {role for t in tasks for role in (*t.sources, *t.inputs, *t.needs, *t.outputs)}
        if used - shown:
            raise ValueError(f"rule {step} does not name {sorted(used - shown)}")

    def _add(
        self, info: Any, place: dict[str, Any], ids: list[str], outputs: Mapping[str, Sequence[str]]
    ) -> str:
        workflow, info, result = self._workflow, copy(info), self._files.result
        declared = {
            r: some for r, paths in outputs.items() if (some := self._files.declared(paths))
        }
        declared["record"] = list(map(record_path, ids))
        given = info.wildcard_constraints[1] if info.wildcard_constraints else {}
        wildcards = dict.fromkeys(re.findall(r"\{(\w+)\}", ids[0]), "[^/]+")
        for directive in (
            workflow.input(workflow.globals["unpack"](self._input_function(ids))),
            workflow.output(**{r: list(map(result, some)) for r, some in declared.items()}),
            workflow.log(*(result(log_path(name)) for name in ids)),
            workflow.register_wildcard_constraints(**wildcards | given),
            workflow.threads(self._sized(_threads)),
            workflow.resources(mem_mb=self._sized(_mem_mb), runtime=self._sized(_runtime)),
            workflow.priority(self._sized(_priority)),
        ):
            directive(info)
        self._define(**place)(info)
        return str(workflow.modifier.avail_rulename(place["name"]))

    def _input_function(self, ids: list[str]) -> Callable[[Any], dict[str, list[Any]]]:
        records = {"record": [str(self._files.store.file(record_path(name))) for name in ids]}

        def inputs(wildcards: Any) -> dict[str, list[Any]]:
            roles: dict[str, dict[Any, None]] = defaultdict(dict)
            for task in self.tasks_of(records, wildcards):
                for role, files in self._files.inputs(task).items():
                    roles[role] |= dict.fromkeys(files)
            return {role: list(files) for role, files in roles.items() if files}

        return _with_signature(inputs)

    def _sized(self, size: Callable[[list[Task], int], int]) -> Callable[..., int]:
        """A resource as Snakemake asks for it: by the rule's name, so batches can share it."""

        def resource(wildcards: Any, rulename: str, attempt: int) -> int:
            outputs = self._workflow.get_rule(rulename).output
            return size([] if self.is_waiting else self.tasks_of(outputs, wildcards), attempt)

        return _with_signature(resource)


def _with_signature(function: Callable[..., Result]) -> Callable[..., Result]:
    """Snakemake inspects a function at every call, which is a tenth of a large run's planning."""
    function.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return function


def _threads(tasks: list[Task], attempt: int) -> int:
    return max((task.threads for task in tasks), default=1)


def _priority(tasks: list[Task], attempt: int) -> int:
    """The job's priority: its estimated time, in tenths of a second."""
    return round(10 * sum(task.seconds for task in tasks))


def _mem_mb(tasks: list[Task], attempt: int) -> int:
    """The job's memory. Each retry doubles it, since outsized documents can outgrow an estimate."""
    sizes = [task.mem_mb for task in tasks]
    # What the tasks of a batch leave behind adds up, but only to the bound on their cache.
    return max([*sizes, min(sum(sizes), 1000)]) << (attempt - 1)


def _runtime(tasks: list[Task], attempt: int) -> int:
    """The job's time limit in minutes, with room for a slow node. Each retry doubles it."""
    return (10 + _priority(tasks, attempt) // 100) << (attempt - 1)


def _fill(pattern: str, wildcards: Any) -> str:
    """Snakemake has written each wildcard's constraint into its braces."""
    parts = re.sub(r"\{(\w+),[^}]*\}", r"{\1}", pattern)
    return parts.format_map(dict(wildcards.items()))
