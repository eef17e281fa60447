task = mill.task("figures")


rule judge_tokenizers:
    """Each tokenizer on held-out text, the ids that the bins leave untrained, and the corpus."""
    input:
        task.inputs,
    output:
        quality=mill.path("stats/quality.json"),
        vocabulary=mill.path("stats/vocabulary.json"),
        corpus=mill.path("stats/corpus.json"),
        examples=mill.path(".work/examples.json"),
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


task = mill.task("languages")


rule compare_languages:
    """What the same content costs in each language."""
    input:
        task.inputs,
    output:
        languages=mill.path("stats/languages.json"),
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
