task = mill.tasks_of("count_pretokens")


rule count_pretokens:
    """The sample's distinct pre-tokens, once for all tokenizers that split text alike."""
    input:
        sample=task.each("draw_sample", f"{RESULT}/sample/{{register}}.parquet"),
        needs=task.needs,
        due=task.trigger,
    output:
        counts=f"{WORK}/counts/{{splitter}}.npy",
        record=f"{WORK}/done/count_pretokens/{{splitter}}.json",
    log:
        f"{WORK}/logs/count_pretokens/{{splitter}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


for name, members in training_rules(settings).items():
    task = mill.tasks_of(name)

    rule:
        """`train_tokenizer` or `train_compared_<n>`: tokenizers that differ only in size."""
        name:
            name
        input:
            corpus=task.corpus,
            counts=task.each("count_pretokens", f"{WORK}/counts/{{splitter}}.npy"),
            removed=task.each(
                "list_removed", f"{WORK}/select/removed/{{register}}/{{shard}}.parquet"
            ),
            sample=task.each("draw_sample", f"{RESULT}/sample/{{register}}.parquet"),
            needs=task.needs,
            due=task.trigger,
        output:
            tokenizer=tokenizer_files(*members),
            merges=[
                f"{tokenizer_path(each)}/{file}"
                for each in members
                for file in ("vocab.json", "merges.txt")
                if members[each].kind.saves_merges
            ],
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


for name, compared in import_rules(settings).items():
    task = mill.tasks_of(name)

    rule:
        """`import_tokenizer` or `import_compared_<n>`: what `from` names, extended if asked."""
        name:
            name
        input:
            corpus=task.corpus,
            sample=task.each("draw_sample", f"{RESULT}/sample/{{register}}.parquet"),
            needs=task.needs,
            due=task.trigger,
        output:
            tokenizer=tokenizer_files(compared),
            extension=(
                f"{tokenizer_path(compared)}/extension.json"
                if settings.tokenizers[compared].grows
                else []
            ),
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


task = mill.tasks_of("write_chat_template")


rule write_chat_template:
    """Each tokenizer's chat template."""
    input:
        tokenizers=tokenizer_files(*settings.tokenizers),
        needs=task.needs,
        due=task.trigger,
    output:
        templates=[f"{tokenizer_path(each)}/chat_template.jinja" for each in settings.tokenizers],
        record=f"{WORK}/done/write_chat_template.json",
    log:
        f"{WORK}/logs/write_chat_template.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"
