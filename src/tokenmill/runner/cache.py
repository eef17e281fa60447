"""Which tasks are up to date: those whose record has the same settings and content.

Snakemake's own test goes by modification times. It misses new bytes under an old time, a damaged
output and a new version of a library.
"""

import hashlib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
import xxhash
from msgspec import Struct

from tokenmill.corpus.source import Source
from tokenmill.corpus.stamps import is_local, source_sha256
from tokenmill.runner.plan import Plan
from tokenmill.storage.files import changed_ns, sha256_file
from tokenmill.store import RECORDS, WORK, Store, is_work
from tokenmill.tasks import Outcome, Task, flatten

CLAIMS = f"{WORK}/claims/"
_DIGESTS = f"{WORK}/digests.json"


class Record(Struct, frozen=True):
    """What a finished task leaves. Equal keys and equal sources mean an equal outcome."""

    settings_key: str
    inputs_key: str
    sources: list[tuple[str, str]]  # the name and stamp of each that the task read
    corpus_used: int | None
    watched: dict[str, str]
    outcome: Outcome
    installed: list[str] = []

    @classmethod
    def load(cls, file: Path) -> "Record":
        """Read a record's file."""
        return msgspec.json.decode(file.read_bytes(), type=cls)


def claim_of(record: str) -> str:
    """Return where a job lists the files that it is about to write. `record` is its record's path.

    The claim stays until the main process has seen the record.
    """
    return CLAIMS + record.removeprefix(RECORDS)


def settings_key(task: Task, version: int, engine: str, libraries: Mapping[str, str]) -> str:
    """Hash all that shapes a task's outputs, other than what it reads."""
    return _key([task.step, version, task.spec, task.outputs, engine, libraries])


def inputs_key(task: Task, upstream: Mapping[str, Outcome]) -> str:
    """Hash the content of what a task reads from other tasks, however that came about."""
    made = {path: out for name in task.after for path, out in upstream[name].outputs.items()}
    files = [made[path].digest for path in flatten(task.inputs)]
    return _key([task.inputs, files, task.needs, [upstream[name] for name in flatten(task.needs)]])


def sources_read(task: Task, corpus_used: int | None) -> list[Source]:
    """Return the sources that a task's outcome depends on."""
    return flatten({**task.sources, "corpus": task.sources.get("corpus", ())[:corpus_used]})


def digest(path: str, file: Path) -> str:
    """Hash an output. Work files are large and prove nothing to anyone, so they get xxh3."""
    if not is_work(path):
        return sha256_file(file)
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()


class Cache:
    """The state of a store at one moment: its files, its records, and the tasks that are `done`.

    It remembers which content a file had under which stamp, so it hashes only restamped files.
    """

    def __init__(self, plan: Plan, store: Store) -> None:
        self._plan, self._store = plan, store
        self.stamps = store.listing()
        self._digests: dict[str, str] = self._load(_DIGESTS, dict[str, str]) or {}
        stored = (p for p in self.stamps if p.startswith(RECORDS) and p.endswith(".json"))
        # By path, and also those of tasks that the plan no longer has.
        self.records = {path: record for path in stored if (record := self._load(path, Record))}
        for path, record in self.records.items():
            self._learn_from(path, record)
        recorded = [task for task in plan.tasks.values() if task.record in self.records]
        self.hash_sources(source for task in recorded for source in self._restamped(task))
        self.done: dict[str, Outcome] = {}
        # The tasks that would be done if those before them were.
        self.waiting: set[str] = set()
        # The tasks that have run before, and whose sources have changed since.
        self.new_sources: set[str] = set()
        for task in recorded:
            if self._is_current(task, self.records[task.record]):
                self.done[task.id] = self.records[task.record].outcome

    @property
    def due(self) -> list[Task]:
        """The tasks that are out of date, or come after one that is."""
        return [task for task in self._plan.tasks.values() if task.id not in self.done]

    def of_source(self, stamp: str) -> str | None:
        """Return the sha256 of the source with this stamp, if it is known."""
        return self._digests.get(f"source {stamp}")

    def of_output(self, path: str) -> str:
        """Return the digest of a file in the store."""
        key = self._output_key(path)
        if key not in self._digests:
            self._digests[key] = digest(path, self._store.fetch(path))
        return self._digests[key]

    def hash_sources(self, sources: Iterable[Source]) -> None:
        """Make the sha256 of these sources known."""
        unknown = {s.stamp: s for s in sources if self.of_source(s.stamp) is None}
        with ThreadPoolExecutor() as pool:
            for stamp, found in zip(
                unknown, pool.map(source_sha256, unknown.values()), strict=True
            ):
                self._digests[f"source {stamp}"] = found

    def save(self) -> None:
        """Keep the digests of today's files for the next run, and release finished jobs' claims."""
        sources = (source for task in self._plan.tasks.values() for source in flatten(task.sources))
        stamps = {stamp for record in self.records.values() for _, stamp in record.sources}
        keys = {f"source {stamp}" for stamp in stamps | {source.stamp for source in sources}}
        keys.update(map(self._output_key, self.stamps))
        kept = {key: self._digests[key] for key in keys & self._digests.keys()}
        self._store.write(_DIGESTS, msgspec.json.encode(kept))
        for claim in self.stamps.keys() & map(claim_of, self.records):
            self._store.remove(claim)

    def _load(self, path: str, kind: Any) -> Any:
        """Return None for a file that is missing or damaged. That only costs doing work again."""
        if path not in self.stamps:
            return None
        try:
            return msgspec.json.decode(self._store.fetch(path).read_bytes(), type=kind)
        except (ValueError, FileNotFoundError):
            return None

    def _learn_from(self, path: str, record: Record) -> None:
        for source, stamp in record.sources:
            if source in record.outcome.sha256:
                self._digests[f"source {stamp}"] = record.outcome.sha256[source]
        if claim_of(path) not in self.stamps:
            return
        # The job has only just ended. Snakemake then touches its outputs and last its record, so
        # an output that has not changed after the record is as the job hashed it.
        for name in record.outcome.outputs.keys() & self.stamps.keys():
            if self._store.in_s3 or changed_ns(self.stamps[name]) <= changed_ns(self.stamps[path]):
                self._digests.setdefault(
                    self._output_key(name), record.outcome.outputs[name].digest
                )

    def _output_key(self, path: str) -> str:
        return f"{'work' if is_work(path) else 'artefact'} {self.stamps[path]}"

    def _restamped(self, task: Task) -> Iterable[Source]:
        """Yield the local sources that have a new stamp, but may still have the bytes it read."""
        record = self.records[task.record]
        read = sources_read(task, record.corpus_used)
        for source, (_, old) in zip(read, record.sources, strict=False):
            has_old_size = is_local(source) and old.startswith(f"{source.size}:")
            if source.stamp != old and has_old_size and self.of_source(old):
                yield source

    def _is_current(self, task: Task, record: Record) -> bool:
        plan, sources = self._plan, sources_read(task, record.corpus_used)
        key = settings_key(task, plan.versions[task.step], plan.settings.engine, plan.libraries)
        if record.settings_key != key:
            return False
        if len(sources) != len(record.sources) or not all(map(self._same, sources, record.sources)):
            self.new_sources.add(task.id)
            return False
        if not all(name in self.done for name in task.after):
            self.waiting.add(task.id)
            return False
        watched = ((Path(path), sha256) for path, sha256 in record.watched.items())
        outputs = record.outcome.outputs
        return (
            record.inputs_key == inputs_key(task, self.done)
            and all(path.is_file() and sha256_file(path) == sha256 for path, sha256 in watched)
            and all(path in self.stamps for path in (*outputs, *record.installed))
            and all(self.of_output(path) == output.digest for path, output in outputs.items())
        )

    def _same(self, source: Source, recorded: tuple[str, str]) -> bool:
        name, stamp = recorded
        then, now = self.of_source(stamp), self.of_source(source.stamp)
        return source.name == name and (source.stamp == stamp or (bool(now) and now == then))


def _key(given: list[Any]) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(given, order="sorted"))
