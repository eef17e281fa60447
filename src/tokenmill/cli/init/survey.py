"""What a folder holds, for `tokenmill init`: how to read each file, or why to leave it out."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from tokenmill.cli.init.archives import guess_any
from tokenmill.cli.init.guess import Choice, Choices
from tokenmill.cli.init.names import ABOUT
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.discovery import is_result
from tokenmill.corpus.formats import estimated_size, format_of, is_data
from tokenmill.corpus.messages import REASONING
from tokenmill.corpus.readers.read import read
from tokenmill.corpus.source import ReadOptions, Source
from tokenmill.errors import TokenmillError
from tokenmill.settings.chat import default_chat
from tokenmill.settings.types import MB

# This much text is read: of all files, and of each if they are many. Then only first rows are.
_TRIAL_EACH, _TRIAL_ALL = 50 * MB, 1000 * MB
_DEFAULT_ROLES = frozenset(default_chat())
_OUTPUTS = ("results", "manifests")
# What lies about in folders and is nobody's training text, by name.
_CLUTTER = {
    "packages or a cache.": r"node_modules|__pycache__|site-packages|__MACOSX|lost\+found",
    "a list of checksums.": r".*\.(md5|sha\d*)(sums?)?|((md5|sha\d*)sums?|checksums?)(\.\w+)?",
    "a crawl's list of files.": r"(warc|wat|wet)\.paths(\.gz)?",
    "a log.": r".*\.log(\.\d+)?(\.gz)?|nohup\.out|slurm-[\d_]+\.(out|err)|wget-log(\.\d+)?",
    "a lock file.": r".*\.lock|package-lock\.json",
    "a backup or a partial download.": r".+(\.(bak|tmp|swp|part|crdownload|incomplete|aria2)|~)",
    "a file of the system or of a job.": r"thumbs\.db|desktop\.ini|_SUCCESS|.*\.crc",
}


@dataclass
class Found:
    """A file with text, and how to read it."""

    path: Path
    form: str  # its format, or that of its members
    options: ReadOptions
    size: int  # of its text; an estimate where the file was not read to its end
    bad_row: str = ""  # why its first bad row is one
    other_fields: tuple[str, ...] = ()  # that hold text
    needs_template: bool = False  # whether it has more than the default roles can write


@dataclass
class Survey:
    """The files of a folder: those to read, and those to leave out."""

    found: list[Found] = field(default_factory=list)
    # Files and folders that no glob may match, each with the reason.
    left_out: dict[Path, str] = field(default_factory=dict)

    def summary(self) -> list[str]:
        """Say how many files are taken, and how many are left out for each reason."""
        taken = f"Took {counted(len(self.found), 'file')}"
        if not self.left_out:
            return [f"{taken}."]
        folders = sum(map(os.path.isdir, self.left_out))
        counts = {"file": len(self.left_out) - folders, "folder": folders}
        paths = defaultdict(list)
        for path, why in sorted(self.left_out.items()):
            paths[re.sub(r"^(line|row) \d+: | \(.*\)", "", why).rstrip(".")].append(path)
        reasons = Counter({why: len(some) for why, some in paths.items()}).most_common(10)
        return [
            f"{taken}, and left out {' and '.join(counted(n, x) for x, n in counts.items() if n)}:",
            *(
                f"{count:>7,}  {why} ({paths[why][0]}{', ...' if count > 1 else ''})"
                for why, count in reasons
            ),
            *([f"         and {len(paths) - 10} more reasons"] if len(paths) > 10 else []),
        ]


def counted(count: int, noun: str) -> str:
    """Return the count with the noun in its right number, as in "2 files"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def survey(folder: Path) -> Survey:
    """Guess how to read each file below the folder, and try that guess."""
    result, trial = Survey(), _TRIAL_ALL
    chosen: dict[Path, Choices] = defaultdict(dict)
    paths = list(_walk(folder, folder, result.left_out, set()))
    each = max(_TRIAL_EACH, _TRIAL_ALL // max(len(paths), 1))
    for path in paths:
        source = Source(path.name, str(path), path.stat().st_size, "")
        try:
            choice = guess_any(source, chosen[path.parent])
            found = _try(source, choice, min(trial, each)) if choice else None
        except (TokenmillError, UnicodeError) as error:
            reason = str(error).removeprefix(str(path)).lstrip(":, ")
            result.left_out[path] = reason.partition("\n")[0]
            continue
        if found and found.size:
            result.found.append(found)
            trial -= min(found.size, each)
        else:
            result.left_out[path] = "it holds no text."
    return result


def _try(source: Source, choice: Choice, most: int) -> Found:
    options, estimate = choice.options, estimated_size(source.path, source.size)
    found = Found(Path(source.path), choice.form, options, 0, other_fields=choice.left_out)
    if most <= 0:
        found.size, found.needs_template = estimate, choice.has_tools
        return found
    for batch in read(source, replace(options, on_bad_row="skip")):
        found.size += len(batch.texts.values)
        found.needs_template |= any(map(_needs_template, batch.conversations))
        if batch.rejected and not found.bad_row:
            found.bad_row = batch.rejected[0].reason
        if found.size > most:
            found.size = max(found.size, estimate)
            break
    if found.bad_row and not found.size:
        hint = " Set `encoding` in a register for it." if "UTF-8" in found.bad_row else ""
        raise TokenmillError(f"{found.bad_row}.{hint}")
    return found


def _needs_template(talk: Conversation) -> bool:
    keys = {key for message in talk.messages for key in message}
    roles = {message["role"] for message in talk.messages}
    return bool(talk.tools or keys & {"tool_calls", REASONING} or roles - _DEFAULT_ROLES)


def _walk(folder: Path, top: Path, left_out: dict[Path, str], seen: set[object]) -> Iterator[Path]:
    try:
        # Links come last, so that a file goes by its own name.
        paths = sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path.name))
        seen.add(_identity(folder))
    except OSError as error:
        left_out[folder] = f"it cannot be read ({error.strerror})."
        return
    is_top = folder == top or folder.samefile(".")
    has_tables = any(format_of(path.name) != "text" for path in paths)
    for path in paths:
        if path.name.startswith(".") or not is_data(str(path)):
            continue
        if (is_top or has_tables) and ABOUT.fullmatch(path.name):
            left_out[path] = "it is about the corpus."
        elif reason := _objection(path, is_top, seen):
            left_out[path] = reason
        elif path.is_dir():
            yield from _walk(path, top, left_out, seen)
        else:
            seen.add(_identity(path))
            yield path


def _objection(path: Path, is_top: bool, seen: set[object]) -> str | None:
    """Return why a file or folder is no part of the corpus, if it is not."""
    if is_top and (path.name in _OUTPUTS or path.suffix.lower() in (".yaml", ".yml", ".jinja")):
        return "results and settings are kept under such names."
    if os.fsencode(path.name).decode(errors="replace") != path.name:
        return "its name is not UTF-8."
    if not (os.path.isfile(path) or os.path.isdir(path)):  # noqa: PTH112, PTH113 - never raise
        return "not a regular file."
    if os.path.exists(path / "pyvenv.cfg"):  # noqa: PTH110
        return "a Python environment."
    if is_result(str(path)):
        return "a result of Tokenmill."
    for what, names in _CLUTTER.items():
        if re.fullmatch(names, path.name, re.IGNORECASE):
            return what
    return "another name for what is read already." if _identity(path) in seen else None


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
