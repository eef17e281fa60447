"""What a task is told of a register. The planner imports this, so it stays light."""

from msgspec import Struct

from tokenmill.corpus.source import ReadOptions
from tokenmill.settings import Settings


class Selection(Struct, frozen=True):
    """The settings that decide the fate of a register's rows."""

    register: str
    options: ReadOptions
    use: str = "train"
    validation: float = 0
    seed: int = 0

    @classmethod
    def of(cls, name: str, settings: Settings, keep: tuple[str, ...] = ()) -> "Selection":
        """Take them from a recipe. The documents will come with the fields under `keep`."""
        register = settings.registers[name]
        options = ReadOptions.of(register, settings, keep)
        return cls(name, options, register.use, settings.validation, settings.seed)


def held_out_registers(settings: Settings) -> list[str]:
    """Return the registers whose documents must have no copy in a training register.

    Validation registers come first, so that a copy is said to match a row that is in the bins.
    """
    uses = {name: register.use for name, register in sorted(settings.registers.items())}
    if "train" not in uses.values():
        return []
    return [name for use in ("validation", "evaluation") for name in uses if uses[name] == use]
