rule tokenize:
    """One shard's rows of ids in bins/ or chat/. With `use: evaluation`, only its statistics."""
    input:
        step.reads("corpus", "lists", "spool", "parts", "removed", "held_out", "tokenizer"),
    output:
        step.writes("train", "validation", "statistics", "rejected", "copy_list"),
    wildcard_constraints:
        folder="bins|chat",
    shell:
        step.command


rule cut_input:
    """Where the parts of a large file start. One that cannot be read in place is unpacked once."""
    input:
        step.reads("corpus", "lists"),
    output:
        step.writes("spool"),
    shell:
        step.command


rule hash_input:
    """The sha256 of a large file."""
    input:
        step.reads("corpus"),
    shell:
        step.command


rule list_rejected:
    """rejected.jsonl: the rows that `on_bad_row: skip` left out."""
    input:
        step.reads("rejected"),
    output:
        step.writes("list"),
    shell:
        step.command


rule list_copies:
    """removed.parquet, in a recipe that removes only the copies of held-out documents."""
    input:
        step.reads("copies"),
    output:
        step.writes("list"),
    shell:
        step.command
