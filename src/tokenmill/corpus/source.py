"""What a plan says about an input and its register. The planner imports this, so it stays light."""

from collections.abc import Callable
from typing import BinaryIO, Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from tokenmill.settings import Register, Settings
from tokenmill.settings.chat import default_chat
from tokenmill.settings.quality import TESTS
from tokenmill.settings.registers import CHAT_FIELDS
from tokenmill.settings.where import Value


class Source(Struct, frozen=True, array_like=True):
    """One input file."""

    name: str  # the `source` column: its path below the folder that the register's globs share
    path: str  # where a job opens it
    size: int  # as stored
    stamp: str  # changes whenever the file may have


class WatchedPath(str):
    """A source's path through which `tokenmill estimate` follows the reader of that source."""

    file: BinaryIO | None = None  # its stored bytes, once they are open
    on_fetch: Callable[[int], None]  # is told the size of each piece that is downloaded


class Condition(Struct, frozen=True, array_like=True):
    """One test of a register's `where`, or one bound of its `quality`."""

    field: str
    test: str
    operands: tuple[Value, ...]


class ReadOptions(Struct, frozen=True):
    """All the settings that decide which documents a register's files hold."""

    kind: Literal["text", "chat"] = "text"
    field: str = "text"
    encoding: str = "utf-8"
    separator: str | None = None
    roles: tuple[str, ...] = ()  # those that `chat` wraps; none with a template
    on_bad_row: Literal["fail", "skip"] = "fail"
    max_document_size: int = 256 * 10**6
    quoting: Literal["none", "spreadsheet"] | None = None
    skip_lines: int = 0
    records: str | None = None
    orient: Literal["rows", "columns"] = "rows"
    where: tuple[Condition, ...] = ()
    keep: tuple[str, ...] = ()  # the fields that come along, in `DocumentBatch.kept`
    # Further fields of a conversation. With a `prompt`, `field` holds the response.
    system: str | None = None
    tools: str | None = None
    history: str | None = None
    reasoning: str | None = None
    chat_template_kwargs: str | None = None
    prompt: tuple[str, ...] = ()
    format: str | None = None  # if not as the files' names say
    members: tuple[str, ...] = ()  # globs of those to read in an archive

    @classmethod
    def of(
        cls, register: Register, settings: Settings, keep: tuple[str, ...] = ()
    ) -> "ReadOptions":
        """The options that read this register."""
        has_roles = register.kind == "chat" and not isinstance(settings.chat, str)
        # Most options are a register's keys of the same name.
        own = {k: v for k, v in asdict(register).items() if k in cls.__struct_fields__}
        return replace(
            cls(**own),
            field=register.response or register.field,
            roles=tuple(sorted(settings.chat or default_chat())) if has_roles else (),
            on_bad_row=settings.on_bad_row,
            max_document_size=settings.max_document_size,
            where=_conditions(register),
            keep=keep,
        )

    @property
    def required_fields(self) -> list[str]:
        """The fields that some row of each file must have. The document's comes first."""
        tested = (condition.field for condition in self.where)
        named = (
            name
            for key, usual in CHAT_FIELDS.items()
            if (name := getattr(self, key)) and name not in usual
        )
        return list(dict.fromkeys([self.field, *self.prompt, *named, *tested]))

    @property
    def fields(self) -> list[str]:
        """Every field that the readers fetch from a row. The required ones come first."""
        chat = [name for key in CHAT_FIELDS for name in self.chat_fields(key)]
        # A row with this field is refused until the settings say what it holds.
        chat += ["reasoning"] if self.reasoning else []
        return list(dict.fromkeys([*self.required_fields, *chat, *self.keep]))

    def chat_fields(self, key: str) -> list[str]:
        """Return the fields that may hold the part of a conversation that this key names."""
        name, usual = getattr(self, key), CHAT_FIELDS[key]
        names = usual if name == usual[0] else (name,)
        return [name for name in names if name and name != self.field and name not in self.prompt]


class Part(Struct, frozen=True, omit_defaults=True):
    """A part of one file: bytes of JSON lines, Parquet row groups, or rows of the spool."""

    start: int
    stop: int
    row: int = 0  # for bytes: the first row
    line: int = 1  # for bytes: the first line
    spool_batch: int | None = None  # for rows: the spool's batch that holds the first


def _conditions(register: Register) -> tuple[Condition, ...]:
    """Return each test of the register's `where`."""
    return tuple(
        Condition(field, test, tuple(operand) if isinstance(operand, list) else (operand,))
        for field, tests in register.where.items()
        for test, operand in tests.items()
    )


def _quality_tests(register: Register) -> tuple[Condition, ...]:
    return tuple(
        Condition(test, side, (bound,))
        for test in TESTS
        for side, bound in register.quality.get(test, {}).items()
    )


def value_files(register: Register) -> list[str]:
    """Return the paths that the register's `not_in` tests read, which are inputs too."""
    return sorted({tests["not_in"] for tests in register.where.values() if "not_in" in tests})


class Selection(Struct, frozen=True):
    """The settings that decide the fate of a register's rows."""

    register: str
    options: ReadOptions
    use: str = "train"
    validation: float = 0
    seed: int = 0
    quality: tuple[Condition, ...] = ()
    holdout_by: str | None = None
    keep: tuple[str, ...] = ()  # `options.keep` has `holdout_by` besides

    @classmethod
    def of(cls, name: str, settings: Settings, keep: tuple[str, ...] = ()) -> "Selection":
        """Take them from a recipe. The documents will come with the fields under `keep`."""
        register = settings.registers[name]
        by = register.holdout_by
        options = ReadOptions.of(register, settings, (*keep, by) if by and by not in keep else keep)
        selection = cls(name, options, register.use, settings.validation, settings.seed)
        return replace(selection, quality=_quality_tests(register), holdout_by=by, keep=keep)


def held_out_registers(settings: Settings) -> list[str]:
    """Return the registers whose documents must have no copy in a training register.

    Validation registers come first, so that a copy is said to match a row that is in the bins.
    """
    uses = {name: register.use for name, register in sorted(settings.registers.items())}
    if "train" not in uses.values():
        return []
    return [name for use in ("validation", "evaluation") for name in uses if uses[name] == use]
