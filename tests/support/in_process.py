"""Planning and running steps in this process, which is far quicker than through Snakemake.

The real rules are read, by Snakemake's parser, but into a stand-in for its `workflow` object.
"""

import io
from contextlib import chdir, nullcontext, redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import msgspec

from tokenmill import TokenmillError
from tokenmill.runner import guard, workflow
from tokenmill.runner.cache import Record
from tokenmill.runner.job import Job
from tokenmill.runner.plan import all_steps
from tokenmill.store import PLAN, Store
from tokenmill.tasks import Outcome, TaskContext

WORKFLOW = Path(__file__).parents[2] / "workflow"


@cache
def _compiled(name):
    from snakemake.parser import parse
    from snakemake.sourcecache import LocalSourceFile

    opener = SimpleNamespace(open=lambda *_: (WORKFLOW / name).open())
    source, _ = parse(LocalSourceFile(name), SimpleNamespace(sourcecache=opener), {})
    return compile(source, name, "exec")


class _File(str):
    is_storage = False


class _Files(dict):
    """A rule's named files. Iterating gives the others."""

    __getattr__ = dict.__getitem__

    def __init__(self, unnamed, named):
        super().__init__(named)
        self._unnamed = unnamed

    def __iter__(self):
        return map(_File, self._unnamed)


class _Workflow:
    """Keeps each rule's directives, and runs nothing."""

    snakefile = main_snakefile = "Snakefile"
    is_main_process, overwrite_configfiles, storage_provider_settings = True, (), None
    dag_settings = SimpleNamespace(targets=())
    resource_settings = SimpleNamespace(nodes=None, cores=1)
    execution_settings, dryrun, touch = (), False, False

    def __init__(self, config):
        self.globals = {"workflow": self, "config": config, "rules": SimpleNamespace()}
        self.globals |= {"ancient": lambda files: files, "local": lambda files: files}

    def include(self, name):
        exec(_compiled(name), self.globals)

    def rule(self, name, **_):
        def register(rule):
            rule_name = next(iter(rule.name)) if hasattr(rule, "name") else name
            setattr(self.globals["rules"], rule_name, rule)

        return register

    def run(self, function):
        return SimpleNamespace()

    def __getattr__(self, directive):
        def collect(*unnamed, **named):
            return lambda rule: setattr(rule, directive, _Files(unnamed, named)) or rule

        return collect


def plan(settings):
    """The plan of a run in the working directory. A mistake in the settings is raised."""
    stand_in = _Workflow(settings)
    with patch.object(workflow, "_plain_errors", nullcontext):
        stand_in.include("Snakefile")
        return stand_in.globals["mill"].plan


def planned(layout, *stages):
    """The tasks of these stages by id, each after those that it needs, for a made-up layout."""
    with (
        patch.object(workflow, "recipe_settings", lambda _: layout.settings),
        patch.object(workflow, "resolve", lambda *_: layout),
    ):
        tasks = plan({}).tasks
    return {name: task for name, task in tasks.items() if task.stage in stages}


def call(root, task, upstream, **options):
    """One task, with its spec and result through JSON as in a job. Adds to `upstream`."""
    task = msgspec.json.decode(msgspec.json.encode(task), type=type(task))
    context = TaskContext(Store(root), task, upstream, **options)
    result = all_steps()[task.step](context)
    result = msgspec.json.decode(msgspec.json.encode(result, order="sorted"))
    upstream[task.id] = Outcome(result=result, warnings=context.warnings)
    return context


def run(folder, settings, *stages, threads=1):
    """These stages with all that they need, or else a whole run. Returns each task's outcome."""
    store = Store(Path("results", settings["name"]))
    with chdir(folder):
        made = plan(settings)
        store.write(PLAN, msgspec.json.encode(made))
        tasks = _needed(made, stages)
        for task in tasks:
            Job(store.root, task.id, threads).run()
        return {task.id: Record.load(store.file(task.record)).outcome for task in tasks}


def run_due(folder, settings, *stages, check=True):
    """Like `mill.run`, with the clean-up and the summary, but a loop stands in for Snakemake."""
    stand_in, said, code = _Workflow(settings), io.StringIO(), 0
    with (
        chdir(folder),
        redirect_stdout(said),
        redirect_stderr(said),
        patch.object(workflow, "_plain_errors", nullcontext),
        patch.object(guard, "begin_run"),  # Its lock would last as long as this process.
    ):
        try:
            stand_in.include("Snakefile")
            mill = stand_in.globals["mill"]
            for task in _needed(mill._run.plan, stages):
                if task.id not in mill._run.cache.done:
                    Job(mill.store.root, task.id).run()
                    mill._run.refresh()
            mill._run.succeed()
        except TokenmillError as error:
            print(f"tokenmill: {error}")
            code = 1
    assert not (check and code), said.getvalue()
    return SimpleNamespace(stdout=said.getvalue(), returncode=code)


def _needed(made, stages):
    wanted = {task.id for task in made.tasks.values() if not stages or task.stage in stages}
    for task in reversed(made.tasks.values()):
        wanted.update(task.after if task.id in wanted else ())
    return [task for task in made.tasks.values() if task.id in wanted]
