"""What every step plans from, and the places in a result where steps meet."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from tokenmill.corpus.selection import Selection
from tokenmill.corpus.source import Source
from tokenmill.settings.model import Settings
from tokenmill.store import WORK as WORK

if TYPE_CHECKING:
    from tokenmill.tasks import Task
    from tokenmill.tokenizer.definition import Definition

PLAN = f"{WORK}/plan.json"


class Shard(NamedTuple):
    """Whole files, or part `part` of the `parts` into which one large file is cut."""

    register: str
    name: str
    sources: tuple[Source, ...]
    size: int  # its unpacked bytes, estimated from the stored ones
    chat: bool = False
    part: int = 0
    parts: int = 1
    has_bins: bool = True  # false with `use: evaluation`

    @property
    def wildcards(self) -> tuple[str, str, str]:
        return "chat" if self.chat else "bins", self.register, self.name

    @property
    def task(self) -> str:
        """The id of the task that encodes it."""
        return "/".join(("tokenize" if self.has_bins else "tokenize_evaluation", *self.wildcards))

    def path(self, split: str) -> str:
        return f"{self.wildcards[0]}/{split}/{self.register}/{self.name}.parquet"

    @property
    def statistics(self) -> str:
        return f"{WORK}/statistics/{self.task}.npz"

    @property
    def removed(self) -> str:
        return f"{WORK}/select/removed/{self.register}/{self.name}.parquet"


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
    pad: str | None
    given: Mapping[str, Any] = field(default_factory=dict)  # the settings as the user wrote them
    imported: dict[str | None, Imported] = field(default_factory=dict)  # as `settings.tokenizers`
    lists: dict[str, list[Source]] = field(default_factory=dict)  # that `where` names, by register
    # For the manifest: the libraries that shape bytes, and the files that settings name.
    libraries: dict[str, str] = field(default_factory=dict)
    file_hashes: dict[str, dict[str, str]] = field(default_factory=dict)
    # With `locked: true`, each input's sha256 in the lock, by path.
    locked: dict[str, str] = field(default_factory=dict)
    settings_files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # found while planning
    tasks: dict[str, "Task"] = field(default_factory=dict)  # those of the steps planned so far

    @cache  # noqa: B019 - a layout lives as long as its process
    def selection(self, register: str, *, keep: bool = False) -> Selection:
        """With `keep`, the documents come with the fields that the setting of that name lists."""
        return Selection.of(register, self.settings, self.settings.keep if keep else ())

    @property
    def all_shards(self) -> list[Shard]:
        return [shard for shards in self.shards.values() for shard in shards]

    def size(self, register: str) -> int:
        return sum(shard.size for shard in self.shards[register])


def sample_path(register: str) -> str:
    return f"sample/{register}.parquet"


def sample_task(register: str) -> str:
    return f"draw_sample/{register}"


def tokenizer_folder(compared: str | None) -> str:
    return "tokenizer" if compared is None else f"compare/{compared}"


def tokenizer_files(compared: str | None = None) -> list[str]:
    """Those that a task reads to load it."""
    folder = tokenizer_folder(compared)
    return [f"{folder}/tokenizer.json", f"{folder}/tokenizer_config.json"]


def chat_template_path(compared: str | None = None) -> str:
    return f"{tokenizer_folder(compared)}/chat_template.jinja"


class Totals(Struct):
    """One split of some documents."""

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
    reader_warnings: list[str] = []


class SampleResult(Struct):
    """What the task `draw_sample/<register>` returns."""

    bytes: int
    texts: int
