"""What parity is given of each language: its sample, and the translations that it steers by."""

from tokenmill.errors import TokenmillError, listing
from tokenmill.settings.tokenizer import steers
from tokenmill.steps.stats.plan import Translations
from tokenmill.steps.stats.translations import labelled_rows, whole_groups
from tokenmill.steps.train.plan import TrainSpec
from tokenmill.steps.train.sample import Sample
from tokenmill.storage.ragged import Ragged
from tokenmill.tasks import TaskContext
from tokenmill.tokenizer.training.trainer import Language


def languages(context: TaskContext, spec: TrainSpec, register: Translations) -> dict[str, Language]:
    """The languages that have both a sample and translations."""
    sources = context.task.sources["translations"]
    rows = (row for each in sources for row in labelled_rows(each, register) if steers(row.group))
    # Of two translations into one language, the first counts.
    groups = [{row.language: row.text for row in reversed(group)} for group in whole_groups(rows)]
    translated = {language for group in groups for language in group}
    wanted = set(spec.languages.values())
    names = sorted(wanted & translated)
    groups = [group for group in groups if all(name in group for name in names)]
    has = (
        f"The half of {register.register} that steers has {listing(sorted(translated)) or 'none'}."
    )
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
