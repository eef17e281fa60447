"""Steps and their tasks: what a step declares, and what its function is given.

The Snakemake rule, the plan, the cache and the clean-up all read this one declaration.
"""

import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from tokenmill.corpus.source import Source
from tokenmill.corpus.stamps import source_sha256
from tokenmill.errors import TokenmillError
from tokenmill.layout import WORK, Layout
from tokenmill.settings.types import Engine
from tokenmill.store import Store

if typing.TYPE_CHECKING:
    from tokenmill.storage.tables import TableWriter

# In the order in which they run. Each is also a target.
Stage = Literal[
    "select", "sample", "tokenizer", "bins", "pack", "export", "stats", "manifest", "report", "lock"
]
STAGES: tuple[Stage, ...] = typing.get_args(Stage)
RECORDS = f"{WORK}/done/"
CLAIMS = f"{WORK}/claims/"

Result = TypeVar("Result")


class Task(Struct, kw_only=True, omit_defaults=True):
    """One call of a step's function. What it reads and writes is listed by role."""

    wildcards: tuple[str, ...] = ()  # the values of the step's wildcards
    spec: Any = None  # every setting that shapes the outputs, and nothing else
    sources: dict[str, Sequence[Source]] = {}  # files from outside the result
    inputs: dict[str, Sequence[str]] = {}  # other tasks' outputs, by path
    needs: dict[str, Sequence[str]] = {}  # other tasks' results, by task id
    outputs: dict[str, Sequence[str]] = {}  # paths below the result, with `{wildcards}`
    rule: str = ""  # tasks whose outputs differ in more than wildcards need a rule of their own
    threads: int = 1
    most_threads: int = 1  # or processes that it can use, where cores would stand idle
    mem_mb: int = 500
    thread_mb: int = 0  # for each of those further threads
    seconds: float = 1  # of processor time, roughly; the longest tasks start first
    size: int = 0  # the bytes that it works through, for the progress display
    # The planner fills in the rest, and the wildcards of `outputs`.
    id: str = ""  # "<rule>/<wildcard>/..."
    step: str = ""  # "<module>:<name>"
    stage: Stage = "bins"
    after: tuple[str, ...] = ()  # the tasks behind `inputs` and `needs`

    @property
    def paths(self) -> list[str]:
        """All its outputs."""
        return flatten(self.outputs)


@dataclass(frozen=True)
class Step:
    run: Callable[["TaskContext", Any], Any]
    plan: Callable[[Layout], Iterable[Task]]
    stage: Stage
    version: int  # raise it when the same spec and inputs are to give other outputs
    wildcards: tuple[str, ...] = ()
    # The files or folders at the top of a result that hold its artefacts.
    artefacts: tuple[str, ...] = ()
    batchable: bool = False  # several of its tasks may share a job
    # Its outputs describe other tasks' files, so they are removed before any of those changes.
    describes: bool = False

    @property
    def name(self) -> str:
        return self.run.__name__

    def __call__(self, context: "TaskContext") -> Any:
        kind = typing.get_type_hints(self.run)["spec"]
        return self.run(context, msgspec.convert(context.task.spec, kind))


def step(
    plan: Callable[[Layout], Iterable[Task]], *, stage: Stage, version: int, **options: Any
) -> Callable[[Callable[["TaskContext", Any], Any]], Step]:
    """Declare a function as a step. Its name is the rule's, and `options` are `Step`'s fields."""
    return lambda run: Step(run, plan, stage, version, **options)


class Output(Struct, frozen=True):
    digest: str  # sha256 for an artefact
    bytes: int
    content_sha256: str | None = None  # for Parquet


class Outcome(Struct, kw_only=True):
    """What a task made and found out. Tasks that need it run again only if this changes."""

    result: Any = None  # what its function returned
    outputs: dict[str, Output] = {}
    sha256: dict[str, str] = {}  # of the sources that it hashed, by name
    warnings: list[str] = []  # for the summary and the report; each says what to change
    messages: list[str] = []  # further lines for the summary
    notices: list[str] = []  # warnings that only the run which did the task shows


@dataclass
class TaskContext:
    """What a step's function is given."""

    root: Path
    task: Task
    upstream: Mapping[str, Outcome] = field(default_factory=dict)  # by task id
    engine: Engine = "fast"
    threads: int = 1
    locked: Mapping[str, str] = field(default_factory=dict)  # the lock's sha256, by source path
    shared: dict[str, Any] = field(default_factory=dict)  # between the tasks of one job
    advance: Callable[[int], None] = lambda size: None  # reports further bytes as done
    address: str = ""  # of the result, if it lies in S3
    # The function fills in the rest, as far as it applies.
    warnings: list[str] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    sha256: dict[str, str] = field(default_factory=dict)
    # If it stopped after the first files of its corpus: how many. Later ones no longer matter.
    corpus_used: int | None = None
    # Parquet outputs, which were hashed as they were written. The job reads back all others.
    tables: dict[Path, "TableWriter"] = field(default_factory=dict)
    # Files outside the result on which it depends, with their sha256 as the run leaves them.
    watched: dict[str, str] = field(default_factory=dict)

    # Files of the result that it writes beside its outputs. It is due again if one is missing.
    installed: list[str] = field(default_factory=list)

    @cached_property
    def store(self) -> Store:
        return Store(self.root, self.address)

    @property
    def corpus(self) -> Sequence[Source]:
        return self.task.sources["corpus"]

    def inputs(self, role: str) -> list[Path]:
        return [self.store.file(path) for path in self.task.inputs.get(role, ())]

    def outputs(self, role: str) -> list[Path]:
        return [self.store.file(path) for path in self.task.outputs.get(role, ())]

    def output(self, role: str) -> Path:
        (path,) = self.outputs(role)
        return path

    def result(self, task: str, kind: type[Result]) -> Result:
        """What the function of a task under `needs` returned."""
        return msgspec.convert(self.upstream[task].result, kind)

    def results(self, role: str, kind: type[Result]) -> list[Result]:
        return [self.result(task, kind) for task in self.task.needs.get(role, ())]

    def hash_corpus(self, register: str) -> None:
        """Hash the task's input files for the manifest, and hold them to the lock."""
        for source in self.corpus:
            self.sha256[source.name] = found = source_sha256(source)
            if self.locked.get(source.path, found) != found:
                raise not_in_lock(source, register)


def not_in_lock(source: Source, register: str) -> TokenmillError:
    return TokenmillError(
        f"The input {source.name} of register {register} is not the one in the lock.\n"
        "Restore it, or set `locked: false` to change the lock."
    )


def flatten(roles: Mapping[str, Sequence[Result]]) -> list[Result]:
    return [item for items in roles.values() for item in items]


def record_path(task: str) -> str:
    return f"{RECORDS}{task}.json"


def claim_path(task: str) -> str:
    return f"{CLAIMS}{task}.json"


def log_path(task: str) -> str:
    return f"{WORK}/logs/{task}.log"
