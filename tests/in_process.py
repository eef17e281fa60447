"""Planning and running steps in this process, which is far quicker than through Snakemake."""

from contextlib import chdir
from pathlib import Path

import msgspec

from tokenmill.layout import PLAN
from tokenmill.runner.job import Job
from tokenmill.runner.plan import make_plan
from tokenmill.runner.record import Record
from tokenmill.steps.catalogue import all_steps, step_of
from tokenmill.steps.resolve import resolve
from tokenmill.store import Store
from tokenmill.tasks import Outcome, TaskContext, record_path


def planned(layout, *stages):
    """The tasks of these stages by id, each after those that it needs."""
    tasks = make_plan(layout, all_steps()).tasks
    return {name: task for name, task in tasks.items() if task.stage in stages}


def call(root, task, upstream, **options):
    """One task, with its spec and result through JSON as in a job. Adds to `upstream`."""
    task = msgspec.json.decode(msgspec.json.encode(task), type=type(task))
    context = TaskContext(root, task, upstream, **options)
    result = msgspec.json.decode(msgspec.json.encode(step_of(task)(context), order="sorted"))
    upstream[task.id] = Outcome(result=result, warnings=context.warnings)
    return context


def run(folder, settings, *stages, threads=1):
    """These stages with all that they need, or else a whole run. Returns each task's outcome."""
    root = Path("results", settings["name"])
    with chdir(folder):
        plan = make_plan(resolve(settings, root, True), all_steps())
        Store(root).write(PLAN, msgspec.json.encode(plan))
        wanted = {task.id for task in plan.tasks.values() if not stages or task.stage in stages}
        for task in reversed(plan.tasks.values()):
            wanted.update(task.after if task.id in wanted else ())
        job, names = Job(root, threads), [name for name in plan.tasks if name in wanted]
        for name in names:
            job.run(name)
        return {name: Record.load(Store(root).file(record_path(name))).outcome for name in names}
