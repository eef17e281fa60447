"""One run on one result: what is due, what happens before the first job, and how it ends."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import msgspec

from tokenmill.corpus.stamps import has_changed
from tokenmill.layout import PLAN, Layout
from tokenmill.runner import batches, guard
from tokenmill.runner.cache import Cache
from tokenmill.runner.cleanup import Cleanup
from tokenmill.runner.digests import Digests
from tokenmill.runner.log import ERROR
from tokenmill.runner.plan import Plan
from tokenmill.steps.catalogue import step_of
from tokenmill.steps.remote_notice import remote_notices
from tokenmill.steps.resolve import input_paths
from tokenmill.steps.retraining import retraining_notice
from tokenmill.store import Store
from tokenmill.tasks import Task, flatten, log_path, not_in_lock, record_path


class Run:
    cache: Cache

    def __init__(self, layout: Layout, plan: Plan, store: Store) -> None:
        self.layout, self.plan, self._store = layout, plan, store
        plan.address = store.result.address if store.in_s3 else ""
        self._digests = Digests(store)
        self._prepared = False
        self.warnings: list[str] = []

    @property
    def due(self) -> list[Task]:
        return [task for task in self.plan.tasks.values() if task.id not in self.cache.done]

    def fit_to_cores(self, cores: int, *, cluster: bool) -> None:
        """Batch the due tasks. Snakemake runs a job whole, so a batch's tasks share their fate."""
        self.cache = Cache(self.plan, self._store, self._digests)
        by_rule, alike = defaultdict(list), defaultdict(list)
        for task in self.due:
            if step_of(task).batchable:
                by_rule[task.rule].append(task)
                alike[task.rule, self._waits_for(task)].append(task)
        self.plan.batches = batches.batches(alike.values(), cores)
        # A cluster has no core to spare: its other users are waiting for them.
        for tasks in () if cluster else by_rule.values():
            batches.use_spare_cores(tasks, cores)

    def _waits_for(self, task: Task) -> frozenset[str]:
        waiting = task.id in self.cache.waiting
        return frozenset(name for name in task.after if waiting and name not in self.cache.done)

    def begin(self, forced: Collection[str], *, writes: bool) -> None:
        """Find what is due. That changes no artefact, so a refused run leaves the result whole."""
        if writes:
            self._store.place_work_folder()
            guard.begin_run(self._store.root)
        self.cache = Cache(self.plan, self._store, self._digests, forced)
        self._was_due = [task.id for task in self.due]
        if writes:
            self._digests.save()

    def notices(self, *, writes: bool) -> Iterator[str]:
        """What is said before the first job, in a dry run too."""
        due, changed = self.due, self.cache.new_sources
        yield from remote_notices(self.layout, due)
        yield from retraining_notice(self.layout, changed, due, self._store, writes=writes)

    def prepare(self) -> None:
        """Before the first job: the last refusals, then the clean-up, and then save the plan."""
        if self._prepared:
            return
        self._require_locked_inputs()
        tasks, inputs = self.plan.tasks.values(), input_paths(self.layout)
        cleanup = Cleanup(tasks, self._store, self.cache, self._digests, inputs)
        outdated = [log_path(task.id) for task in self.due if task.id not in self.cache.waiting]
        for task in self.due:
            if step_of(task).describes:
                self.cache.waiting.pop(task.id, None)
                outdated += [*task.paths, log_path(task.id)]
        # First, or Snakemake's S3 plugin would delete a bucket that the clean-up leaves empty.
        self._store.write(PLAN, msgspec.json.encode(self.plan))
        self.warnings += cleanup.apply(reversed(outdated))
        self._prepared = True

    def forget_due(self) -> None:
        """For `--touch`, which can make nothing up to date that is not."""
        for task in self.due:
            if task.id not in self.cache.waiting:
                self._store.remove(record_path(task.id))

    def is_up_to_date(self, task: Task) -> bool:
        return self.cache.is_done(task.id) and not any(map(has_changed, flatten(task.sources)))

    def end(self) -> None:
        self._digests.save()
        ran = (self.cache.done[name] for name in self._was_due if name in self.cache.done)
        self.warnings += (notice for outcome in ran for notice in outcome.notices)

    def errors(self) -> list[str]:
        """The distinct messages of the tasks that failed."""
        present = self._store.listing()
        logs = (log_path(task.id) for task in self.due if log_path(task.id) in present)
        texts = (self._store.fetch(path).read_text("utf-8").rstrip() for path in logs)
        return list(dict.fromkeys(t.removeprefix(ERROR) for t in texts if t.startswith(ERROR)))

    def _require_locked_inputs(self) -> None:
        """Where there is no result to spoil yet, the jobs check the inputs as they read them."""
        locked, planned = self.plan.locked, self.plan.tasks.values()
        if not locked or not any(path in self.cache.stamps for t in planned for path in t.paths):
            return
        self._digests.hash_sources(flatten(self.layout.sources))
        for register, sources in self.layout.sources.items():
            for source in sources:
                found = self._digests.of_source(source.stamp)
                if locked.get(source.path, found) != found:
                    raise not_in_lock(source, register)
