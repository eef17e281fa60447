task = mill.tasks_of("count_rows")


rule count_rows:
    """One shard's rows by fate and by the test that they failed. Only the target `select` runs it."""
    input:
        corpus=task.corpus,
        spool=task.each("cut_input", f"{WORK}/spools/{{register}}/{{file}}.spool"),
        removed=task.each("list_removed", f"{WORK}/select/removed/{{register}}/{{shard}}.parquet"),
        held_out=task.each("hash_held_out", f"{WORK}/select/held_out.arrow"),
        needs=task.needs,
        due=task.trigger,
    output:
        record=f"{WORK}/done/count_rows/{{register}}/{{shard}}.json",
    log:
        f"{WORK}/logs/count_rows/{{register}}/{{shard}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"
