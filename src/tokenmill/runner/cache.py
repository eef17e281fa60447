"""Which tasks are up to date: those whose record has the same settings and content.

Snakemake's own test goes by modification times. It misses new bytes under an old time, a damaged
output and a new version of a library, and it reruns all that follows a job that changed nothing.
"""

from collections.abc import Collection
from pathlib import Path

import msgspec

from tokenmill.corpus.source import Source
from tokenmill.corpus.stamps import is_local
from tokenmill.runner.digests import Digests
from tokenmill.runner.plan import Plan
from tokenmill.runner.record import Record, inputs_key, settings_key
from tokenmill.storage.files import sha256_file
from tokenmill.store import Store
from tokenmill.tasks import RECORDS, Outcome, Task, flatten, record_path


class Cache:
    """A task is `done`, or `waiting` to see if the tasks before it change anything, or due."""

    def __init__(
        self, plan: Plan, store: Store, digests: Digests, forced: Collection[str] = ()
    ) -> None:
        self._plan, self._store, self._digests = plan, store, digests
        self.stamps = store.listing()
        self.done: dict[str, Outcome] = {}
        self.waiting: dict[str, Record] = {}
        # Those that have run before, and whose sources have changed since.
        self.new_sources: set[str] = set()
        stored = (path for path in self.stamps if path.startswith(RECORDS))
        names = (
            path.removeprefix(RECORDS)[: -len(".json")] for path in stored if path.endswith(".json")
        )
        # Also those of tasks that the plan no longer has.
        self.records = {name: record for name in names if (record := self._load(name))}
        records = {name: self.records[name] for name in plan.tasks if name in self.records}
        self._hash_restamped(records)
        for name, record in records.items():
            if name not in forced and self._holds(plan.tasks[name], record):
                self.waiting[name] = record
                self.is_done(name)

    def is_done(self, name: str) -> bool:
        """Decides on a waiting task once all before it are done."""
        task = self._plan.tasks[name]
        if name in self.waiting and all(before in self.done for before in task.after):
            record = self.waiting.pop(name)
            if record.inputs_key == inputs_key(task, self.done):
                self.done[name] = record.outcome
        return name in self.done

    def add(self, name: str) -> None:
        """Take in a task whose job has just ended. Snakemake has touched its outputs by now."""
        if self._store.stamp(record_path(name)) and (record := self._load(name)):
            self.waiting.pop(name, None)
            self.done[name] = record.outcome
            for path, output in record.outcome.outputs.items():
                self._digests.learn_output(path, self._store.stamp(path), output.digest)

    def _load(self, name: str) -> Record | None:
        try:
            record = Record.load(self._store.fetch(record_path(name)))
        except (msgspec.DecodeError, FileNotFoundError):
            return None
        for source, stamp in record.sources:
            if source in record.outcome.sha256:
                self._digests.learn_source(stamp, record.outcome.sha256[source])
        return record

    def _hash_restamped(self, records: dict[str, Record]) -> None:
        """Hash the local sources that may still have the bytes that a task read."""
        restamped = (
            source
            for name, record in records.items()
            for source, (_, old) in zip(self._read(name, record), record.sources, strict=False)
            if source.stamp != old
            and is_local(source)
            and old.startswith(f"{source.size}:")
            and self._digests.of_source(old)
        )
        self._digests.hash_sources(restamped)

    def _read(self, name: str, record: Record) -> list[Source]:
        return sources_read(self._plan.tasks[name], record.corpus_used)

    def _holds(self, task: Task, record: Record) -> bool:
        """Whether all is as recorded but for what comes from other tasks."""
        plan, sources = self._plan, self._read(task.id, record)
        key = settings_key(task, plan.versions[task.step], plan.engine, plan.libraries)
        if record.settings_key != key:
            return False
        if len(sources) != len(record.sources) or not all(map(self._same, sources, record.sources)):
            self.new_sources.add(task.id)
            return False
        if not self.stamps.keys() >= set(record.installed):
            return False
        watched = ((Path(path), sha256) for path, sha256 in record.watched.items())
        return all(
            path.is_file() and sha256_file(path) == sha256 for path, sha256 in watched
        ) and all(
            path in self.stamps
            and self._digests.of_output(path, self.stamps[path]) == output.digest
            for path, output in record.outcome.outputs.items()
        )

    def _same(self, source: Source, recorded: tuple[str, str]) -> bool:
        name, stamp = recorded
        then, now = map(self._digests.of_source, (stamp, source.stamp))
        return source.name == name and (source.stamp == stamp or (bool(now) and now == then))


def sources_read(task: Task, corpus_used: int | None) -> list[Source]:
    return flatten({**task.sources, "corpus": task.sources.get("corpus", ())[:corpus_used]})
