"""Copying a tokenizer that `from` names into the result, with the tokens that it gains."""

from collections.abc import Iterator

from msgspec import Struct

from tokenmill.layout import Layout
from tokenmill.settings import Settings, TokenizerSettings
from tokenmill.settings.kinds import Cost, extension_cost
from tokenmill.settings.types import MB
from tokenmill.steps.sample import sample_task
from tokenmill.steps.train.jobs import Sample, shortfall
from tokenmill.steps.train.plan import sample_size
from tokenmill.storage.files import write_json
from tokenmill.tasks import Task, TaskContext, step
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.loading import origin


class ImportSpec(Struct, frozen=True):
    """One tokenizer that `from` names."""

    compared: str | None
    settings: TokenizerSettings
    registers: tuple[str, ...]  # those that `extend` learns from


def import_rules(settings: Settings) -> dict[str, str | None]:
    """Return each imported tokenizer's id, which is None for the main one, by its rule's name."""
    return {
        f"import_compared_{number}" if name else "import_tokenizer": name
        for number, (name, tokenizer) in enumerate(settings.tokenizers.items())
        if tokenizer.origin is not None
    }


def plan(layout: Layout) -> Iterator[Task]:
    """Plan a task for each tokenizer that has `from`."""
    for rule, name in import_rules(layout.settings).items():
        settings = layout.settings.tokenizers[name]
        registers = tuple(layout.settings.sampled if settings.extend else ())
        cost = Cost(1, 1000, 1)
        if settings.extend:
            from tokenmill.tokenizer.training.extension import check

            check(layout.imported[name].definition, settings)
            cost = extension_cost(sample_size(layout) // MB)
        yield Task(
            rule=rule,
            spec=ImportSpec(name, settings, registers),
            sources={"original": layout.imported[name].sources},
            needs={"sample": list(map(sample_task, registers))},
            threads=cost.threads,
            mem_mb=cost.mem_mb,
            seconds=cost.seconds,
        )


@step(plan, stage="tokenizer", version=2)
def import_tokenizer(context: TaskContext, spec: ImportSpec) -> None:
    """Write the imported tokenizer, with the tokens that it learns or is given."""
    settings, folder = spec.settings, context.outputs("tokenizer")[0].parent
    base = origin.load_published(settings, origin.locate(settings).files)
    grown = origin.completed(_extended(context, spec, base) if settings.extend else base, settings)
    grown.write(folder, merges=False)
    for path in context.outputs("extension"):
        write_json(path, origin.old_pieces(base, grown))


def _extended(context: TaskContext, spec: ImportSpec, base: Definition) -> Definition:
    from tokenmill.tokenizer.training import extension, marks

    sample = Sample(context, spec.registers, "nfc" if base.json["normalizer"] else "none")
    grown = extension.extend(base, spec.settings, sample.batches(), context.threads)
    learned = grown.vocab_size - base.vocab_size
    context.warnings += shortfall(learned, spec.settings.extend or 0, spec.compared, "extend")
    if spec.compared is None:
        context.warnings += marks.extended_warnings(sample.mark_shares(), grown.json)
    context.warnings += extension.loading_warnings(base, spec.settings)
    return grown
