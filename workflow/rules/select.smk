rule hash_held_out:
    """The hash of each validation and evaluation document, whose copies stay out of training."""
    input:
        step.reads("corpus", "lists"),
    output:
        step.writes("held_out"),
    shell:
        step.command


rule index_benchmarks:
    """The passages that `decontaminate` looks for."""
    input:
        step.reads("corpus", "lists"),
    output:
        step.writes("index"),
    shell:
        step.command


rule scan_shard:
    """The hash of each document of a shard, and which of them hold such a passage."""
    input:
        step.reads("corpus", "lists", "spool", "parts", "index", "held_out"),
    output:
        step.writes("hashes", "overlaps", "copies"),
    shell:
        step.command


rule find_duplicates:
    """The later copies among the documents of one partition of the hashes."""
    input:
        step.reads("hashes", "documents"),
    output:
        step.writes("duplicates", "sources"),
    shell:
        step.command


rule list_removed:
    """One shard's rows that the sample and the bins leave out."""
    input:
        step.reads(
            "duplicates",
            "sources",
            "overlaps",
            "index",
            "copies",
            "held_out",
            "benchmarks",
            "documents",
        ),
    output:
        step.writes("removed"),
    shell:
        step.command


rule write_removed:
    """removed.parquet, and the passages that removed most documents."""
    input:
        step.reads("removed", "overlaps", "index", "benchmarks"),
    output:
        step.writes("list", "passages"),
    shell:
        step.command
