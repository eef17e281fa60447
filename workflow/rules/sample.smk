task = mill.tasks_of("draw_sample")


rule draw_sample:
    """One register's share of the tokenizer's sample."""
    input:
        corpus=task.corpus,
        removed=task.each("list_removed", f"{WORK}/select/removed/{{register}}/{{shard}}.parquet"),
        held_out=task.each("hash_held_out", f"{WORK}/select/held_out.arrow"),
        needs=task.needs,
        due=task.trigger,
    output:
        sample=f"{RESULT}/sample/{{register}}.parquet",
        record=f"{WORK}/done/draw_sample/{{register}}.json",
    log:
        f"{WORK}/logs/draw_sample/{{register}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"
