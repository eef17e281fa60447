"""The tasks that train tokenizers: one count for each way to split, then one job a family."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from tokenmill.layout import Layout
from tokenmill.settings import Settings
from tokenmill.settings.kinds import counting_cost, library_cost
from tokenmill.settings.tokenizer import TokenizerSettings
from tokenmill.settings.types import MB
from tokenmill.steps.sample import sample_task
from tokenmill.steps.stats.plan import Translations, takedown_tasks
from tokenmill.tasks import Task
from tokenmill.tokenizer.components import Split


class CountSpec(Struct, frozen=True):
    """Says which samples one job counts, and how it splits their text."""

    registers: tuple[str, ...]
    split: Split
    normalizer: str

    @property
    def name(self) -> str:
        """The name of the file of counts."""
        name, digits, pattern = self.split.name, self.split.digits, self.split.pattern
        if pattern:
            return f"pattern-{xxh3_64_hexdigest(pattern.encode())}-{self.normalizer}"
        return f"{name}-{self.normalizer}" + (f"-digits{digits}" if digits else "")


class TrainSpec(Struct, frozen=True):
    """Tokenizers that one training gives, each with its id under `compare`."""

    tokenizers: tuple[tuple[str | None, TokenizerSettings], ...]
    registers: tuple[str, ...]
    # For parity: each register's language, and what it steers by.
    languages: dict[str, str] = {}
    translations: Translations | None = None

    @property
    def settings(self) -> TokenizerSettings:
        """The settings of the first tokenizer. The others differ only in size."""
        return self.tokenizers[0][1]

    @property
    def count(self) -> CountSpec:
        """The count that this training reads."""
        return CountSpec(self.registers, Split.of(self.settings), self.settings.normalizer)


def sample_size(layout: Layout) -> int:
    """Estimate the bytes of text in the whole sample."""
    return sum(min(budget, layout.size(name)) for name, budget in layout.settings.sampled.items())


def plan_counts(layout: Layout) -> Iterator[Task]:
    """Plan one count for each distinct split and normalizer."""
    engine, size = layout.settings.engine, sample_size(layout)
    counted = (s.count for s in _specs(layout) if not s.settings.trains_in_library(engine))
    threads, mem_mb, seconds = counting_cost(size // MB)
    for spec in dict.fromkeys(counted):
        yield Task(
            wildcards={"splitter": spec.name},
            spec=spec,
            needs={"sample": list(map(sample_task, spec.registers))},
            threads=threads,
            mem_mb=mem_mb,
            seconds=seconds + (size // MB if spec.split.pattern else 0),
            size=size,
            uses_numba=True,
        )


def plan_training(layout: Layout) -> Iterator[Task]:
    """Plan one training for each group of tokenizers that differ only in size."""
    for rule, spec in zip(training_rules(layout.settings), _specs(layout), strict=True):
        settings = spec.settings
        in_library = settings.trains_in_library(layout.settings.engine)
        counted = [] if in_library else [spec.count.name]
        sampled = spec.registers if in_library or settings.kind.reads_texts else ()
        cost = (library_cost if in_library else settings.kind.cost)(sample_size(layout) // MB)
        steering = settings.translations or ""
        yield Task(
            rule=rule,
            spec=spec,
            sources={
                "translations": layout.sources.get(steering, ()),
                "lists": layout.lists.get(steering, ()),
            },
            needs={
                "marks": [f"count_pretokens/{name}" for name in counted],
                "sample": list(map(sample_task, sampled)),
                "removals": takedown_tasks(layout, [steering] if steering else []),
            },
            threads=cost.threads,
            mem_mb=cost.mem_mb,
            seconds=cost.seconds,
            uses_numba=not in_library,
        )


def training_rules(settings: Settings) -> dict[str, dict[str | None, TokenizerSettings]]:
    """Group the trained tokenizers by their rule. One training gives a whole group."""
    families: dict[TokenizerSettings, str] = {}
    rules: dict[str, dict[str | None, TokenizerSettings]] = defaultdict(dict)
    for number, (compared, tokenizer) in enumerate(settings.tokenizers.items()):
        if tokenizer.origin is None:
            own = f"train_compared_{number}" if compared else "train_tokenizer"
            rules[families.setdefault(tokenizer.family, own)][compared] = tokenizer
    return rules


def _specs(layout: Layout) -> Iterator[TrainSpec]:
    settings = layout.settings
    for members in training_rules(settings).values():
        given = tuple(members.items()), tuple(settings.sampled)
        if name := next(iter(members.values())).translations:
            yield TrainSpec(*given, _languages(settings), Translations.of(name, layout))
        else:
            yield TrainSpec(*given)


def _languages(settings: Settings) -> dict[str, str]:
    found = {name: settings.registers[name].language for name in settings.sampled}
    return {name: language for name, language in found.items() if language}
