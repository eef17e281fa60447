"""The steps that write the manifest, and check it against the lock."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from tokenmill.errors import TokenmillError
from tokenmill.layout import Layout, ShardResult
from tokenmill.results.lock import Verdict, judge, load_lock
from tokenmill.results.manifest import (
    Artefact,
    Input,
    Manifest,
    RowCounts,
    lock_path,
    paths_sha256,
    sample_sha256,
    this_version,
)
from tokenmill.results.recipe import recipe
from tokenmill.steps.shard_inputs import hashing_task
from tokenmill.storage.files import sha256_file, write_bytes
from tokenmill.store import is_work
from tokenmill.tasks import Task, TaskContext, step


class ManifestSpec(Struct, frozen=True):
    """What the manifest holds beside the outcomes of the other tasks."""

    version: str
    settings: dict[str, Any]
    versions: dict[str, str]
    imported: dict[str, dict[str, str]]
    # By register: each shard's task, and the task that hashed its sources.
    shards: dict[str, list[tuple[str, str]]]
    warnings: list[str]
    sizes: dict[str, dict[str, int]]  # by register and source
    stored: dict[str, dict[str, Input]]  # with `bins.from`, the inputs of that result


def manifest_mb(layout: Layout) -> int:
    """Estimate the memory of a task that holds the manifest."""
    return 300 + sum(map(len, layout.sources.values())) // 100 + len(layout.task_ids) // 50


def plan(layout: Layout) -> Iterator[Task]:
    """Plan the task that comes after all those of the earlier stages."""
    shards = {r: [(s.task, hashing_task(s)) for s in some] for r, some in layout.shards.items()}
    settings = recipe(layout.settings)
    sizes = {r: {source.name: source.size for source in some} for r, some in layout.sources.items()}
    folder = layout.settings.bins.folder
    stored = (
        {r: v for r, v in Manifest.load(folder).inputs.items() if r in shards} if folder else {}
    )
    versions, hashes = layout.libraries, layout.file_hashes
    yield Task(
        spec=ManifestSpec(
            this_version(), settings, versions, hashes, shards, layout.warnings, sizes, stored
        ),
        needs={"outcomes": layout.task_ids},
        mem_mb=manifest_mb(layout),
    )


@step(plan, stage="manifest", version=1, describes=True)
def write_manifest(context: TaskContext, spec: ManifestSpec) -> list[str]:
    """Write the manifest, and return the run's warnings."""
    outcomes = context.upstream.values()
    artefacts = {
        path: Artefact(output.digest, output.bytes, output.content_sha256)
        for outcome in outcomes
        for path, output in outcome.outputs.items()
        if not is_work(path)
    }
    manifest = Manifest(
        version=spec.version,
        settings=spec.settings,
        versions=spec.versions,
        inputs=spec.stored
        or {r: _inputs(context, some, spec.sizes[r]) for r, some in spec.shards.items()},
        imported=spec.imported,
        sample_sha256=sample_sha256(artefacts),
        artefacts=artefacts,
        paths_sha256=paths_sha256(artefacts),
    )
    write_bytes(context.output("manifest"), manifest.encode())
    return list(dict.fromkeys([*spec.warnings, *(w for each in outcomes for w in each.warnings)]))


def _inputs(
    context: TaskContext, shards: list[tuple[str, str]], sizes: dict[str, int]
) -> dict[str, Input]:
    fates: dict[str, Counter[str]] = defaultdict(Counter)
    failed: dict[str, Counter[str]] = defaultdict(Counter)
    hashes: dict[str, str] = {}
    for task, hashing in shards:
        hashes |= context.upstream[hashing].sha256
        result = context.result(task, ShardResult)
        for source, counts in result.fates.items():
            fates[source].update(counts)
            failed[source].update(result.failed.get(source, {}))
    return {
        source: Input(
            hashes[source],
            RowCounts(read=rows.total(), **rows),
            dict(failed[source]),
            sizes[source],
        )
        for source, rows in fates.items()
    }


def judge_manifest(context: TaskContext, *, locked: bool) -> tuple[Manifest, Verdict]:
    """Compare the manifest with the lock.

    The task then depends on the lock as this run leaves it, so the next run has nothing to do.
    """
    manifest = Manifest.load(context.inputs("manifest")[0])
    name = manifest.settings["name"]
    verdict = judge(load_lock(name), manifest, locked=locked)
    path, new = lock_path(name), verdict.new_lock
    context.watched[str(path)] = (
        hashlib.sha256(new.encode()).hexdigest() if new else sha256_file(path)
    )
    return manifest, verdict


def plan_lock(layout: Layout) -> Iterator[Task]:
    """Plan it after the report, so that there is one to read when the lock is not reproduced."""
    yield Task(
        spec=layout.settings.locked,
        needs={"report": [t for t in ("write_card", "write_report") if t in layout.task_ids]},
        mem_mb=manifest_mb(layout),
    )


@step(plan_lock, stage="lock", version=1)
def settle_lock(context: TaskContext, spec: bool) -> str:
    """Check or write the lock, and return what the summary says of it. `spec` is `locked`."""
    manifest, verdict = judge_manifest(context, locked=spec)
    if verdict.failed:
        raise TokenmillError(verdict.message)
    if verdict.new_lock:
        write_bytes(lock_path(manifest.settings["name"]), verdict.new_lock.encode())
    return verdict.message
