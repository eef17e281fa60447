task = mill.tasks_of("count_fertility")


rule count_fertility:
    """Bytes and characters a token, for each register and split."""
    input:
        statistics=task.each("tokenize", f"{WORK}/statistics/{{folder}}/{{register}}/{{shard}}.npz"),
        needs=task.needs,
        due=task.trigger,
    output:
        fertility=f"{RESULT}/stats/fertility.json",
        record=f"{WORK}/done/count_fertility.json",
    log:
        f"{WORK}/logs/count_fertility.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("judge_tokenizers")


rule judge_tokenizers:
    """Each tokenizer on held-out text, the ids that the bins leave untrained, and the corpus."""
    input:
        tokenizers=ancient(tokenizer_files(*settings.tokenizers)),
        sample=task.each("draw_sample", f"{RESULT}/sample/{{register}}.parquet"),
        statistics=task.each_shard(
            f"{WORK}/statistics/{{folder}}/{{register}}/{{shard}}.npz",
            evaluation=f"{WORK}/statistics/evaluation/{{folder}}/{{register}}/{{shard}}.npz",
        ),
        needs=task.needs,
        due=task.trigger,
    output:
        metrics=[f"{RESULT}/stats/{file}.json" for file in ("compression", "vocabulary", "corpus")],
        examples=f"{WORK}/examples.json",
        record=f"{WORK}/done/judge_tokenizers.json",
    log:
        f"{WORK}/logs/judge_tokenizers.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("fit_bigrams")


rule fit_bigrams:
    """With `compare`: the bits a byte of held-out text under each tokenizer's bigram model."""
    input:
        corpus=task.corpus,
        tokenizers=ancient(tokenizer_files(*settings.tokenizers)),
        sample=task.each("draw_sample", f"{RESULT}/sample/{{register}}.parquet"),
        statistics=task.each_shard(
            f"{WORK}/statistics/{{folder}}/{{register}}/{{shard}}.npz",
            evaluation=f"{WORK}/statistics/evaluation/{{folder}}/{{register}}/{{shard}}.npz",
        ),
        removed=ancient(
            task.each("list_removed", f"{WORK}/select/removed/{{register}}/{{shard}}.parquet")
        ),
        held_out=ancient(task.each("hash_held_out", f"{WORK}/select/held_out.arrow")),
        needs=task.needs,
        due=task.trigger,
    output:
        metrics=f"{RESULT}/stats/bigram.json",
        record=f"{WORK}/done/fit_bigrams.json",
    log:
        f"{WORK}/logs/fit_bigrams.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("compare_languages")


rule compare_languages:
    """What the same content costs in each language."""
    input:
        corpus=task.corpus,
        tokenizers=tokenizer_files(*settings.tokenizers),
        removed=task.each("list_removed", f"{WORK}/select/removed/{{register}}/{{shard}}.parquet"),
        needs=task.needs,
        due=task.trigger,
    output:
        metrics=f"{RESULT}/stats/language_costs.json",
        record=f"{WORK}/done/compare_languages.json",
    log:
        f"{WORK}/logs/compare_languages.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"
