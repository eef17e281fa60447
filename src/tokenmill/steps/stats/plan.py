"""The tasks that work out the metrics."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from tokenmill.corpus.source import Selection, Source
from tokenmill.layout import Layout
from tokenmill.settings import Settings
from tokenmill.steps.sample import sample_task
from tokenmill.steps.shard_inputs import removal_tasks
from tokenmill.tasks import Task, flatten

# These shape stats/bigram.json: how much text its models are fitted on, and over how many files
# of a register that is spread, unless fewer have the last number of bytes.
BIGRAM_BYTES = 8_000_000
BIGRAM_FILES = 16
BIGRAM_STORED_BYTES = 2_000_000_000

# Where the main tokenizer comes from. A "fixed" one is imported too, but cannot be extended.
Origin = Literal["trained", "imported", "fixed", "extended"]


class RegisterSpec(Struct, frozen=True):
    """Where one register's tasks left what they counted."""

    tasks: tuple[str, ...]
    sample_task: str | None
    evaluation: bool = False


class FertilitySpec(Struct, frozen=True):
    """The shards' tasks by register, and the settings that the advice on rows depends on."""

    shards: dict[str, list[str]]
    keep: tuple[str, ...]
    dedup: bool


class MeasureSpec(Struct, frozen=True):
    """The registers on which the tokenizers are measured."""

    registers: dict[str, RegisterSpec]
    origin: Origin  # of the main tokenizer
    sampled_translations: tuple[str, ...] = ()  # registers whose languages cannot be compared


class BigramSpec(Struct, frozen=True):
    """The text that the bigram models are fitted and scored on."""

    registers: dict[str, RegisterSpec]
    # The registers that give training text, each from the task's next so many sources.
    training: list[tuple[Selection, int]]


class Translations(Struct, frozen=True):
    """One register of translations, whose files are the task's next `sources` sources."""

    selection: Selection  # it keeps the fields of the language and the group
    sources: int
    steers: bool = False  # whether half of its groups steer `strategy: parity`

    @classmethod
    def of(cls, name: str, layout: Layout) -> "Translations":
        """Describe the register with this name."""
        settings, register = layout.settings, layout.settings.registers[name]
        labels = register.language_field or "", register.group_field or ""
        steers = any(tokenizer.translations == name for tokenizer in settings.tokenizers.values())
        return cls(Selection.of(name, settings, labels), len(layout.sources[name]), steers)


class LanguagesSpec(Struct, frozen=True):
    """The registers of translations on which the tokenizers are compared."""

    registers: tuple[Translations, ...]
    origin: Origin


def parallel_registers(settings: Settings) -> list[str]:
    """Name the registers of translations that no tokenizer of this run was trained on."""
    return [
        name
        for name, register in sorted(settings.registers.items())
        if register.language_field and name not in settings.sampled
    ]


def takedown_tasks(layout: Layout, registers: Sequence[str]) -> list[str]:
    """With `takedown`, return the tasks that list the removed rows of these translations."""
    shards = [shard for name in registers for shard in layout.shards[name]]
    return removal_tasks(layout, shards) if layout.settings.takedown else []


def plan_fertility(layout: Layout) -> Iterator[Task]:
    """Plan the task that adds up the shards' exact counts."""
    shards = {name: [shard.task for shard in some] for name, some in layout.shards.items()}
    yield Task(
        spec=FertilitySpec(shards, layout.settings.keep, layout.settings.dedup != "none"),
        needs={"totals": flatten(shards)},
    )


def plan_measuring(layout: Layout) -> Iterator[Task]:
    """Plan the task that measures every tokenizer on the shards' passages."""
    settings = layout.settings
    sampled = tuple(name for name in settings.sampled if settings.registers[name].language_field)
    yield _reading_statistics(layout, MeasureSpec(_registers(layout), _origin(layout), sampled))


def plan_bigram(layout: Layout) -> Iterator[Task]:
    """Plan the task that fits bigram models, if there are tokenizers to compare."""
    settings, registers = layout.settings, _registers(layout)
    if not settings.compare:
        return
    sources = {
        name: _bigram_sources(layout.sources[name])
        for name, register in registers.items()
        if settings.registers[name].use == "train" and not register.evaluation
    }
    training = [(layout.selection(name), len(some)) for name, some in sources.items()]
    task = _reading_statistics(layout, BigramSpec(registers, training))
    task.sources = {"corpus": flatten(sources), "lists": _lists(layout, list(sources))}
    task.needs["removals"] = removal_tasks(layout, layout.all_shards)
    yield task


def plan_languages(layout: Layout) -> Iterator[Task]:
    """Plan the task that compares languages, if there are translations."""
    settings = layout.settings
    if not (names := parallel_registers(settings)):
        return
    registers = tuple(Translations.of(name, layout) for name in names)
    corpus = [source for name in names for source in layout.sources[name]]
    yield Task(
        spec=LanguagesSpec(registers, _origin(layout)),
        sources={"corpus": corpus, "lists": _lists(layout, names)},
        needs={"removals": takedown_tasks(layout, names)},
        mem_mb=1500,
        seconds=2 * len(settings.tokenizers) + sum(map(layout.size, names)) // 20_000_000,
    )


def _reading_statistics(layout: Layout, spec: Struct) -> Task:
    """Plan a task that loads every tokenizer and every register's statistics."""
    settings, shards = layout.settings, layout.all_shards
    return Task(
        spec=spec,
        needs={"totals": [*(shard.task for shard in shards), *map(sample_task, settings.sampled)]},
        mem_mb=1500,
        seconds=2 * len(settings.tokenizers) + len(shards) // 200,
    )


def _registers(layout: Layout) -> dict[str, RegisterSpec]:
    settings = layout.settings
    return {
        name: RegisterSpec(
            tuple(shard.task for shard in shards),
            sample_task(name) if name in settings.sampled else None,
            settings.registers[name].use == "evaluation" or name in parallel_registers(settings),
        )
        for name, shards in layout.shards.items()
    }


def _bigram_sources(sources: Sequence[Source]) -> list[Source]:
    """The files whose names have the lowest hashes, until they are enough."""
    chosen: list[Source] = []
    size = 0
    for source in sorted(sources, key=lambda source: xxh3_64_intdigest(source.name.encode())):
        if size >= (BIGRAM_BYTES if len(chosen) >= BIGRAM_FILES else BIGRAM_STORED_BYTES):
            break
        chosen.append(source)
        size += source.size
    # The smallest first, since the others make up for what they lack.
    return sorted(chosen, key=lambda source: source.size)


def _origin(layout: Layout) -> Origin:
    if None not in layout.imported:
        return "trained"
    if layout.settings.tokenizer.extend:
        return "extended"
    is_bpe = layout.imported[None].definition.json["model"]["type"] == "BPE"
    return "imported" if is_bpe else "fixed"


def _lists(layout: Layout, registers: list[str]) -> list[Source]:
    return [source for name in registers for source in layout.lists.get(name, ())]
