"""The top-level settings, their defaults, and the rules that span several keys.

`config/README.md` says what each key means.
"""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from tokenmill.errors import TokenmillError
from tokenmill.settings.chat import Chat, chat_setting
from tokenmill.settings.compare import expand_compare
from tokenmill.settings.packs import Pack, checked_packs, packed_registers
from tokenmill.settings.parse import parse
from tokenmill.settings.registers import Register, checked_register
from tokenmill.settings.selection import Decontamination, check_keep, checked_decontamination
from tokenmill.settings.tokenizer import TokenizerSettings, tokenizer_settings
from tokenmill.settings.types import MB, Count, Engine, Export, Format, Seed, Size, Text


class SampleSettings(Struct, frozen=True, kw_only=True):
    """The keys under `sample`."""

    order: Literal["sorted", "hashed"] = "sorted"


class BinSettings(Struct, frozen=True, kw_only=True):
    """The keys under `bins`."""

    shard_size: Size = 256 * MB
    origin: Text | None = field(default=None, name="from")

    @property
    def folder(self) -> Path | None:
        """The finished result whose bins the recipe uses, if it makes none."""
        return Path(self.origin).expanduser() if self.origin else None


class ReportSettings(Struct, frozen=True, kw_only=True):
    """The keys under `report`."""

    excerpts: bool = True
    lab: bool = True
    model_size: Count | None = None  # its parameters, without embeddings


class Settings(Struct, frozen=True, kw_only=True):
    """All the settings of a recipe. `settings_from` makes them from what YAML gives."""

    name: Text
    registers: dict[str, Register]
    seed: Seed = 42
    validation: Annotated[float, Meta(ge=0, lt=1)] = 0.005
    engine: Engine = "fast"
    locked: bool = False
    on_bad_row: Literal["fail", "skip"] = "fail"
    max_document_size: Size = 256 * MB
    keep: tuple[Text, ...] = ()
    dedup: Literal["none", "exact", "near"] = "none"
    dedup_within: Text | None = None
    takedown: dict[str, Text] = {}  # by field, the file that lists its values
    decontaminate: Decontamination | None = None
    sample: SampleSettings = SampleSettings()
    tokenizer: TokenizerSettings = TokenizerSettings()
    chat: Chat = None  # the run fills it in, once the tokenizer is known
    bins: BinSettings = BinSettings()
    compare: dict[str, TokenizerSettings] = {}
    pack: dict[str, Pack] = {}
    export: tuple[Export, ...] = ()
    report: ReportSettings = ReportSettings()

    @property
    def tokenizers(self) -> dict[str | None, TokenizerSettings]:
        """The main one under None, and the others by their ids."""
        return dict([(None, self.tokenizer), *self.compare.items()])

    @property
    def selects(self) -> bool:
        """Whether rows are removed by comparing them with other rows."""
        return bool(self.dedup != "none" or self.decontaminate or self.takedown or self.holdout_by)

    @property
    def holdout_by(self) -> dict[str, str]:
        """That key's field, for each register that has it."""
        return {name: each.holdout_by for name, each in self.registers.items() if each.holdout_by}

    @property
    def has_validation(self) -> bool:
        """Whether packs and exports have that split."""
        return bool(self.validation) or any(r.use == "validation" for r in self.registers.values())

    @property
    def chat_markers(self) -> list[str | None]:
        """The marker of each register whose conversations go into bins."""
        binned = (each for each in self.registers.values() if each.use != "evaluation")
        return [register.marker for register in binned if register.kind == "chat"]

    @property
    def trains(self) -> bool:
        """Whether any tokenizer learns from the corpus."""
        return any(tokenizer.needs_sample for tokenizer in self.tokenizers.values())

    @property
    def sampled(self) -> dict[str, int]:
        """The budgets of the registers that have a sample."""
        budgets = {name: register.budget for name, register in self.registers.items()}
        return {name: budget for name, budget in budgets.items() if budget and self.trains}


# Arrow's strings and lists have 32-bit offsets.
MAX_DOCUMENT_SIZE = 1000 * MB

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


def settings_from(given: Mapping[str, Any]) -> Settings:
    """Check the settings, and fill in the defaults that follow from other keys."""
    given = expand_compare(given)
    settings = parse({**given, "chat": None}, Settings)
    _check_names([settings.name], "name")
    for key in ("registers", "compare", "pack"):
        _check_names(getattr(settings, key), key)
    _check_limits(settings)
    check_keep(settings.keep)
    if settings.dedup_within and settings.dedup == "none":
        raise TokenmillError("dedup_within: this key goes with `dedup: exact` or `dedup: near`.")
    raw = _by_name(given, "registers")
    # Sorted, so that the order in which things are written cannot change a byte.
    registers = {n: checked_register(r, raw[n], n) for n, r in sorted(settings.registers.items())}
    fim = any(register.fim for register in registers.values())
    compared = sorted(_by_name(given, "compare").items())
    settings = replace(
        settings,
        registers=registers,
        chat=chat_setting(given.get("chat")),
        tokenizer=tokenizer_settings(given.get("tokenizer") or {}, fim=fim),
        compare={n: tokenizer_settings(keys, f"compare.{n}", fim=fim) for n, keys in compared},
        pack=checked_packs(settings.pack, registers, settings.seed),
        decontaminate=checked_decontamination(settings.decontaminate, registers),
        takedown=dict(sorted(settings.takedown.items())),
        export=tuple(sorted(set(settings.export))),
    )
    _check_budgets(settings)
    _check_translations(settings)
    return settings


def settings_on(stored: Settings, given: Mapping[str, Any]) -> Settings:
    """Check a recipe with `bins.from`, and fill in all else from that result's settings."""
    defaults = {"seed": stored.seed, "registers": {}}
    bins = {"shard_size": stored.bins.shard_size, **given["bins"]}
    own = parse({**defaults, **given, "bins": bins, "chat": None}, Settings)
    keys = ("name", "bins", "pack", "export", "seed", "locked", "engine")
    for key in (key for key in given if key not in keys and given[key] is not None):
        raise TokenmillError(f"{key}: with `bins.from`, that result decides this. Remove the key.")
    if not (own.pack or own.export):
        raise TokenmillError("bins.from: there is nothing to make. Add a `pack` or an `export`.")
    for key, names in {"name": [own.name], "pack": own.pack, "bins.from": stored.registers}.items():
        _check_names(names, key)
    packs = checked_packs(own.pack, stored.registers, own.seed)
    # The bins of the other registers need not even be there.
    used = {name for pack in packs.values() for name in packed_registers(pack, stored.registers)}
    if set(own.export).intersection(get_args(Format)):
        used.update(name for name, each in stored.registers.items() if each.use != "evaluation")
    registers = {name: stored.registers[name] for name in sorted(used)}
    settings = replace(stored, **{key: getattr(own, key) for key in keys})
    export = tuple(sorted(set(own.export)))
    settings = replace(settings, registers=registers, compare={}, pack=packs, export=export)
    _check_limits(replace(settings, registers=stored.registers))
    return settings


def _by_name(given: Mapping[str, Any], key: str) -> dict[str, Any]:
    return {str(name): value or {} for name, value in (given.get(key) or {}).items()}


def _check_names(names: Collection[str], key: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if not _NAME.fullmatch(name):
            raise TokenmillError(
                f"{key}: {name!r} cannot name a folder. Use up to 100 ASCII letters, digits, "
                "`_`, `-` and `.`, and start with a letter or digit."
            )
        # Some file systems would make one folder of the two.
        if (twin := seen.setdefault(name.lower(), name)) != name:
            raise TokenmillError(f"{key}: {twin} and {name} differ only in case. Rename one.")


def _check_limits(settings: Settings) -> None:
    if not settings.registers:
        raise TokenmillError("registers: give at least one, as in `web: {files: web/*.jsonl}`.")
    if not 0 < settings.max_document_size <= MAX_DOCUMENT_SIZE:
        raise TokenmillError("max_document_size: it must be above 0 and at most 1 GB.")
    if settings.bins.shard_size < 1000:
        raise TokenmillError("bins.shard_size: it must be at least 1 kB. Is the unit missing?")
    if (settings.report.model_size or 1000) < 1000:
        raise TokenmillError("report.model_size: give parameters with a unit, such as 125M or 7B.")


def _check_translations(settings: Settings) -> None:
    """Refuse a parity tokenizer that has nothing to steer by, or nothing to balance."""
    for compared, tokenizer in settings.tokenizers.items():
        if (name := tokenizer.translations) is None:
            continue
        key = "tokenizer" if compared is None else f"compare.{compared}"
        if name not in settings.registers or not settings.registers[name].language_field:
            raise TokenmillError(
                f"{key}.translations: {name} is not a register with `language_field` and "
                "`group_field`."
            )
        if len({settings.registers[each].language for each in settings.sampled} - {None}) < 2:
            raise TokenmillError(
                f"{key}.strategy: parity needs two languages or more. Give each register that "
                f"should take part a budget and its `language`, as {name} spells it."
            )


def _check_budgets(settings: Settings) -> None:
    if not settings.trains:
        return
    for name, register in settings.registers.items():
        if register.budget is None:
            raise TokenmillError(
                f"registers.{name}.budget: required to train a tokenizer. Give this register's "
                "bytes in the sample (400 MB, say), or 0 for none."
            )
    if not settings.sampled:
        raise TokenmillError("registers: every budget is 0, so there is nothing to train on.")
