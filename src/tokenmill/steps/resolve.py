"""From settings to a layout: the files and tokenizers that they name, as they are now.

All that can be refused before any job, and is no one step's business, is refused here.
"""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from os.path import abspath
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tokenmill.corpus.discovery import locate
from tokenmill.corpus.source import Source, value_files
from tokenmill.corpus.stamps import local_source
from tokenmill.errors import TokenmillError
from tokenmill.layout import Imported, Layout, Shard, plan_shards, tokenizer_folder
from tokenmill.results.history import load_history
from tokenmill.results.lock import load_lock, require_recipe
from tokenmill.results.recipe import local_file_hashes, named_files, recipe
from tokenmill.results.stored_bins import recipe_settings
from tokenmill.settings import Settings
from tokenmill.settings.packs import stored_pack
from tokenmill.steps.pack.stored_bins import take_bins
from tokenmill.steps.tokenize.checks import check_tokenizer
from tokenmill.storage.files import sha256_file
from tokenmill.store import work_folder
from tokenmill.tokenizer.loading import origin

# The libraries that shape bytes.
LIBRARIES = ("gigatoken", "pyarrow", "sentencepiece", "tokenizers")


def resolve(
    given: Mapping[str, Any], root: Path | None, settings_files: Sequence[str] = ()
) -> Layout:
    """Return the layout of a run into `root`. `given` are the settings from those files."""
    settings = recipe_settings(given)
    libraries = {name: version(name) for name in LIBRARIES}
    layout = Layout(settings, {}, {}, 0, root, given, list(settings_files), libraries=libraries)
    _check_stored_packs(settings, root)
    if settings.bins.folder:
        take_bins(layout, settings.bins.folder)
        layout.file_hashes = local_file_hashes(settings)
        _hold_to_lock(layout)
        layout.locked = {}  # No job reads the corpus.
        return layout
    layout.vocab_size = _import_tokenizers(layout)
    check_tokenizer(layout)
    registers = dict(settings.registers)
    for name, register in settings.registers.items():
        registers[name], sources = locate(name, register)
        if len(register.files) > 1:
            _refuse_full_paths(name, sources)
        key = f"registers.{name}.where"
        layout.lists[name] = [_list_file(key, path) for path in value_files(register)]
        layout.sources[name], layout.shards[name] = sources, shards_of(name, sources, settings)
    layout.settings = replace(layout.settings, registers=registers)
    layout.takedown = [_list_file(f"takedown.{f}", path) for f, path in settings.takedown.items()]
    layout.file_hashes |= local_file_hashes(settings)
    if root:
        _keep_inputs_safe(layout, root)
    _hold_to_lock(layout)
    return layout


def shards_of(name: str, sources: list[Source], settings: Settings) -> list[Shard]:
    """Group a register's files into shards."""
    register = settings.registers[name]
    shards = plan_shards(name, sources, settings.bins.shard_size, chat=register.kind == "chat")
    return [shard._replace(has_bins=register.use != "evaluation") for shard in shards]


def _refuse_full_paths(register: str, sources: list[Source]) -> None:
    """A source is named from the folder that all globs share, and on two disks that is the root."""
    for source in sources:
        if "/" in source.name and abspath(source.path) == f"/{source.name}":  # noqa: PTH100
            raise TokenmillError(
                f"registers.{register}.files: they share no folder but /, so the result would hold "
                f"paths such as /{source.name}.\n"
                "Link their folders into one with `ln -s`, and name the links."
            )


def _check_stored_packs(settings: Settings, root: Path | None) -> None:
    for name in settings.pack:
        if not (folder := stored_pack(name, settings.pack)):
            continue
        load_history(folder)
        if root and folder.resolve().is_relative_to(root.resolve()):
            raise TokenmillError(
                f"pack.{name}.after: {folder} lies inside {root}, which this run will overwrite.\n"
                "Choose another `name`, or copy the pack out of the result."
            )


def _list_file(key: str, name: str) -> Source:
    if not (path := Path(name).expanduser()).is_file():
        raise TokenmillError(f"{key}: there is no file {name}.")
    return local_source(name, path)


def _import_tokenizers(layout: Layout) -> int:
    """Load each tokenizer that `from` names, and pin its revision. Gives the main one's size."""
    pinned = layout.settings.tokenizers
    sizes = {name: settings.vocab_size for name, settings in pinned.items()}
    for name, settings in pinned.items():
        if settings.origin is None:
            continue
        found = origin.locate(settings)
        pinned[name] = settings = replace(settings, revision=found.commit)
        local = (
            [] if found.commit else [local_source(*file) for file in sorted(found.files.items())]
        )
        base = origin.load_published(settings, found.files)
        layout.imported[name] = Imported(origin.completed(base, settings), local)
        sizes[name] = origin.planned_size(base, settings)
        hashes = {part: sha256_file(path) for part, path in found.files.items()}
        layout.file_hashes[tokenizer_folder(name)] = hashes
    compare = {name: pinned[name] for name in layout.settings.compare}
    layout.settings = replace(layout.settings, tokenizer=pinned[None], compare=compare)
    return sizes[None]


def input_paths(layout: Layout) -> set[str]:
    """Return every file that the run reads from outside its result."""
    named = (path for files in named_files(layout.settings).values() for path in files.values())
    return {*_source_paths(layout), *map(str, named), *layout.settings_files}


def _source_paths(layout: Layout) -> list[str]:
    groups = [*layout.sources.values(), *(each.sources for each in layout.imported.values())]
    return [source.path for some in groups for source in some if source.path]


def _keep_inputs_safe(layout: Layout, root: Path) -> None:
    own = root.resolve(), work_folder(root).resolve()
    for folder, path in {p.rpartition("/")[0]: p for p in sorted(_source_paths(layout))}.items():
        if any(map(Path(folder).resolve().is_relative_to, own)):
            raise TokenmillError(
                f"{path}: an input inside {root}, which this run will overwrite.\n"
                "Choose another `name`, or copy it out of the result."
            )


def _hold_to_lock(layout: Layout) -> None:
    # Read even when it may change: a damaged lock should not end a run of hours.
    lock = load_lock(layout.settings.name)
    if lock is None or not layout.settings.locked:
        return
    names = {name: [source.name for source in found] for name, found in layout.sources.items()}
    require_recipe(lock, recipe(layout.settings), layout.given, names, layout.file_hashes)
    for register, sources in layout.sources.items():
        entries = {source.path: lock.inputs[register][source.name] for source in sources}
        layout.locked |= {path: each.sha256 for path, each in entries.items() if each.is_hashed}
