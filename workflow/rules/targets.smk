rule select:
    """The rows that `dedup` and `decontaminate` leave out, and the held-out documents' hashes."""
    input:
        mill.stage("select"),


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
