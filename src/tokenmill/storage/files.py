"""Writing files whole or not at all, hashing them, and noticing that they changed."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a scratch file that takes the place of `path` once the block has ended well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Hidden and with another suffix, so that no reader's glob picks up an unfinished file.
    scratch = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with scratch.open("w+b") as file:
            yield file
            # Otherwise a power cut could leave the new name on disk without the new bytes.
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Write the file whole or not at all."""
    with atomic(path) as file:
        file.write(data)


def join_files(path: Path, parts: Iterable[Path]) -> None:
    """Write the parts one after another into one file."""
    with atomic(path) as whole:
        for part in parts:
            with part.open("rb") as file:
                shutil.copyfileobj(file, whole)


def canonical_json(value: Any) -> bytes:
    """Encode a value in one way only: sorted keys, UTF-8, and a line an entry for `git diff`."""
    text = json.dumps(value, sort_keys=True, indent=1, ensure_ascii=False, allow_nan=False)
    return text.encode() + b"\n"


def write_json(path: Path, value: Any) -> None:
    """Write the value as `canonical_json`."""
    write_bytes(path, canonical_json(value))


def sha256_file(path: Path) -> str:
    """Return the file's sha256 in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(status: os.stat_result) -> str:
    """Return a text that changes with the file. ctime and inode expose a restored mtime."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def changed_ns(found: str) -> int:
    """Return when the file with this stamp, or its metadata, last changed."""
    return int(found.split(":")[2])


def files_below(folder: Path) -> Iterator[str]:
    """Yield each file's relative path. Links are followed, since bins may lie on another disk."""
    for place, below, names in os.walk(folder, followlinks=True):
        # A link to a folder on the way here would lead round in a circle.
        links = [Path(place, name) for name in below if Path(place, name).is_symlink()]
        for link in links:
            if any(step.resolve().is_relative_to(link.resolve()) for step in link.parents):
                below.remove(link.name)
        prefix = place[len(str(folder)) + 1 :]
        yield from (f"{prefix}/{name}" if prefix else name for name in names)
