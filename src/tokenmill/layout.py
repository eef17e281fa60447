"""What every step plans from: the settings, with their files found and grouped into shards.

A shard follows from its own files, never from a running number. A small file ends its group with
a chance in proportion to its size, drawn from a hash of its name. So groups hold `shard_size` on
average, and a new file disturbs only the group that it falls in.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from tokenmill.corpus.formats import estimated_size
from tokenmill.corpus.source import Selection, Source
from tokenmill.settings.model import Settings

if TYPE_CHECKING:
    from tokenmill.tokenizer.definition import Definition


class Shard(NamedTuple):
    """Whole files, or part `part` of the `parts` into which one large file is cut."""

    register: str
    name: str
    sources: tuple[Source, ...]
    size: int  # its decompressed bytes, estimated from the stored ones
    chat: bool = False
    part: int = 0
    parts: int = 1
    has_bins: bool = True  # false with `use: evaluation`
    is_stored: bool = False  # whether its bins lie in the result that `bins.from` names

    @property
    def wildcards(self) -> dict[str, str]:
        """The wildcards of the rule that encodes it."""
        folder = "chat" if self.chat else "bins"
        return {"folder": folder, "register": self.register, "shard": self.name}

    @property
    def task(self) -> str:
        """The id of the task that encodes it, or checks its stored bins."""
        rule = "tokenize" if self.has_bins else "tokenize_evaluation"
        return "/".join(("check_bins" if self.is_stored else rule, *self.wildcards.values()))


class Imported(NamedTuple):
    """A tokenizer that `from` names."""

    definition: "Definition"
    sources: list[Source]  # none from the Hub, whose commit fixes the files


@dataclass(eq=False)
class Layout:
    """Registers are in the order of their names, and their files and shards in source order."""

    settings: Settings  # with every revision pinned
    sources: dict[str, list[Source]]
    shards: dict[str, list[Shard]]
    vocab_size: int  # at most; a small sample gives fewer
    root: Path | None = None  # the result's folder, unless it lies in S3
    given: Mapping[str, Any] = field(default_factory=dict)  # the settings as the user wrote them
    settings_files: list[str] = field(default_factory=list)  # that they were read from
    imported: dict[str | None, Imported] = field(default_factory=dict)  # as `settings.tokenizers`
    lists: dict[str, list[Source]] = field(default_factory=dict)  # that `where` names, by register
    takedown: list[Source] = field(default_factory=list)  # the files that this key names
    # For the manifest: the libraries that shape bytes, and the files that settings name.
    libraries: dict[str, str] = field(default_factory=dict)
    file_hashes: dict[str, dict[str, str]] = field(default_factory=dict)
    # With `locked: true`, each input's sha256 in the lock, by path.
    locked: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # found while planning
    task_ids: list[str] = field(default_factory=list)  # of the steps that are planned so far

    @cache  # noqa: B019 - a layout lives as long as its process
    def selection(self, register: str, *, keep: bool = False) -> Selection:
        """Return the settings that choose a register's rows, and with `keep` their fields."""
        return Selection.of(register, self.settings, self.settings.keep if keep else ())

    @property
    def all_shards(self) -> list[Shard]:
        """The shards of every register."""
        return [shard for shards in self.shards.values() for shard in shards]

    def size(self, register: str) -> int:
        """Estimate a register's decompressed bytes."""
        return sum(shard.size for shard in self.shards[register])


def tokenizer_folder(compared: str | None) -> str:
    """Return the folder of a compared tokenizer, or with None of the main one."""
    return "tokenizer" if compared is None else f"compare/{compared}"


class Totals(Struct):
    """The size of one split of some documents."""

    documents: int = 0
    bytes: int = 0
    characters: int = 0
    tokens: int = 0  # those of the text
    ids: int = 0  # with the control ids


class ShardResult(Struct):
    """What a shard's task returns."""

    splits: dict[str, Totals]  # `train` and `validation`, or else `evaluation`
    fates: dict[str, dict[str, int]]  # rows by source and fate
    engine: str  # which one encoded, and why if it was not the one asked for
    lost: int = 0  # bytes of text that the tokenizer dropped or knows no token for
    failed: dict[str, dict[str, int]] = {}  # `filtered` rows by source and test


def plan_shards(
    register: str, sources: Sequence[Source], shard_size: int, *, chat: bool
) -> list[Shard]:
    """Group small files, and cut large ones into parts."""
    shards = []
    for group in _groups(sources, shard_size):
        name, size = stem(group[0]), sum(map(unpacked_size, group))
        parts = _parts(group[0], shard_size)
        for part in range(parts):
            suffix = f"-{part:05}-of-{parts:05}" if parts > 1 else ""
            shards.append(Shard(register, name + suffix, group, size // parts, chat, part, parts))
    return shards


def unpacked_size(source: Source) -> int:
    """Estimate a file's bytes once it is decompressed."""
    return estimated_size(source.name, source.size)


def stem(source: Source) -> str:
    """Name a shard after a file: safe in any path, URL or glob, and still recognisable."""
    words = re.sub(r"[^A-Za-z0-9-]+", "_", source.name)[:60].strip("_-")
    return f"{words}-{xxh3_64_hexdigest(source.name.encode())[:12]}".lstrip("-")


def _parts(source: Source, shard_size: int) -> int:
    return max((2 * unpacked_size(source) + shard_size) // (2 * shard_size), 1)


def _groups(sources: Sequence[Source], shard_size: int) -> Iterator[tuple[Source, ...]]:
    group: list[Source] = []
    for source in sources:
        size = unpacked_size(source)
        if size >= shard_size and group:
            yield tuple(group)
            group = []
        group.append(source)
        if xxh3_64_intdigest(source.name.encode(), seed=1) * shard_size < size << 64:
            yield tuple(group)
            group = []
    if group:
        yield tuple(group)
