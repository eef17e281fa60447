"""For `tokenmill init`: which files make a register, what it is for, and the globs that name it."""

import glob
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from tokenmill.cli.init.names import USES, ending_of, use_of
from tokenmill.cli.init.survey import Found
from tokenmill.corpus.formats import suffix_of
from tokenmill.corpus.source import ReadOptions

# More folders than this are shards of one kind of text.
_MOST_FOLDERS = 40


class Proposal(NamedTuple):
    """A register that `init` will write: its files, and how they are read and used."""

    name: str
    folder: Path
    files: list[Found]
    options: ReadOptions
    use: str

    @property
    def size(self) -> int:
        """The bytes of its text."""
        return sum(file.size for file in self.files)

    @property
    def other_fields(self) -> list[str]:
        """The fields with text that it does not read."""
        return sorted({name for file in self.files for name in file.other_fields})


def propose(folder: Path, found: list[Found]) -> list[Proposal]:
    """Make a register of each folder, or several where its files need different settings."""
    homes = _homes(folder, found)
    uses = [use_of(file.path.relative_to(folder)) for file in found]
    if "train" not in uses:
        uses = ["train"] * len(uses)
    groups: dict[tuple[Path, ReadOptions, str], list[Found]] = defaultdict(list)
    for home, options, use, file in zip(homes, _options(homes, found), uses, found, strict=True):
        groups[home, options, use].append(file)
    registers, taken = [], {"total"}
    for (home, options, use), files in groups.items():
        name = safe_name(home.resolve().name if home == folder else home.name, "text")
        if len({each for place, each, _ in groups if place == home}) > 1:
            name = safe_name(f"{name}-{_distinction(options, files)}", name)
        if use != "train" and name.lower() not in USES:
            name = f"{name}-{use}"
        names = (f"{name}-{number}" if number > 1 else name for number in range(1, len(groups) + 2))
        name = next(name for name in names if name.lower() not in taken)
        taken.add(name.lower())
        registers.append(Proposal(name, home, files, options, use))
    return sorted(registers, key=lambda register: register.name)


def safe_name(text: str, otherwise: str) -> str:
    """Turn a folder's name into one that a register or a result may have."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w.-]+", "-", plain)[:60].strip("_.-") or otherwise


def _homes(folder: Path, found: list[Found]) -> list[Path]:
    """Return for each file the folder that gives it a register."""
    steps = [file.path.relative_to(folder).parts[:-1] for file in found]
    # With data/wiki and data/books and nothing else, `data` is no kind of text.
    wrapped = len({step[:1] for step in steps}) == 1 and all(len(step) > 1 for step in steps)
    depth = 2 if wrapped else 1
    if len({step[:depth] for step in steps}) > _MOST_FOLDERS:
        depth -= 1
    return [folder.joinpath(*step[:depth]) for step in steps]


def _options(homes: list[Path], found: list[Found]) -> Iterator[ReadOptions]:
    """Yield each file's settings. A TSV file without quotes takes its neighbours' `quoting`."""
    quoting = {
        (home, replace(file.options, quoting=None)): file.options.quoting
        for home, file in reversed(list(zip(homes, found, strict=True)))
        if file.options.quoting
    }
    for home, file in zip(homes, found, strict=True):
        if file.form == "tsv" and not file.options.quoting:
            yield replace(file.options, quoting=quoting.get((home, file.options)))
        else:
            yield file.options


def _distinction(options: ReadOptions, files: list[Found]) -> str:
    """Return a word that tells this register from the others of its folder."""
    if options.kind == "chat":
        return "chat"
    if options.separator or options.quoting:
        return suffix_of(files[0].path.name)
    return options.format or options.field


def globs(folder: Path, members: list[Path], others: list[Path]) -> tuple[list[str], list[str]]:
    """Return `files` and `exclude` that match the members, all below `folder`, and no others."""
    endings = defaultdict(list)
    for path in members:
        endings[ending_of(path)].append(path)
    exclude: set[str] = set()
    files = [
        pattern
        for end in sorted(endings)
        for pattern in _cover(folder, end, endings[end], others, exclude)
    ]
    return files, sorted(exclude)


def _cover(
    folder: Path, end: str, members: list[Path], others: list[Path], exclude: set[str]
) -> Iterator[str]:
    """Yield patterns for the members with one ending. Add to `exclude` what `**` must skip."""
    depth = len(folder.parts)
    inside = [path for path in others if path.parts[:depth] == folder.parts]
    # A pattern that matches a folder takes all that is in it.
    clashes = [path for path in inside if any(part.endswith(end) for part in path.parts[depth:])]
    below = defaultdict(list)
    for path in members:
        below[path.parts[depth] if len(path.parts) > depth + 1 else ""].append(path)
    direct = below.pop("", [])
    # A `**` over the working directory would match the results and locks of later runs.
    if below and not clashes and not Path.cwd().is_relative_to(folder.resolve()):
        exclude.update(_pattern(path) for path in inside if not path.is_file())
        yield _pattern(folder, f"**/*{glob.escape(end)}")
        return
    if end and direct and not any(path.parts[depth].endswith(end) for path in clashes):
        yield _pattern(folder, f"*{glob.escape(end)}")
    else:
        yield from map(_pattern, direct)
    for name in sorted(below):
        yield from _cover(folder / name, end, below[name], inside, exclude)


def _pattern(path: Path, wildcard: str = "") -> str:
    # A leading tilde would mean a home folder.
    return re.sub("^~", "[~]", str(Path(glob.escape(str(path)), wildcard)))
