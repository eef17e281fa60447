task = mill.task("sample/{register}")


rule draw_sample:
    """One register's share of the tokenizer's sample."""
    input:
        task.inputs,
    output:
        table=mill.path("sample/{register}.parquet"),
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
