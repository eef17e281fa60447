task = mill.tasks_of("cut_input")


rule cut_input:
    """Where the parts of a large file start. One that cannot be read in place is spooled once."""
    input:
        corpus=task.corpus,
        needs=task.needs,
        due=task.trigger,
    output:
        spool=f"{WORK}/spools/{{register}}/{{file}}.spool",
        record=f"{WORK}/done/cut_input/{{register}}/{{file}}.json",
    log:
        f"{WORK}/logs/cut_input/{{register}}/{{file}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("hash_input")


rule hash_input:
    """The sha256 of a large file, which goes into the record."""
    input:
        corpus=task.corpus,
        needs=task.needs,
        due=task.trigger,
    output:
        record=f"{WORK}/done/hash_input/{{register}}/{{file}}.json",
    log:
        f"{WORK}/logs/hash_input/{{register}}/{{file}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


# A shard's inputs are `ancient`, so that only its trigger has it encoded again.
task = mill.tasks_of("tokenize")


rule tokenize:
    """One shard's rows of ids, in bins/ or chat/."""
    input:
        corpus=task.corpus,
        tokenizer=ancient(tokenizer_files(None)),
        spool=ancient(task.each("cut_input", f"{WORK}/spools/{{register}}/{{file}}.spool")),
        removed=ancient(
            task.each("list_removed", f"{WORK}/select/removed/{{register}}/{{shard}}.parquet")
        ),
        held_out=ancient(task.each("hash_held_out", f"{WORK}/select/held_out.arrow")),
        needs=task.needs,
        due=task.trigger,
    output:
        train=f"{RESULT}/{{folder}}/train/{{register}}/{{shard}}.parquet",
        validation=f"{RESULT}/{{folder}}/validation/{{register}}/{{shard}}.parquet",
        statistics=f"{WORK}/statistics/{{folder}}/{{register}}/{{shard}}.npz",
        rejected=(
            f"{WORK}/rejected/{{folder}}/{{register}}/{{shard}}.jsonl"
            if settings.on_bad_row == "skip"
            else []
        ),
        copy_list=(
            f"{WORK}/copies/{{folder}}/{{register}}/{{shard}}.parquet"
            if lists_copies(settings)
            else []
        ),
        record=f"{WORK}/done/tokenize/{{folder}}/{{register}}/{{shard}}.json",
    log:
        f"{WORK}/logs/tokenize/{{folder}}/{{register}}/{{shard}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("tokenize_evaluation")


rule tokenize_evaluation:
    """The statistics of one shard with `use: evaluation`, which gets no bins."""
    input:
        corpus=task.corpus,
        tokenizer=ancient(tokenizer_files(None)),
        spool=ancient(task.each("cut_input", f"{WORK}/spools/{{register}}/{{file}}.spool")),
        removed=ancient(
            task.each("list_removed", f"{WORK}/select/removed/{{register}}/{{shard}}.parquet")
        ),
        needs=task.needs,
        due=task.trigger,
    output:
        statistics=f"{WORK}/statistics/evaluation/{{folder}}/{{register}}/{{shard}}.npz",
        rejected=(
            f"{WORK}/rejected/evaluation/{{folder}}/{{register}}/{{shard}}.jsonl"
            if settings.on_bad_row == "skip"
            else []
        ),
        record=f"{WORK}/done/tokenize_evaluation/{{folder}}/{{register}}/{{shard}}.json",
    log:
        f"{WORK}/logs/tokenize_evaluation/{{folder}}/{{register}}/{{shard}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("list_rejected")


rule list_rejected:
    """The rows that `on_bad_row: skip` left out."""
    input:
        rejected=task.each_shard(
            f"{WORK}/rejected/{{folder}}/{{register}}/{{shard}}.jsonl",
            evaluation=f"{WORK}/rejected/evaluation/{{folder}}/{{register}}/{{shard}}.jsonl",
        ),
        needs=task.needs,
        due=task.trigger,
    output:
        list=f"{RESULT}/rejected.jsonl",
        record=f"{WORK}/done/list_rejected.json",
    log:
        f"{WORK}/logs/list_rejected.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


if lists_copies(settings):
    task = mill.tasks_of("list_copies")

    rule list_copies:
        """Every removed row, where only the copies of held-out documents are removed."""
        input:
            copies=task.each("tokenize", f"{WORK}/copies/{{folder}}/{{register}}/{{shard}}.parquet"),
            needs=task.needs,
            due=task.trigger,
        output:
            list=f"{RESULT}/removed.parquet",
            record=f"{WORK}/done/list_copies.json",
        log:
            f"{WORK}/logs/list_copies.log",
        priority: task.priority
        threads: task.threads
        resources:
            mem_mb=task.mem_mb,
            runtime=task.runtime,
        params:
            job=JOB,
        shell:
            "{params.job} {threads} {output.record:q}"
