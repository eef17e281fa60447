"""The steps that count the sample and train on it. Each imports only the trainer that it uses."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pyarrow.parquet as pq

from tokenmill.errors import TokenmillError, listing
from tokenmill.settings.tokenizer import steers
from tokenmill.steps.stats.plan import Translations
from tokenmill.steps.train.plan import CountSpec, TrainSpec, plan_counts, plan_training
from tokenmill.storage.ragged import Ragged
from tokenmill.storage.tables import read_group
from tokenmill.tasks import TaskContext, step
from tokenmill.tokenizer.kernels.counts import Counts
from tokenmill.tokenizer.training import marks
from tokenmill.tokenizer.training.trainer import Language, TrainingData


@step(plan_counts, stage="tokenizer", version=2)
def count_pretokens(context: TaskContext, spec: CountSpec) -> dict[str, float]:
    """Count, and return the registers that are rich in combining marks."""
    from tokenmill.tokenizer.training.count import count_texts

    sample = Sample(context, spec.registers, spec.normalizer)
    counts = count_texts(sample.readers(), spec.split, spec.normalizer, context.threads)
    counts.save(context.output("counts"))
    return sample.mark_shares()


@step(plan_training, stage="tokenizer", version=2)
def train_tokenizer(context: TaskContext, spec: TrainSpec) -> None:
    """Train and write the tokenizers that differ only in size."""
    from tokenmill.tokenizer.training import run

    sample = Sample(context, spec.registers, spec.settings.normalizer)
    counted = context.inputs("counts")
    data = TrainingData(
        sample.batches, lambda: Counts.load(counted[0]), context.engine, context.threads
    )
    if spec.translations:
        data = data._replace(languages=_languages(context, spec, spec.translations))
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
    """Return the advice for a tokenizer that got fewer tokens than `key` asks for."""
    if size >= wanted:
        return []
    place = "tokenizer" if compared is None else f"compare.{compared}"
    return [
        f"The sample fills only {size:,} of the {wanted:,} tokens that {place}.{key} asks for. "
        f"Raise the budgets, or lower {key} or min_frequency."
    ]


class Sample:
    """Reads some registers' samples, and notes their combining marks on the way."""

    def __init__(self, context: TaskContext, registers: Sequence[str], normalizer: str) -> None:
        files = {path.stem: path for path in context.inputs("sample")}
        self._paths = {register: files[register] for register in registers if register in files}
        self._normalizer = normalizer
        self._seen: dict[str, dict[int, tuple[int, int]]] = {name: {} for name in registers}

    def readers(self) -> Iterator[Callable[[], Ragged]]:
        """Yield a function for each row group, so that a thread can decompress its own."""
        for register, path in self._paths.items():
            footer = pq.read_metadata(path)
            for group in range(footer.num_row_groups):
                yield partial(self._read, register, footer, group)

    def batches(self) -> Iterator[Ragged]:
        """Yield the texts of each row group."""
        return (read() for read in self.readers())

    def mark_shares(self) -> dict[str, float]:
        """Return the share of bytes that marks take, in each register that is rich in them."""
        sizes = {
            register: (sum(m for m, _ in groups.values()), sum(n for _, n in groups.values()))
            for register, groups in self._seen.items()
        }
        return marks.shares_of_marks(sizes)

    def _read(self, register: str, footer: pq.FileMetaData, group: int) -> Ragged:
        with pq.ParquetFile(self._paths[register], metadata=footer) as file:
            (batch,) = read_group(file, group, ["text"])
        assert isinstance(batch, Ragged)
        self._seen[register][group] = marks.marked_bytes(batch, self._normalizer), len(batch.values)
        return batch


def _languages(
    context: TaskContext, spec: TrainSpec, register: Translations
) -> dict[str, Language]:
    """Return what parity needs of each language: its sample and its translations."""
    from tokenmill.steps.stats.translations import labelled_rows, whole_groups

    sources = context.task.sources["translations"]
    steering, removed = register.selection.register, context.inputs("removed")
    rows = (row for row in labelled_rows(register, sources, removed) if steers(row.group))
    # Of two translations into one language, the first counts.
    groups = [{row.language: row.text for row in reversed(group)} for group in whole_groups(rows)]
    translated = {language for group in groups for language in group}
    wanted = set(spec.languages.values())
    names = sorted(wanted & translated)
    groups = [group for group in groups if all(name in group for name in names)]
    has = f"The half of {steering} that steers has {listing(sorted(translated))}."
    if len(names) < 2 or not groups:
        raise TokenmillError(
            f"strategy: parity needs groups of translations that each hold all of "
            f"{listing(sorted(wanted))}. {has}\nCheck each register's `language`."
        )
    if missing := sorted(wanted - translated):
        # More often than not, the register and the translations spell one language differently.
        raise TokenmillError(
            f"language: parity has no translations in {listing(missing)}. {has}\nSpell it as they "
            "do, or remove `language` from the registers that should get only pooled merges."
        )

    def language(name: str) -> Language:
        registers = [each for each, its in spec.languages.items() if its == name]
        sample = Sample(context, registers, spec.settings.normalizer)
        return Language(sample.batches, Ragged.from_bytes([group[name] for group in groups]))

    return {name: language(name) for name in names}
