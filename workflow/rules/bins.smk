SKIPS = mill.settings.on_bad_row == "skip"
task = mill.task("{folder}/{register}/{shard}")


rule tokenize:
    """One shard's rows of ids, for both splits."""
    input:
        task.inputs,
    output:
        train=mill.path("{folder}/train/{register}/{shard}.parquet"),
        validation=mill.path("{folder}/validation/{register}/{shard}.parquet"),
        notes=mill.path(".work/notes/{folder}/{register}/{shard}.npz"),
        rejected=mill.path(".work/rejected/{folder}/{register}/{shard}.jsonl") if SKIPS else [],
        receipt=task.receipt,
    log:
        task.log,
    wildcard_constraints:
        folder="bins|chat",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    shell:
        mill.command


task = mill.task("cut/{register}/{file}")


rule cut_input:
    """Where the parts of a large file start. One that cannot be read in place is unpacked once."""
    input:
        task.inputs,
    output:
        spool=mill.path(".work/spools/{register}/{file}.spool"),
        receipt=task.receipt,
    log:
        task.log,
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    shell:
        mill.command


task = mill.task("hash/{register}/{file}")


rule hash_input:
    """The sha256 of a large file."""
    input:
        task.inputs,
    output:
        receipt=task.receipt,
    log:
        task.log,
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    shell:
        mill.command


task = mill.task("rejected")


rule list_rejected:
    """The rows that `on_bad_row: skip` left out."""
    input:
        task.inputs,
    output:
        listing=mill.path("rejected.jsonl"),
        receipt=task.receipt,
    log:
        task.log,
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    shell:
        mill.command
