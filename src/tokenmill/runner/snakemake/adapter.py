"""What the Snakefile sees: the steps of a run, as rules."""

import gc
import glob
import shlex
import sys
import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from tokenmill.layout import PLAN
from tokenmill.runner.plan import Plan, make_plan
from tokenmill.runner.run import Run
from tokenmill.runner.snakemake.execution import Execution, plain_errors
from tokenmill.runner.snakemake.files import Files
from tokenmill.runner.snakemake.rules import Roles, Rules
from tokenmill.settings import settings_from
from tokenmill.settings.parse import load_yaml
from tokenmill.steps.catalogue import all_steps
from tokenmill.steps.resolve import resolve
from tokenmill.tasks import Task, record_path


class Adapter:
    """`workflow` is Snakemake's object of that name."""

    reads = writes = Roles

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        # Or the collector would go through all of Snakemake's modules again, most of all at exit.
        gc.freeze()
        self._workflow, self._is_module = workflow, not workflow.modifier.is_main_snakefile()
        self._checkpoints = workflow.globals["checkpoints"]
        with plain_errors():
            for path in workflow.overwrite_configfiles or ():
                load_yaml(Path(path))
            self._config, self._settings = config, settings_from(config)
            self.files = Files(workflow, self._settings.name)
            self.named_inputs = self._named_inputs()
            self.files.deferred = bool(self.named_inputs)
            self._rules = Rules(workflow, self.files, self._first_plan(), self.command, self._tasks)

    @cached_property
    def command(self) -> str:
        def word(text: object) -> str:
            return shlex.quote(str(text)).replace("{", "{{").replace("}", "}}")

        # -P keeps the user's folder off the module path.
        job = f"{word(sys.executable)} -P -m tokenmill.runner.job"
        return f"{job} {{threads}} {{output.record:q}}"

    def rules(self) -> Rules:
        """A context in which each rule of a step gains its log, resources and cache record."""
        return self._rules

    def target(self, stage: str) -> Callable[[Any], list[Any]]:
        def records(wildcards: Any) -> list[Any]:
            tasks = (task for task in self._tasks().values() if task.stage == stage)
            return [self.files.result(record_path(task.id)) for task in tasks]

        return records

    def on_success(self) -> None:
        self._execution.succeed()
        # Python would wait a second for the timers of the scheduler's rate limit.
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.cancel()

    def on_error(self) -> None:
        self._execution.fail()

    def _named_inputs(self) -> list[str]:
        """The files that a rule of the surrounding workflow may make. The plan waits for them."""
        if not self._is_module or self.files.store.in_s3:
            return []
        names = {name for register in self._settings.registers.values() for name in register.files}
        paths = (
            Path(name) for name in sorted(names) if not glob.has_magic(name) and "://" not in name
        )
        return [str(path.expanduser()) for path in paths if "{" not in str(path)]

    def _first_plan(self) -> Plan:
        """The plan from which the rules are made."""
        if not self._workflow.is_main_process:
            return self._saved_plan
        if self.named_inputs:
            return make_plan(resolve(self._config, self.files.store.root, False), all_steps())
        resources = self._workflow.resource_settings
        if resources.cores and not self.files.store.in_s3:
            self._run.fit_to_cores(resources.cores, cluster=bool(resources.nodes))
        return self._run.plan

    @cached_property
    def _saved_plan(self) -> Plan:
        """A cluster job parses the Snakefile again, and must see what the main process planned."""
        return msgspec.json.decode(self.files.store.fetch(PLAN).read_bytes(), type=Plan)

    @cached_property
    def _run(self) -> Run:
        store = self.files.store
        layout = resolve(self._config, store.root, True)
        layout.settings_files = list(map(str, self._workflow.overwrite_configfiles or ()))
        return Run(layout, make_plan(layout, all_steps()), store)

    @cached_property
    def _execution(self) -> Execution:
        with plain_errors():
            return Execution(self._workflow, self._run, self._rules, self.files, self._is_module)

    def _tasks(self) -> dict[str, Task]:
        """First asked for while the DAG is built. Only then is it known if this is a dry run."""
        if not self._workflow.is_main_process:
            return self._saved_plan.tasks
        if self._produced_inputs:
            self._rules.is_waiting = True
            self._checkpoints.await_inputs.get()  # raises until they are there
            self._rules.is_waiting = False
        return self._execution.run.plan.tasks

    @cached_property
    def _produced_inputs(self) -> list[str]:
        return list(filter(self.files.has_producer, self.named_inputs))

    def produced_inputs(self, wildcards: Any) -> list[Any]:
        return list(map(self._workflow.globals["local"], self._produced_inputs))
