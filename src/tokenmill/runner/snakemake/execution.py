"""Following Snakemake through a run: having it run what is due, and skip what turns out not to be.

Snakemake decides before its first job which jobs must run, and has no hook for later. So this
wraps the two methods of its DAG after which jobs become ready.
"""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tokenmill.errors import TokenmillError
from tokenmill.runner.log import QUIET
from tokenmill.runner.progress import Progress
from tokenmill.runner.run import Run
from tokenmill.runner.snakemake.files import Files
from tokenmill.runner.snakemake.rules import Rules
from tokenmill.steps.summary import summary
from tokenmill.tasks import Task, record_path

_MOST_ERRORS = 5


@contextmanager
def plain_errors() -> Iterator[None]:
    """Snakemake would wrap any other exception in a traceback."""
    try:
        yield
    except (TokenmillError, OSError) as error:
        print(f"tokenmill: {error}", file=sys.stderr, flush=True)
        sys.exit(1)


class Execution:
    def __init__(self, workflow: Any, run: Run, rules: Rules, files: Files, module: bool) -> None:
        self._workflow, self._dag, self._rules, self._store = (
            workflow,
            workflow.dag,
            rules,
            files.store,
        )
        # Building the DAG makes millions of objects that stay. Collecting would add a tenth.
        gc.disable()
        self.run, self._is_module = run, module
        self._seen: set[Any] = set()
        self._progress = Progress(files.store.root)
        handlers = workflow.logger_manager.get_log_handlers()
        self._console = next((each for each in handlers if hasattr(each, "take_over")), None)
        self._extend_flags_to_batches()
        run.begin(self._forced(), writes=files.executes)
        for notice in run.notices(writes=files.executes):
            print(notice, file=sys.stderr, flush=True)
        files.up_to_date = run.cache.done
        self._dag.forcefiles.update(str(files.store.file(record_path(t.id))) for t in run.due)
        if files.executes and workflow.touch:
            run.forget_due()
        elif files.executes:
            self._follow()

    def succeed(self) -> None:
        self.run.end()
        self._progress.close()
        if self._console:
            self._console.errors = []
        done, layout = self.run.cache.done, self.run.layout
        print(summary(done, layout, self._store.result.address, self.run.warnings), flush=True)

    def fail(self) -> None:
        """Without our logger each job has printed its error, but far from the end."""
        self._progress.close()
        messages = [f"tokenmill: {error}" for error in self.run.errors()[:_MOST_ERRORS]]
        if self._console:
            self._console.errors = messages or None
        else:
            print("", *messages, sep="\n", file=sys.stderr, flush=True)

    def _extend_flags_to_batches(self) -> None:
        """What the command line says of a rule holds for its batches too."""
        dag, rule = self._dag, self._workflow.get_rule
        for name, batches in self._rules.batches.items():
            if not self._workflow.is_rule(name):
                continue
            for batch in map(rule, filter(self._workflow.is_rule, batches)):
                batch.resources = rule(name).resources
                for names in (dag.untilrules, dag.omitrules):
                    names.update([batch.name] if name in names else [])
                if rule(name) in dag.priorityrules:
                    dag.priorityrules.add(batch)

    def _forced(self) -> set[str]:
        rules, files = {rule.name for rule in self._dag.forcerules}, self._dag.forcefiles
        return {
            task.id
            for task in self.run.plan.tasks.values()
            if self._rules.names.get(task.rule) in rules
            or any(str(self._store.file(path)) in files for path in task.paths if files)
        }

    def _follow(self) -> None:
        dag = self._dag
        postprocess, self._finish = dag.postprocess, dag.finish

        async def after_planning(*arguments: Any, **options: Any) -> None:
            await postprocess(*arguments, **options)
            if self._overlooks_due_jobs():
                for file in (file for job in dag.jobs if self._tasks(job) for file in job.input):
                    file.flags.pop("ancient", None)
                await postprocess()
            gc.freeze()
            gc.enable()
            self._progress.expect({dag.jobid(job): self._tasks(job) for job in dag.needrun_jobs()})
            await self._skip_or_prepare()

        async def after_job(job: Any, **options: Any) -> bool:
            for task in self._tasks(job):
                self.run.cache.add(task.id)
                self._progress.finish(task)
                # A module's `onsuccess` is never called, and its warnings must not go unseen.
                if self._is_module and task.stage == "manifest":
                    self.succeed()
            await self._finish(job, **options)
            await self._skip_or_prepare()
            return True

        dag.postprocess, dag.finish = after_planning, after_job
        # With huge pages for `malloc`, a job has as little as a fifth of the page faults.
        os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
        if self._console:
            os.environ[QUIET] = "1"
            self._console.take_over(self._progress)

    def _overlooks_due_jobs(self) -> bool:
        """Below a job that it reruns of its own accord, Snakemake stops at `ancient` inputs."""
        dag, done = self._dag, self.run.cache.done
        idle = (job for job in dag.jobs if not dag.needrun(job) and not dag.finished(job))
        return any(task.id not in done for job in idle for task in self._tasks(job))

    async def _skip_or_prepare(self) -> None:
        while ready := self._dag.ready_jobs - self._seen:
            self._seen |= ready
            for job in ready:
                if not (tasks := self._tasks(job)):
                    continue
                with plain_errors():
                    if job.is_group() or not all(map(self.run.is_up_to_date, tasks)):
                        self.run.prepare()
                        continue
                # Or a mark left by an interrupted run would bring the job back every time.
                self._workflow.persistence.cleanup(job)
                self._dag.register_running({job})
                await self._finish(job)
                for task in tasks:
                    self._progress.finish(task, skipped=True)

    def _tasks(self, job: Any) -> list[Task]:
        jobs = job if job.is_group() else [job]
        return [task for each in jobs for task in self._rules.tasks_of(each.output, {})]
