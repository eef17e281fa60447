"""Steps and their tasks: what a step plans, and what its function is given.

A step says which tasks there are, with their settings and sizes. Its rule in `workflow/rules/`
says which files they read and write.
"""

import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from tokenmill.corpus.source import Source
from tokenmill.corpus.stamps import source_sha256
from tokenmill.errors import TokenmillError
from tokenmill.layout import Layout
from tokenmill.settings.types import Engine
from tokenmill.store import Store

if typing.TYPE_CHECKING:
    from tokenmill.storage.tables import TableWriter

# In the order in which they run. Only the target `select` has `counts`, which nothing waits for.
Stage = Literal[
    "select", "sample", "tokenizer", "bins", "pack", "export", "stats", "manifest", "report",
    "lock", "counts",
]  # fmt: skip
STAGES: tuple[Stage, ...] = typing.get_args(Stage)

Result = TypeVar("Result")


class Task(Struct, kw_only=True, omit_defaults=True):
    """One call of a step's function, and so one job of its rule."""

    wildcards: dict[str, str] = {}  # in the order that they have in the task's id
    spec: Any = None  # every setting that shapes the outputs, and nothing else
    sources: dict[str, Sequence[Source]] = {}  # by role, the files from outside the result
    needs: dict[str, Sequence[str]] = {}  # by role, the tasks whose results or files it reads
    rule: str = ""  # if it is not the step's name, as for a rule that is made in a loop
    threads: int = 1
    most_threads: int = 1  # or processes that it can use, where cores would stand idle
    mem_mb: int = 500
    thread_mb: int = 0  # for each of those further threads
    seconds: float = 1  # of processor time, roughly; the longest tasks start first
    size: int = 0  # the bytes that it works through, for the progress display
    uses_numba: bool = False  # which is slow to start, so a run on one machine does that once
    # The planner fills in these from the step.
    id: str = ""  # "<rule>/<wildcard>/..."
    step: str = ""  # "<module>:<name>"
    stage: Stage = "bins"
    # And these from the rule. Paths are those of a `Store`.
    inputs: dict[str, Sequence[str]] = {}
    outputs: dict[str, Sequence[str]] = {}
    record: str = ""
    log: str = ""
    after: tuple[str, ...] = ()  # the tasks behind `inputs` and `needs`

    @property
    def paths(self) -> list[str]:
        """All its outputs but the record."""
        return flatten(self.outputs)


@dataclass(frozen=True)
class Step:
    """A function that jobs run, with the function that plans its tasks."""

    run: Callable[["TaskContext", Any], Any]
    plan: Callable[[Layout], Iterable[Task]]
    stage: Stage
    version: int  # raise it when the same spec and inputs are to give other outputs
    # Its outputs describe other tasks' files, so they are removed before any of those changes.
    describes: bool = False
    # Loads what its tasks share, in the server that forks their jobs. It must start no thread.
    preload: Callable[["TaskContext"], None] | None = None

    def __call__(self, context: "TaskContext") -> Any:
        """Run the context's task. Its spec has been through JSON, and gets its type back here."""
        kind = typing.get_type_hints(self.run)["spec"]
        return self.run(context, msgspec.convert(context.task.spec, kind))


def step(
    plan: Callable[[Layout], Iterable[Task]],
    *,
    stage: Stage,
    version: int,
    describes: bool = False,
    preload: Callable[["TaskContext"], None] | None = None,
) -> Callable[[Callable[["TaskContext", Any], Any]], Step]:
    """Declare a function as a step. Its name is that of its rule."""
    return lambda run: Step(run, plan, stage, version, describes, preload)


class Output(Struct, frozen=True):
    """The content of a file that a task wrote."""

    digest: str  # sha256 for an artefact
    bytes: int
    content_sha256: str | None = None  # for Parquet


class Outcome(Struct, kw_only=True):
    """What a task made and found out. Tasks that need it are out of date only if this changes."""

    result: Any = None  # what its function returned
    outputs: dict[str, Output] = {}
    sha256: dict[str, str] = {}  # of the sources that it hashed, by name
    warnings: list[str] = []  # for the summary and the report; each says what to change
    messages: list[str] = []  # further lines for the summary
    notices: list[str] = []  # warnings that only the run which did the task shows


@dataclass
class TaskContext:
    """What a step's function is given."""

    store: Store
    task: Task
    upstream: Mapping[str, Outcome] = field(default_factory=dict)  # by task id
    engine: Engine = "fast"
    threads: int = 1
    locked: Mapping[str, str] = field(default_factory=dict)  # the lock's sha256, by source path
    advance: Callable[[int], None] = lambda size: None  # reports further bytes as done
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

    @property
    def corpus(self) -> Sequence[Source]:
        """The corpus files that the task reads."""
        return self.task.sources["corpus"]

    def inputs(self, role: str) -> list[Path]:
        """Return the files that the rule's `input` lists under this name."""
        return [self.store.file(path) for path in self.task.inputs.get(role, ())]

    def input(self, role: str) -> Path | None:
        """Return the one input of this name, or None if the recipe has no such file."""
        return next(iter(self.inputs(role)), None)

    def outputs(self, role: str) -> list[Path]:
        """Return the files that the rule's `output` lists under this name."""
        return [self.store.file(path) for path in self.task.outputs.get(role, ())]

    def output(self, role: str) -> Path:
        """Return the one output of this name."""
        (path,) = self.outputs(role)
        return path

    def result(self, task: str, kind: type[Result]) -> Result:
        """Return what the function of a task under `needs` returned."""
        return msgspec.convert(self.upstream[task].result, kind)

    def results(self, role: str, kind: type[Result]) -> list[Result]:
        """Return the results of the tasks that `needs` lists under this name."""
        return [self.result(task, kind) for task in self.task.needs.get(role, ())]

    def hash_corpus(self) -> None:
        """Hash the task's corpus files for the manifest, and check them against the lock."""
        for source in self.corpus:
            self.sha256[source.name] = found = source_sha256(source)
            if self.locked.get(source.path, found) != found:
                raise not_in_lock(source, self.task.wildcards["register"])


def not_in_lock(source: Source, register: str) -> TokenmillError:
    """Return the error for an input that a locked run must refuse."""
    return TokenmillError(
        f"The input {source.name} of register {register} is not the one in the lock.\n"
        "Restore it, or set `locked: false` to change the lock."
    )


def flatten(roles: Mapping[str, Sequence[Result]]) -> list[Result]:
    """Join the lists of all roles."""
    return [item for items in roles.values() for item in items]
