"""One run at a time on a result. The kernel frees these file locks however their holder ends."""

import errno
import fcntl
import os
import sys
from functools import cache
from pathlib import Path

from tokenmill.errors import TokenmillError
from tokenmill.store import work_folder

RUN, JOBS = "run.lock", "jobs.lock"
# What a file system without locks answers. Cray's DVS gives the kernel's own ENOTSUPP, 524.
_UNSUPPORTED = (errno.ENOSYS, errno.EOPNOTSUPP, 524)


@cache
def begin_run(root: Path) -> None:
    """Hold the result until this process ends."""
    if not _take(work_folder(root) / RUN, fcntl.LOCK_EX | fcntl.LOCK_NB):
        raise TokenmillError(f"Another run is working on {root}. Wait for it to end, or stop it.")
    # Jobs outlive a run that was killed. Their work is good, but they must finish first.
    if not _take(work_folder(root) / JOBS, fcntl.LOCK_EX | fcntl.LOCK_NB):
        print("Waiting for the jobs of an interrupted run to end.", file=sys.stderr, flush=True)
        _take(work_folder(root) / JOBS, fcntl.LOCK_EX)
    _take(work_folder(root) / JOBS, fcntl.LOCK_UN)


def join_run(root: Path) -> None:
    """Keep a later run waiting until this job has ended."""
    _take(work_folder(root) / JOBS, fcntl.LOCK_SH)


@cache
def _open(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)


def _take(path: Path, mode: int) -> bool:
    """False if another process holds the lock."""
    file = _open(path)
    try:
        fcntl.flock(file, mode)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        if error.errno not in _UNSUPPORTED:
            raise TokenmillError(
                f"{path}: cannot be locked ({error.strerror}), so another run may be at work.\n"
                f"Run again, or make {path.parent} a link to a folder where locks work."
            ) from None
        if path.name == RUN:
            print(f"warning: {path.parent} has no locks. Start one run only.", file=sys.stderr)
    return True
