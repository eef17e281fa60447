# Beside its own files, the rule of a step has these.
#
#   corpus=task.corpus    the files that the settings name, from outside the result
#   task.each(rule, path) that path for each job of `rule` which this job reads from
#   needs=task.needs      the records of those jobs, with their results
#   due=task.trigger      a file that is new exactly when the job's settings or content changed
#   record=...            what the job read and wrote, by hash
#
# The job finds its paths under the same names, in the plan that the run saves from these rules.
from tokenmill.layout import tokenizer_folder
from tokenmill.runner.workflow import JOB
from tokenmill.steps.export import SUFFIXES
from tokenmill.steps.import_tokenizer import import_rules
from tokenmill.steps.pack.plan import drops_conversations
from tokenmill.steps.select.held_out import lists_copies
from tokenmill.steps.train.plan import training_rules

settings = mill.settings
RESULT = f"results/{settings.name}"
WORK = f"results/.work/{settings.name}"
SPLITS = ["train", "validation"] if settings.has_validation else ["train"]


def tokenizer_path(compared):
    """The folder of a tokenizer under `compare`, or with None of the main one."""
    return f"{RESULT}/{tokenizer_folder(compared)}"


def tokenizer_files(*tokenizers):
    """The two files that each of these tokenizers is loaded from."""
    names = ("tokenizer.json", "tokenizer_config.json")
    return [f"{tokenizer_path(each)}/{name}" for each in tokenizers for name in names]


def pack_files(pack):
    """The files that describe a pack of this recipe."""
    names = ("pack", "sources", "checksums", "history")
    names += ("tokenizer/tokenizer", "tokenizer/tokenizer_config")
    return [f"{RESULT}/packed/{pack}/{name}.json" for name in names]


def earlier_files(wildcards):
    """The files of the pack that this one comes `after`, unless that is a stored one."""
    earlier = settings.pack[wildcards.pack].follows.pack
    if earlier not in settings.pack:
        return []
    seen = [f"{RESULT}/packed/{earlier}/seen.parquet"] if settings.pack[earlier].after else []
    return pack_files(earlier) + seen
