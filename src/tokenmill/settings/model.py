"""The top-level settings and their defaults. `config/README.md` says what each one means."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from tokenmill.settings.chat import Chat
from tokenmill.settings.packs import Pack
from tokenmill.settings.registers import Register
from tokenmill.settings.selection import Decontamination
from tokenmill.settings.tokenizer import TokenizerSettings
from tokenmill.settings.types import MB, Engine, Export, Seed, Size, Text


class SampleSettings(Struct, frozen=True, kw_only=True):
    order: Literal["sorted", "hashed"] = "sorted"


class BinSettings(Struct, frozen=True, kw_only=True):
    shard_size: Size = 256 * MB


class ReportSettings(Struct, frozen=True, kw_only=True):
    excerpts: bool = True
    lab: bool = True


class Settings(Struct, frozen=True, kw_only=True):
    name: Text
    registers: dict[str, Register]
    seed: Seed = 42
    validation: Annotated[float, Meta(ge=0, lt=1)] = 0.005
    engine: Engine = "fast"
    locked: bool = False
    on_bad_row: Literal["fail", "skip"] = "fail"
    max_document_size: Size = 256 * MB
    keep: tuple[Text, ...] = ()
    dedup: Literal["none", "exact"] = "none"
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
        return self.dedup != "none" or self.decontaminate is not None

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
        return any(tokenizer.needs_sample for tokenizer in self.tokenizers.values())

    @property
    def sampled(self) -> dict[str, int]:
        """The budgets of the registers that have a sample."""
        budgets = {name: register.budget for name, register in self.registers.items()}
        return {name: budget for name, budget in budgets.items() if budget and self.trains}
