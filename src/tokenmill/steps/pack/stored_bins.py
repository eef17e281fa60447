"""With `bins.from`: check the other result's bins where they lie, and copy its tokenizer."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from tokenmill.corpus.source import Source
from tokenmill.corpus.stamps import local_source, source_sha256
from tokenmill.errors import TokenmillError
from tokenmill.layout import Imported, Layout
from tokenmill.results.manifest import MANIFEST, Manifest
from tokenmill.results.stored_bins import bin_files, stored_manifest, stored_shards, tokenizer_files
from tokenmill.settings.types import MB
from tokenmill.storage.files import write_bytes
from tokenmill.tasks import Task, TaskContext, step
from tokenmill.tokenizer.definition import Definition


class CheckSpec(Struct, frozen=True):
    """The hashes that the other result's manifest lists."""

    artefacts: dict[str, str]
    inputs: dict[str, str] = {}  # of the sources that a shard was made from


def take_bins(layout: Layout, folder: Path) -> None:
    """Fill in the layout from the result in `folder`, in place of a corpus."""
    root, manifest = layout.root, stored_manifest(folder)
    places = (folder.resolve(), root.resolve()) if root else ()
    if places and (places[0].is_relative_to(places[1]) or places[1].is_relative_to(places[0])):
        raise TokenmillError(f"bins.from: this run would write to {folder}. Choose another `name`.")
    spec, sources = _to_check(folder, manifest, tokenizer_files(manifest))
    _check(spec, sources)
    layout.imported[None] = Imported(Definition.load(folder / "tokenizer"), sources)
    layout.vocab_size = layout.imported[None].definition.vocab_size
    for name in layout.settings.registers:
        layout.shards[name] = shards = stored_shards(manifest, name)
        layout.sources[name] = list(dict.fromkeys(s for shard in shards for s in shard.sources))
        if not shards:
            raise TokenmillError(f"bins.from: {folder / MANIFEST} lists no bins of {name}.")


def _to_check(
    folder: Path, manifest: Manifest, paths: Iterable[str]
) -> tuple[CheckSpec, list[Source]]:
    listed = {path: manifest.artefacts[path].sha256 for path in paths if path in manifest.artefacts}
    for path in (folder / path for path in listed):
        if not path.is_file():
            raise TokenmillError(f"bins.from: {path} is missing. Copy it there.")
    return CheckSpec(listed), [local_source(path, folder / path) for path in listed]


def _check(spec: CheckSpec, sources: Iterable[Source]) -> None:
    for source in sources:
        if source_sha256(source) != spec.artefacts[source.name]:
            raise TokenmillError(
                f"bins.from: {source.path} does not match its result's {MANIFEST}. Copy it again."
            )


def plan_checks(layout: Layout) -> Iterator[Task]:
    """Plan a task for each shard, in place of the one that would encode it."""
    if not (folder := layout.settings.bins.folder):
        return
    manifest = stored_manifest(folder)
    for shard in layout.all_shards:
        spec, sources = _to_check(folder, manifest, bin_files(shard).values())
        inputs = {s.name: manifest.inputs[shard.register][s.name].sha256 for s in shard.sources}
        yield Task(
            wildcards=shard.wildcards,
            spec=CheckSpec(spec.artefacts, inputs),
            sources={"bins": sources},
            mem_mb=200,
            seconds=1 + shard.size // (1000 * MB),
        )


@step(plan_checks, stage="pack", version=1)
def check_bins(context: TaskContext, spec: CheckSpec) -> dict[str, str]:
    """Hash a shard's bins, and return by split where they lie."""
    sources = context.task.sources["bins"]
    _check(spec, sources)
    context.sha256 = spec.inputs | spec.artefacts
    return {Path(source.name).parts[1]: source.path for source in sources}


def bins_to_read(context: TaskContext, split: str) -> list[Path]:
    """Return one split's files of the shards that a task needs, in this result or the other."""
    return context.inputs(split) or [
        Path(files[split]) for files in context.results("bins", dict[str, str])
    ]


def plan_copy(layout: Layout) -> Iterator[Task]:
    """Plan the task that takes the place of training a tokenizer."""
    if folder := layout.settings.bins.folder:
        manifest = stored_manifest(folder)
        spec, sources = _to_check(folder, manifest, tokenizer_files(manifest))
        yield Task(spec=spec, sources={"tokenizer": sources}, mem_mb=200)


@step(plan_copy, stage="pack", version=1)
def copy_tokenizer(context: TaskContext, spec: CheckSpec) -> None:
    """Copy the tokenizer's files as they are, so that the packs are those of the full recipe."""
    sources = context.task.sources["tokenizer"]
    _check(spec, sources)
    context.sha256 = spec.artefacts
    for source, path in zip(sources, context.outputs("tokenizer"), strict=True):
        write_bytes(path, Path(source.path).read_bytes())
