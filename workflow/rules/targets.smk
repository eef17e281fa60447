rule select:
    """The list of removed rows, and the counts of all rows by fate and by failed test."""
    input:
        mill.stage("select"),
        mill.stage("counts"),


rule sample:
    """The text on which tokenizers are trained."""
    input:
        mill.stage("sample"),


rule tokenizer:
    """The tokenizer, and those under `compare`."""
    input:
        mill.stage("tokenizer"),


rule bins:
    """Every register as Parquet shards of ids."""
    input:
        mill.stage("bins"),


rule stats:
    """Fertility and the other figures."""
    input:
        mill.stage("stats"),


rule pack:
    """The packs: mixed, shuffled rows of one length."""
    input:
        mill.stage("pack"),


rule export:
    """Bins and packs in trainers' own formats."""
    input:
        mill.stage("export"),


rule report:
    """Everything but the lock."""
    input:
        mill.stage("report"),
