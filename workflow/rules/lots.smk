# Several samples or shards in one job. Snakemake prefers these rules to those with wildcards.
for name, task in mill.lots():

    rule:
        name:
            name
        input:
            task.inputs,
        output:
            files=task.files,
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
