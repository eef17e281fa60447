"""Saying so, before a changed input replaces a tokenizer that is in the lock."""

import shutil
from collections.abc import Collection, Iterator

from tokenmill.corpus.selection import held_out_registers
from tokenmill.errors import listing
from tokenmill.layout import WORK, Layout, sample_task
from tokenmill.results.lock import load_lock
from tokenmill.results.manifest import Input, lock_path
from tokenmill.results.recipe import recipe
from tokenmill.storage.files import sha256_file
from tokenmill.store import Store
from tokenmill.tasks import Task

_COPY = f"{WORK}/locked-tokenizer"


def retraining_notice(
    layout: Layout, new_sources: Collection[str], due: list[Task], store: Store, *, writes: bool
) -> Iterator[str]:
    """A run that `writes` also keeps a copy of that tokenizer, since nobody stops it in time."""
    settings = layout.settings
    lock = load_lock(settings.name)
    if not lock or settings.locked or lock.settings["tokenizer"] != recipe(settings)["tokenizer"]:
        return
    waiting = {task.id for task in due}
    matches_rows = settings.selects or held_out_registers(settings)
    changed = [
        name
        for name in settings.sampled
        if sample_task(name) in waiting
        and name in lock.inputs
        and (
            sample_task(name) in new_sources
            # Any file can hold the copy that wins over a sampled document.
            or (matches_rows and (new_sources or _files_differ(layout, lock.inputs)))
            or lock.inputs[name].keys() != {source.name for source in layout.sources[name]}
        )
    ]
    if not changed or not settings.tokenizer.needs_sample:
        return
    folder, locked = store.root / "tokenizer", lock.artefacts.get("tokenizer/tokenizer.json")
    file = folder / "tokenizer.json"
    if not (locked and file.exists() and sha256_file(file) == locked.sha256):
        where = "the `tokenizer` folder of the locked result"
    else:
        where = str(
            shutil.copytree(folder, store.file(_COPY), dirs_exist_ok=True) if writes else folder
        )
    yield (
        f"warning: The inputs behind the sample of {listing(changed, 4)} have changed. If the "
        f"sample does too, the tokenizer in {lock_path(settings.name)} is trained anew, and most "
        f"ids change. To keep it, copy {where} out of the result and name the copy in "
        "`tokenizer.from`."
    )


def _files_differ(layout: Layout, inputs: dict[str, dict[str, Input]]) -> bool:
    now = {name: {source.name for source in some} for name, some in layout.sources.items()}
    return now != {name: set(some) for name, some in inputs.items()}
