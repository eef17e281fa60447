task = mill.tasks_of("list_seen")


rule list_seen:
    """With `after`: the documents that came before a pack."""
    input:
        corpus=task.corpus,
        tokenizer=ancient(tokenizer_files(None)),
        earlier=earlier_files,
        rows=task.each("write_pack", f"{RESULT}/packed/{{pack}}/{{split}}/{{bucket}}.parquet"),
        needs=task.needs,
        due=task.trigger,
    output:
        seen=f"{RESULT}/packed/{{pack}}/seen.parquet",
        record=f"{WORK}/done/list_seen/{{pack}}.json",
    log:
        f"{WORK}/logs/list_seen/{{pack}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("measure_for_pack")


rule measure_for_pack:
    """The hash and length of each training document in some shards."""
    input:
        train=task.each("tokenize", f"{RESULT}/{{folder}}/train/{{register}}/{{shard}}.parquet"),
        seen=task.each("list_seen", f"{RESULT}/packed/{{pack}}/seen.parquet"),
        needs=task.needs,
        due=task.trigger,
    output:
        lengths=f"{WORK}/pack/{{pack}}/lengths/{{group}}.lengths",
        record=f"{WORK}/done/measure_for_pack/{{pack}}/{{group}}.json",
    log:
        f"{WORK}/logs/measure_for_pack/{{pack}}/{{group}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("mix_pack")


rule mix_pack:
    """Where each register starts, after any earlier pack, and where it stops."""
    input:
        lengths=task.each("measure_for_pack", f"{WORK}/pack/{{pack}}/lengths/{{group}}.lengths"),
        needs=task.needs,
        due=task.trigger,
    output:
        record=f"{WORK}/done/mix_pack/{{pack}}.json",
    log:
        f"{WORK}/logs/mix_pack/{{pack}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


for pack in settings.pack:
    name = f"scatter_pack_{pack}"
    task = mill.tasks_of(name)

    rule:
        """The shuffle's first pass: the documents of some shards, partitioned into buckets."""
        name:
            name
        input:
            train=task.each("tokenize", f"{RESULT}/{{folder}}/train/{{register}}/{{shard}}.parquet"),
            validation=task.each(
                "tokenize", f"{RESULT}/{{folder}}/validation/{{register}}/{{shard}}.parquet"
            ),
            lengths=task.each("measure_for_pack", f"{WORK}/pack/{pack}/lengths/{{group}}.lengths"),
            needs=task.needs,
            due=task.trigger,
        output:
            train=[
                f"{WORK}/pack/{pack}/train/{bucket}/{{group}}.bucket"
                for bucket in mill.buckets(pack, "train")
            ],
            validation=[
                f"{WORK}/pack/{pack}/validation/{bucket}/{{group}}.bucket"
                for bucket in mill.buckets(pack, "validation")
            ],
            left_out=(
                f"{WORK}/pack/{pack}/left_out/{{group}}.jsonl"
                if drops_conversations(pack, settings)
                else []
            ),
            record=f"{WORK}/done/{name}/{{group}}.json",
        log:
            f"{WORK}/logs/{name}/{{group}}.log",
        priority: task.priority
        threads: task.threads
        resources:
            mem_mb=task.mem_mb,
            runtime=task.runtime,
        params:
            job=JOB,
        shell:
            "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("write_pack")


rule write_pack:
    """The shuffle's second pass: one bucket, sorted and cut into rows."""
    input:
        tokenizer=ancient(tokenizer_files(None)),
        bucket=task.each(
            "scatter_pack_*", f"{WORK}/pack/{{pack}}/{{split}}/{{bucket}}/{{group}}.bucket"
        ),
        needs=task.needs,
        due=task.trigger,
    output:
        rows=f"{RESULT}/packed/{{pack}}/{{split}}/{{bucket}}.parquet",
        record=f"{WORK}/done/write_pack/{{pack}}/{{split}}/{{bucket}}.json",
    log:
        f"{WORK}/logs/write_pack/{{pack}}/{{split}}/{{bucket}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


for pack in settings.pack:
    name, drops = f"describe_pack_{pack}", drops_conversations(pack, settings)
    task = mill.tasks_of(name)

    rule:
        """What a trainer needs beside the rows, and the pack's stats."""
        name:
            name
        input:
            tokenizer=ancient(tokenizer_files(None)),
            template=f"{tokenizer_path(None)}/chat_template.jinja",
            left_out=(
                task.each("scatter_pack_*", f"{WORK}/pack/{pack}/left_out/{{group}}.jsonl")
                if drops
                else []
            ),
            needs=task.needs,
            due=task.trigger,
        output:
            description=pack_files(pack),
            stats=f"{RESULT}/stats/pack/{pack}.json",
            left_out=f"{RESULT}/stats/pack/{pack}.left_out.jsonl" if drops else [],
            template=f"{RESULT}/packed/{pack}/tokenizer/chat_template.jinja",
            record=f"{WORK}/done/{name}.json",
        log:
            f"{WORK}/logs/{name}.log",
        priority: task.priority
        threads: task.threads
        resources:
            mem_mb=task.mem_mb,
            runtime=task.runtime,
        params:
            job=JOB,
        shell:
            "{params.job} {threads} {output.record:q}"
