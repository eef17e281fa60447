"""Which files of a result are ours, and removing those that the plan no longer lists.

A file is ours only if a job wrote it: a stage's folder may be a link to a disk with other files.
A finished job's record has the digest of each file that it wrote. Where the work folder has been
deleted, the manifest vouches for the artefacts. A file that was ours and has changed, or that a
killed job may have written, is set aside and never deleted.
"""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from tokenmill.corpus.remote import is_remote
from tokenmill.errors import TokenmillError, listing
from tokenmill.results import editable
from tokenmill.results.manifest import CARD, MANIFEST, REPORT, SETTINGS, Manifest
from tokenmill.runner.cache import CLAIMS, Cache, Record, claim_of
from tokenmill.store import RECORDS, WORK, Store, is_work
from tokenmill.tasks import Task

# The digests of our artefacts. It outlives the manifest, which goes when work starts.
_LEDGER = f"{WORK}/artefacts.json"
_SET_ASIDE = f"{WORK}/set-aside"
_SCRATCH = re.compile(r"(.*/)?\.[0-9a-f]{16}\.partial")
_BOOKKEEPING = (RECORDS, CLAIMS, f"{WORK}/logs/")


class Cleanup:
    """What must go before a run's first job. Making one changes nothing, but may refuse the run.

    `inputs` are the paths of all files that the run reads from outside the result.
    """

    def __init__(
        self,
        tasks: Collection[Task],
        store: Store,
        cache: Cache,
        inputs: set[str],
    ) -> None:
        self._store, self._cache, present = store, cache, cache.stamps
        self._old_work = [path for path in store.result.listing() if is_work(path)]
        written, claimed = self._written(), self._claimed()
        planned = {path for task in tasks for path in task.paths}
        self._ours = {
            path: found
            for path in written.keys() & present.keys()
            if not is_work(path) and (found := cache.of_output(path)) in written[path]
        }
        others = {path for path in present if not is_work(path)} - self._ours.keys()
        # With no file left as a job wrote it, the records are those of a deleted result.
        damaged = planned & written.keys() if self._ours else set()
        self._inputs = _inputs_among(present, store, inputs)
        self._changed = sorted((others & (damaged | claimed)) - self._inputs)
        for path in sorted(others.intersection(planned).difference(self._changed, self._inputs)):
            raise TokenmillError(
                f"{store.address(path)}: this run would overwrite it, and no earlier run wrote "
                "it. Move it away."
            )
        for path in sorted(self._inputs & planned):
            raise TokenmillError(
                f"{store.address(path)}: this run reads it as an input, and would overwrite it.\n"
                "Copy it out of the result and name the copy, or choose another `name`."
            )
        planned |= {path for t in tasks for path in (t.record, t.log)}
        self._leftovers = {
            path
            for path in present.keys() - planned - self._inputs
            if path in self._ours
            or (is_work(path) and (path in written or path in claimed))
            or path.startswith(_BOOKKEEPING)
            or _SCRATCH.fullmatch(path)
        }
        folders = {path.partition("/")[0] for path in (*planned, *written) if "/" in path}
        foreign = others - planned - self._leftovers - claimed
        self._foreign = sorted(path for path in foreign if path.partition("/")[0] in folders)

    def apply(self, outdated: Iterable[str]) -> None:
        """Remove the leftovers and the `outdated` files."""
        store, present = self._store, self._cache.stamps
        going = [*(path for path in outdated if path in present), *sorted(self._leftovers)]
        staying = dict(self._ours)
        # From here on the ledger vouches for what the manifest did.
        store.write(_LEDGER, msgspec.json.encode(staying))
        if MANIFEST in going:
            going += filter(self._is_unedited, (CARD, SETTINGS))
        for path in self._changed:
            self._set_aside(path)
        for path in going:
            store.remove(path, with_empty_folders=True)
            staying.pop(path, None)
        store.write(_LEDGER, msgspec.json.encode(staying))
        self._remove_old_work_folder()

    def warnings(self) -> list[str]:
        """Return what the user should know."""
        store, warnings = self._store, []
        if self._changed:
            warnings.append(
                f"These files were not as a finished job left them: {listing(self._changed, 5)}. "
                f"They have been moved to {store.address(_SET_ASIDE)}."
            )
        if self._foreign:
            warnings.append(
                f"No run wrote these files in {store.result.address}, so they stay: "
                f"{listing(self._foreign, 5)}. Move them, if a trainer's glob could pick them up."
            )
        return warnings

    def _written(self) -> dict[str, set[str]]:
        """Return the digests that jobs have given each path."""
        store, present, records = self._store, self._cache.stamps, self._cache.records
        written = defaultdict(set)
        for record in (*records.values(), *self._old_records()):
            for path, output in record.outcome.outputs.items():
                written[path].add(output.digest)
        for path, found in msgspec.json.decode(store.read(_LEDGER) or b"{}").items():
            written[path].add(found)
        if MANIFEST in present:
            with suppress(TokenmillError):
                for path, artefact in Manifest.load(store.fetch(MANIFEST)).artefacts.items():
                    written[path].add(artefact.sha256)
                # These two are in no list. A sound manifest shows that they are a run's.
                for path in (present.keys() & {MANIFEST, REPORT}) - written.keys():
                    written[path].add(self._cache.of_output(path))
        return written

    def _claimed(self) -> set[str]:
        """Return the paths that killed jobs were about to write. A file there may be the user's."""
        claims = {p for p in self._cache.stamps if p.startswith(CLAIMS) and p.endswith(".json")}
        unsettled = claims - set(map(claim_of, self._cache.records))
        lists = (msgspec.json.decode(self._store.fetch(path).read_bytes()) for path in unsettled)
        return {path for some in lists for path in some}

    def _is_unedited(self, path: str) -> bool:
        return path not in self._inputs and editable.is_unedited(self._store.read(path) or b"")

    def _set_aside(self, path: str) -> None:
        """Move a file of the result into the work folder, where no run removes it."""
        result, work = self._store.result, self._store.work
        name = f"{_SET_ASIDE}/{path}".removeprefix(f"{WORK}/")
        while work.stamp(name):
            name += "~"
        (work.local / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(result.fetch(path), work.local / name)
        work.publish(name)
        result.remove(path, with_empty_folders=True)

    def _old_records(self) -> Iterable[Record]:
        """Release 2 kept its work folder inside the result."""
        for path in self._old_work:
            if path.startswith(RECORDS):
                with suppress(msgspec.DecodeError):
                    yield Record.load(self._store.result.fetch(path))

    def _remove_old_work_folder(self) -> None:
        """A link may lead to other files too, so then only the link goes."""
        if (link := self._store.root / WORK).is_symlink():
            link.unlink()
            return
        for path in self._old_work:
            if path.startswith(f"{WORK}/locked-tokenizer/"):
                self._set_aside(path)
            else:
                self._store.result.remove(path, with_empty_folders=True)


def _inputs_among(present: Collection[str], store: Store, inputs: set[str]) -> set[str]:
    """Return the store's files that are inputs, by whatever link or mount they are reached."""
    if store.in_s3:
        return {path for path in present if store.address(path) in inputs}
    by_inode = defaultdict(list)
    for name in inputs:
        if not is_remote(name):
            by_inode[os.stat(name).st_ino].append(Path(name))  # noqa: PTH116 - a Path is slow
    # A hard link is another name, and outlives the removal of ours.
    return {
        path
        for path in present
        for twin in by_inode.get(os.stat(store.file(path)).st_ino, ())  # noqa: PTH116
        if _is_same_entry(twin.resolve(), store.file(path).resolve())
    }


def _is_same_entry(one: Path, other: Path) -> bool:
    return one.name == other.name and one.parent.samefile(other.parent)
