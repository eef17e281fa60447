"""One run on one result: what is due, what happens before the first job, and how it ends."""

import sys

import msgspec

from tokenmill.layout import Layout
from tokenmill.runner import guard
from tokenmill.runner.cache import Cache
from tokenmill.runner.cleanup import Cleanup
from tokenmill.runner.plan import Plan, all_steps
from tokenmill.runner.progress import Progress, TaskLog
from tokenmill.steps.resolve import input_paths
from tokenmill.steps.summary import remote_notices, retraining_notice, summary
from tokenmill.store import PLAN, Store
from tokenmill.tasks import Task, flatten, not_in_lock

_MOST_ERRORS = 5


class Run:
    """Making one finds what is due. Unless it `writes`, as a dry run does not, that is all.

    One that writes also takes the result's lock, cleans up and saves the plan. Whatever refuses
    it does so before any artefact changes.
    """

    def __init__(self, layout: Layout, plan: Plan, store: Store, *, writes: bool) -> None:
        self.plan, self._layout, self._store, self._writes = plan, layout, store, writes
        if writes:
            store.require_bucket_access()
            store.place_work_folder()
            guard.begin_run(store.root)
        self.cache = Cache(plan, store)
        self._due_at_first = due = self.cache.due
        if writes:
            self._require_locked_inputs()
        retraining = retraining_notice(layout, self.cache.new_sources, due, store, writes=writes)
        for notice in (*remote_notices(layout, due), *retraining):
            print(notice, file=sys.stderr, flush=True)
        if writes:
            self._clean_up(due)
        self._progress = Progress(store, plan.tasks, shown=writes)
        self._progress.expect(due)

    def refresh(self) -> None:
        """Take in the jobs that have ended since the run began."""
        if self._writes:
            self.cache = Cache(self.plan, self._store)
            self.cache.save()
            self._progress.expect(self.cache.due)

    def succeed(self) -> None:
        """Print the summary."""
        self._progress.close([])
        self.refresh()
        done = self.cache.done
        ran = (done[task.id] for task in self._due_at_first if task.id in done)
        warnings = [*self.plan.warnings, *(notice for each in ran for notice in each.notices)]
        print(summary(done, self.plan.settings, self.plan.address, warnings), flush=True)

    def fail(self) -> None:
        """Show the distinct messages of the jobs that failed."""
        present = self._store.listing()
        failed = (
            t for t in self.plan.tasks.values() if t.log in present and t.record not in present
        )
        messages = (TaskLog(self._store, task).error() for task in failed)
        distinct = list(dict.fromkeys(filter(None, messages)))[:_MOST_ERRORS]
        self._progress.close([f"tokenmill: {message}" for message in distinct] or None)

    def _clean_up(self, due: list[Task]) -> None:
        plan, store = self.plan, self._store
        cleanup = Cleanup(plan.tasks.values(), store, self.cache, input_paths(self._layout))
        plan.warnings += cleanup.warnings()
        # First, or Snakemake's S3 plugin would delete a bucket that the clean-up leaves empty.
        store.write(PLAN, msgspec.json.encode(plan))
        self.cache.save()
        # The log of a failed job goes, so that its error is not shown again.
        outdated = [task.log for task in due if task.record not in self.cache.records]
        for task in reversed(due):
            if all_steps()[task.step].describes:
                outdated += task.paths
        cleanup.apply(outdated)

    def _require_locked_inputs(self) -> None:
        """Where there is no result to spoil yet, the jobs check the inputs as they read them."""
        locked, sources = self.plan.locked, self._layout.sources
        outputs = (path for task in self.plan.tasks.values() for path in task.paths)
        if not locked or self.cache.stamps.keys().isdisjoint(outputs):
            return
        self.cache.hash_sources(flatten(sources))
        for register in sources:
            for source in sources[register]:
                found = self.cache.of_source(source.stamp)
                if locked.get(source.path, found) != found:
                    raise not_in_lock(source, register)
