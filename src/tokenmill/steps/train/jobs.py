"""The steps that count the sample and train on it. Each imports only the trainer that it uses."""

from tokenmill.steps.train.plan import (
    CountSpec,
    TrainSpec,
    plan_compiling,
    plan_counts,
    plan_training,
)
from tokenmill.steps.train.sample import Sample
from tokenmill.tasks import TaskContext, step


@step(plan_compiling, stage="tokenizer", version=1)
def compile_kernels(context: TaskContext, spec: int) -> None:
    """Fill Numba's cache while the sample is drawn, by training on next to nothing."""
    from tokenmill.settings.tokenizer import TokenizerSettings
    from tokenmill.storage.ragged import Ragged
    from tokenmill.tokenizer.training.run import train_texts

    # Enough to need symbols as wide as this vocabulary's, and a merge that threads share.
    texts = [Ragged.from_texts([" ".join(map(str, range(20_000))), "a" * 100_000])]
    train_texts(lambda: texts, TokenizerSettings(vocab_size=spec), "fast", 2)


@step(plan_counts, stage="tokenizer", version=1)
def count_pretokens(context: TaskContext, spec: CountSpec) -> dict[str, float]:
    """Count, and return each register's share of combining marks."""
    from tokenmill.tokenizer.training.count import count_texts

    sample = Sample(context, spec.registers, spec.normalizer)
    counts = count_texts(sample.readers(), spec.split, spec.normalizer, context.threads)
    counts.save(context.output("counts"))
    return sample.mark_shares()


@step(plan_training, stage="tokenizer", version=2)
def train_tokenizer(context: TaskContext, spec: TrainSpec) -> None:
    """Train and write the tokenizers that differ only in size."""
    from tokenmill.tokenizer.kernels.counts import Counts
    from tokenmill.tokenizer.training import marks, run
    from tokenmill.tokenizer.training.trainer import TrainingData

    sample = Sample(context, spec.registers, spec.settings.normalizer)
    counted = context.inputs("counts")
    data = TrainingData(
        sample.batches, lambda: Counts.load(counted[0]), context.engine, context.threads
    )
    if spec.translations:
        from tokenmill.steps.train.languages import languages

        data = data._replace(languages=languages(context, spec, spec.translations))
    trained = run.train(data, [settings for _, settings in spec.tokenizers])
    folders = dict.fromkeys(path.parent for path in context.outputs("tokenizer"))
    for folder, (compared, settings), (definition, warnings) in zip(
        folders, spec.tokenizers, trained, strict=True
    ):
        definition.write(folder, merges=settings.kind.saves_merges)
        context.warnings += warnings
        context.warnings += shortfall(definition.vocab_size, settings.vocab_size, compared)
    # A tokenizer under `compare` may well be there to show what the wrong split costs.
    if spec.tokenizers[0][0] is None:
        (shares,) = context.results("marks", dict[str, float]) or [sample.mark_shares()]
        context.warnings += marks.trained_warnings(shares, spec.settings)


def shortfall(size: int, wanted: int, compared: str | None, key: str = "vocab_size") -> list[str]:
    """The advice for a tokenizer that got fewer tokens than `key` asks for."""
    if size >= wanted:
        return []
    place = "tokenizer" if compared is None else f"compare.{compared}"
    return [
        f"The sample fills only {size:,} of the {wanted:,} tokens that {place}.{key} asks for. "
        f"Raise the budgets, or lower {key} or min_frequency."
    ]
