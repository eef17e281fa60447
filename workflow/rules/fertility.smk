task = mill.task("fertility")


rule count_fertility:
    """Bytes and characters a token, for each register and split."""
    input:
        task.inputs,
    output:
        figures=mill.path("stats/fertility.json"),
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
