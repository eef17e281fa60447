"""Refusing a pack that repeats a register too often, or that the disk cannot hold.

The planner applies these limits to what the settings show. The mixing task applies them again to
the exact counts, before any document is shuffled.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from tokenmill.errors import TokenmillError

MAX_EPOCHS = 1000
# A scattering job gathers so many bytes before it partitions them, so that blocks are not tiny.
PARTITION_MEMORY = 32 << 20


class Footprint(Struct, frozen=True):
    """What a pack's size on disk follows from, beside its tokens."""

    id_bytes: int
    masks: bool
    jobs: int  # that scatter
    buckets: int
    lookahead: int  # the tokens that a bucket gets from the next ones, at each partitioning

    def bytes(self, tokens: int, exports: int = 0) -> int:
        """Estimate the buckets, the compressed rows at a byte a token, and so many exports."""
        at_once = max(1, min(tokens // self.jobs, PARTITION_MEMORY // self.id_bytes))
        copied = tokens * (self.buckets - 1) * min(self.lookahead, at_once // 2) // at_once
        buckets = (tokens + copied) * (self.id_bytes + (1 if self.masks else 0))
        return buckets + tokens + tokens * self.id_bytes * exports


def check_epochs(pack: str, source: str, tokens: int, epoch: int) -> None:
    """Refuse to draw `tokens` from a source that has at most `epoch` tokens."""
    if tokens > MAX_EPOCHS * epoch:
        raise TokenmillError(
            f"pack.{pack}.tokens: this would repeat {source} for {tokens // epoch:,} epochs or "
            f"more, and the limit is {MAX_EPOCHS:,}.\nLower `tokens` or that weight in `mix`, or "
            "add text."
        )


def check_disk(pack: str, needed: int, room: int) -> None:
    """Refuse to write `needed` bytes where only `room` bytes fit."""
    if needed > room:
        raise TokenmillError(
            f"pack.{pack}.tokens: packing needs about {needed // 10**6:,} MB, and the disk has "
            f"room for {room // 10**6:,} MB.\nLower `tokens` or a very large `sequence_length`, or "
            "link the result's folder to a larger disk."
        )


def room_to_plan(packed: Path) -> int:
    """Return the most bytes that packs can take: the whole disk, if a run has used it before."""
    folder = next(path for path in (packed, *packed.absolute().parents) if path.exists())
    disk = shutil.disk_usage(folder)
    return disk.total if packed.parent.exists() else disk.free


def room_to_write(folders: Iterable[Path]) -> int:
    """Return the free bytes beside these folders, plus those of the files that get replaced."""
    present = [folder for folder in folders if folder.exists()]
    files = (path for folder in present for path in folder.rglob("*") if path.is_file())
    free = max(shutil.disk_usage(folder).free for folder in present)
    return free + sum(path.stat().st_size for path in files)
