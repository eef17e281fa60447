"""Writing files whole or not at all, hashing them, and noticing that they changed."""

import hashlib
import json
import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal

_SYNC_BYTES, _SYNC_SECONDS = 16 << 20, 0.05


@contextmanager
def atomic(path: Path, mode: Literal["wb", "w+b"] = "wb") -> Iterator[BinaryIO]:
    """Yield a scratch file that takes the place of `path` once the block has ended well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Hidden and with another suffix, so that no reader's glob picks up an unfinished file.
    scratch = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with scratch.open(mode) as file:
            yield file
            # Otherwise a power cut could leave the new name on disk without the new bytes.
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def atomic_large(path: Path) -> Iterator[BinaryIO]:
    """Like `atomic`, but the disk takes the bytes as they come, and not all at the end."""
    ended = threading.Event()
    with atomic(path, "w+b") as file, ThreadPoolExecutor(1) as thread:
        syncing = thread.submit(_keep_syncing, file.fileno(), ended)
        try:
            yield file
        finally:
            ended.set()
        syncing.result()  # The system reports a failed write to one fsync only.


def _keep_syncing(descriptor: int, ended: threading.Event) -> None:
    synced = 0
    while not ended.wait(_SYNC_SECONDS):
        if (size := os.fstat(descriptor).st_size) >= synced + _SYNC_BYTES:
            os.fsync(descriptor)
            synced = size


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as file:
        file.write(data)


def join_files(path: Path, parts: Iterable[Path]) -> None:
    with atomic(path) as whole:
        for part in parts:
            with part.open("rb") as file:
                shutil.copyfileobj(file, whole)


def canonical_json(value: Any) -> bytes:
    """One spelling for each value: sorted keys, UTF-8, and a line an entry for `git diff`."""
    text = json.dumps(value, sort_keys=True, indent=1, ensure_ascii=False, allow_nan=False)
    return text.encode() + b"\n"


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, canonical_json(value))


def sha256_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(status: os.stat_result) -> str:
    """Changes whenever a file may have: ctime and inode catch new bytes under an old mtime."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def changed_ns(found: str) -> int:
    """Return when the file with this stamp, or its metadata, last changed."""
    return int(found.split(":")[2])


def files_below(folder: Path) -> Iterator[str]:
    """Paths relative to the folder. Links are followed, since bins may lie on another disk."""
    for place, below, names in os.walk(folder, followlinks=True):
        # A link to a folder on the way here would lead round in a circle.
        links = [Path(place, name) for name in below if Path(place, name).is_symlink()]
        for link in links:
            if any(step.resolve().is_relative_to(link.resolve()) for step in link.parents):
                below.remove(link.name)
        prefix = place[len(str(folder)) + 1 :]
        yield from (f"{prefix}/{name}" if prefix else name for name in names)
