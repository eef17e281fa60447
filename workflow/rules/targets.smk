rule sample:
    """The text on which tokenizers are trained."""
    input:
        mill.target("sample"),


rule tokenizer:
    """The tokenizer, and those under `compare`."""
    input:
        mill.target("tokenizer"),


rule bins:
    """Every register as Parquet shards of ids."""
    input:
        mill.target("bins"),


rule stats:
    """Fertility and the other figures."""
    input:
        mill.target("stats"),


rule pack:
    """The packs: mixed, shuffled rows of one length."""
    input:
        mill.target("pack"),


rule export:
    """Bins and packs in trainers' own formats."""
    input:
        mill.target("export"),


rule report:
    """Everything but the lock."""
    input:
        mill.target("report"),
