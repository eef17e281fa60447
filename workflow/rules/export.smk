task = mill.tasks_of("export_register")


rule export_register:
    """A few shards of one register, in each format."""
    input:
        tokenizer=ancient(tokenizer_files(None)),
        train=task.each("tokenize", f"{RESULT}/{{folder}}/train/{{register}}/{{shard}}.parquet"),
        validation=task.each(
            "tokenize", f"{RESULT}/{{folder}}/validation/{{register}}/{{shard}}.parquet"
        ),
        needs=task.needs,
        due=task.trigger,
    output:
        files=[
            f"{RESULT}/export/{format}/{split}/{{register}}/{{part}}{suffix}"
            for split in SPLITS
            for format in settings.export
            for suffix in SUFFIXES.get(format, ())
        ],
        record=f"{WORK}/done/export_register/{{register}}/{{part}}.json",
    log:
        f"{WORK}/logs/export_register/{{register}}/{{part}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


for pack in (pack for pack in settings.pack if settings.pack[pack].export):
    name = f"export_pack_{pack}"
    task = mill.tasks_of(name)

    rule:
        """The documents of one of a pack's buckets, in each format."""
        name:
            name
        input:
            tokenizer=ancient(tokenizer_files(None)),
            bucket=task.each(
                "scatter_pack_*", f"{WORK}/pack/{pack}/{{split}}/{{bucket}}/{{group}}.bucket"
            ),
            needs=task.needs,
            due=task.trigger,
        output:
            files=[
                f"{RESULT}/packed/{pack}/export/{format}/{{split}}/{{bucket}}{suffix}"
                for format in settings.pack[pack].export
                for suffix in SUFFIXES[format]
            ],
            record=f"{WORK}/done/{name}/{{split}}/{{bucket}}.json",
        log:
            f"{WORK}/logs/{name}/{{split}}/{{bucket}}.log",
        priority: task.priority
        threads: task.threads
        resources:
            mem_mb=task.mem_mb,
            runtime=task.runtime,
        params:
            job=JOB,
        shell:
            "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("export_tiktoken")


rule export_tiktoken:
    """The tokenizer's ranks, pattern and special tokens."""
    input:
        tokenizer=tokenizer_files(None),
        needs=task.needs,
        due=task.trigger,
    output:
        ranks=f"{RESULT}/export/tiktoken/tokenizer.tiktoken",
        encoding=f"{RESULT}/export/tiktoken/encoding.json",
        record=f"{WORK}/done/export_tiktoken.json",
    log:
        f"{WORK}/logs/export_tiktoken.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("export_gguf")


rule export_gguf:
    """The tokenizer and its chat template, for llama.cpp."""
    input:
        tokenizer=tokenizer_files(None),
        template=f"{tokenizer_path(None)}/chat_template.jinja",
        needs=task.needs,
        due=task.trigger,
    output:
        gguf=f"{RESULT}/export/gguf/tokenizer.gguf",
        record=f"{WORK}/done/export_gguf.json",
    log:
        f"{WORK}/logs/export_gguf.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("blend_registers")


rule blend_registers:
    """Megatron's weights and prefixes for the registers."""
    input:
        needs=task.needs,
        due=task.trigger,
    output:
        blends=[f"{RESULT}/export/megatron/{split}/blend.txt" for split in SPLITS],
        record=f"{WORK}/done/blend_registers.json",
    log:
        f"{WORK}/logs/blend_registers.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("blend_pack")


rule blend_pack:
    """Megatron's weights and prefixes for a pack."""
    input:
        needs=task.needs,
        due=task.trigger,
    output:
        blends=[f"{RESULT}/packed/{{pack}}/export/megatron/{split}/blend.txt" for split in SPLITS],
        record=f"{WORK}/done/blend_pack/{{pack}}.json",
    log:
        f"{WORK}/logs/blend_pack/{{pack}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"
