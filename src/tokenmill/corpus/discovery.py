"""From a register's globs to its files: each once, and named and ordered alike on any machine.

S3 and the Hub use the same rules, so a copy of a corpus has the same files there.
"""

# A `Path` for each file would slow planning, and `resolve` follows links where `abspath` must not.
# ruff: noqa: PTH100, PTH109, PTH111, PTH112, PTH113, PTH116, PTH118, PTH120, PTH123
import heapq
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tokenmill.corpus import demo
from tokenmill.corpus.formats import is_data
from tokenmill.corpus.globs import Excludes, Glob, States, split_fixed
from tokenmill.corpus.remote import S3
from tokenmill.corpus.source import Source
from tokenmill.errors import TokenmillError
from tokenmill.settings import Register
from tokenmill.storage.files import stamp

SPELL_OUT = "A wildcard does not enter a result: spell out its name."
# The names under which a `DatasetDict` keeps what must not be trained on.
_HELD_OUT = re.compile(r"(test|val(id(ation)?)?|dev|eval(uation)?)(?![a-z])", re.IGNORECASE)


def find(patterns: Sequence[str], key: str, exclude: Sequence[str] = ()) -> list[Source]:
    """Return the files in bytewise order of their names. A folder stands for those below it."""
    patterns = [str(Path(pattern).expanduser()) for pattern in patterns]
    base = os.path.commonpath([os.path.abspath(_split(pattern)[0]) for pattern in patterns])
    walk = _Walk(base, Excludes([os.path.expanduser(each) for each in exclude], base, os.getcwd()))
    # By where a file really is. Hard links are two files, as they would be in a copy.
    found: dict[str, Source] = {}
    for pattern in patterns:
        files = list(walk.files(pattern, key))
        refuse_mixed_splits((source.path for _, source in files), key, os.path.exists)
        for real, source in files:
            twin = found.setdefault(real, source)
            if twin.name != source.name:
                found[real] = min(twin, source, key=_preference)
    if not found:
        raise all_excluded(key)
    # Python orders strings by code point, which is the order of their UTF-8 bytes.
    return sorted(found.values(), key=lambda source: source.name)


def no_match(pattern: str, key: str, hint: str) -> TokenmillError:
    """Make the error for a glob that matches no file."""
    return TokenmillError(f"{key}: {pattern} matches no file. {hint}")


def all_excluded(key: str) -> TokenmillError:
    """Make the error for a register whose files are all excluded."""
    return TokenmillError(f"{key}: `exclude` leaves none of these files.")


def is_result(folder: str) -> bool:
    """Tell whether this is a result of Tokenmill, finished or not, or the work folder of some."""
    places = {os.path.abspath(folder), os.path.realpath(folder)}
    return any(is_result_in(place, os.path.exists, _first_bytes) for place in places)


def is_result_in(
    folder: str, exists: Callable[[str], bool], first_bytes: Callable[[str], bytes]
) -> bool:
    """Do the work of `is_result` in any store. `exists` must also know folders."""
    parent, _, name = folder.rpartition("/")
    in_results = parent.rpartition("/")[2] == "results"
    if name == ".work" and in_results:
        return True
    if parent.endswith("/.work") and _has_run(folder, exists):
        return True
    # A result that release 2 or 1 wrote has its work folder inside it.
    for work in filter(exists, (f"{parent}/.work/{name}", f"{folder}/.work")):
        stages = (f"{folder}/{stage}" for stage in ("sample", "tokenizer", "bins"))
        if in_results or _has_run(work, exists) or any(map(exists, stages)):
            return True
    manifest = f"{folder}/manifest.json"
    return exists(manifest) and first_bytes(manifest).split()[:2] == [b"{", b'"artefacts":']


def _has_run(work: str, exists: Callable[[str], bool]) -> bool:
    return exists(f"{work}/plan.json") or exists(f"{work}/run.lock")


def _first_bytes(path: str) -> bytes:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with open(path, "rb") as file:
        return file.read(40)


def refuse_mixed_splits(paths: Iterable[str], key: str, exists: Callable[[str], bool]) -> None:
    """Refuse one glob's files if they would mix a `DatasetDict`'s test rows with its others."""
    folders = {os.path.split(os.path.dirname(path)) for path in paths if path.endswith(".arrow")}
    for top, split in sorted(folders):
        if _HELD_OUT.match(split) and exists(os.path.join(top, "dataset_dict.json")):
            others = (name for at, name in folders if at == top and not _HELD_OUT.match(name))
            if other := min(others, default=None):
                raise TokenmillError(
                    f"{key}: these files mix the splits {other} and {split} of a DatasetDict.\n"
                    f"Name each split that you want, as in {os.path.join(top, other)}."
                )


def _split(pattern: str) -> tuple[str, list[str]]:
    """Return the pattern's fixed folder, and its parts below that."""
    path = Path(pattern)
    # A path that exists is meant as it stands, brackets and all.
    if os.path.lexists(path):
        return (pattern, []) if os.path.isdir(path) else (str(path.parent), [path.name])
    fixed, rest = split_fixed(path.parent.parts)
    return str(Path(*fixed)), [*rest, path.name]


class _Folder(NamedTuple):
    """A folder to be listed. Of several ways to it, the first in sort order names its files."""

    linked: bool
    depth: int
    path: str  # with a final slash
    real: str
    states: States


class _Walk:
    """Finds what `glob.glob` would, but refuses what it cannot read."""

    def __init__(self, base: str, excludes: Excludes) -> None:
        self._base, self._excludes = base, excludes
        self._matched = self._met_result = False

    def files(self, pattern: str, key: str) -> Iterator[tuple[str, Source]]:
        """Yield the real path and the source of each file that matches and is not excluded."""
        self._matched = self._met_result = False
        if os.path.lexists(pattern) and not os.path.isdir(pattern):
            if (name := os.path.relpath(pattern, self._base)) not in self._excludes:
                yield os.path.realpath(pattern), _source(name, pattern)
            return
        top, parts = _split(pattern)
        glob = Glob(parts)
        waiting = [_Folder(False, 0, os.path.join(top, ""), os.path.realpath(top), glob.start)]
        listed = set()
        while waiting:
            folder = heapq.heappop(waiting)
            # Links may lead to a folder in countless ways.
            if (visit := (folder.real, folder.linked, folder.states)) not in listed:
                listed.add(visit)
                yield from self._list(folder, glob, waiting)
        if not self._matched:
            hint = SPELL_OUT if self._met_result else f"Paths are relative to {Path.cwd()}."
            raise no_match(pattern, key, hint)

    def _list(
        self, folder: _Folder, glob: Glob, waiting: list[_Folder]
    ) -> Iterator[tuple[str, Source]]:
        for entry in _entries(folder):
            if not (states := glob.step(folder.states, entry.name)):
                continue
            path, is_link = entry.path.removeprefix("./"), entry.is_symlink()
            if (name := os.path.relpath(path, self._base)) in self._excludes:
                self._matched = True
                continue
            real = os.path.realpath(path) if is_link else os.path.join(folder.real, entry.name)
            # A link that leads nowhere is an error, since it may be a disk that is not mounted.
            if not (stat.S_ISDIR(_status(path).st_mode) if is_link else entry.is_dir()):
                if glob.accepts(states) and is_data(path):
                    self._matched = True
                    yield real, _source(name, path)
            elif is_result(path):
                self._met_result = True
            elif not (is_link and Path(folder.real).is_relative_to(real)):
                below = _Folder(
                    folder.linked or is_link, folder.depth + 1, f"{path}/", real, states
                )
                heapq.heappush(waiting, below)


def _source(name: str, path: str) -> Source:
    try:
        path.encode()
    except UnicodeEncodeError:
        raise TokenmillError(f"{path!a}: the file's name is not UTF-8. Rename it.") from None
    status = _status(path)
    if not stat.S_ISREG(status.st_mode):
        raise TokenmillError(f"{path}: not a regular file. Inputs are read more than once.")
    return Source(name, path, status.st_size, stamp(status))


def _entries(folder: _Folder) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder.path) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError as error:
        if not folder.depth and isinstance(error, FileNotFoundError | NotADirectoryError):
            return []
        raise _unreadable(folder.path.rstrip("/"), error) from None


def _status(path: str) -> os.stat_result:
    try:
        return os.stat(path)
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: str, error: OSError) -> TokenmillError:
    return TokenmillError(
        f"{path}: cannot be read ({error.strerror}).\nFix that, or leave it out with `exclude`."
    )


def _preference(source: Source) -> tuple[bool, int, str]:
    """Rank a file's names: its own before a link's, then by depth, then alphabetically."""
    path = Path(source.path)
    parents = list(path.parents)[: source.name.count("/")]
    return any(step.is_symlink() for step in [path, *parents]), len(parents), source.name


def locate(name: str, register: Register) -> tuple[Register, list[Source]]:
    """Return the register, with its `revision` pinned to a commit, and its files."""
    key = f"registers.{name}.files"
    in_s3 = {pattern.startswith(S3) for pattern in register.files}
    if register.dataset:
        from tokenmill.corpus.remote import hub

        register, sources = hub.find(register, key)
    elif len(in_s3) > 1:
        raise TokenmillError(f"{key}: some are in S3 and some on disk. Make two registers.")
    elif True in in_s3:
        from tokenmill.corpus.remote import s3

        sources = s3.find(register.files, key, register.exclude)
    else:
        demo.provide(register.files)
        sources = find(register.files, key, register.exclude)
    return register, _within(sources, register.limit)


def _within(sources: list[Source], limit: int | None) -> list[Source]:
    """Take files in order until their stored sizes reach the limit."""
    total = 0
    for count, source in enumerate(sources, 1):
        total += source.size
        if limit is not None and total >= limit:
            return sources[:count]
    return sources
