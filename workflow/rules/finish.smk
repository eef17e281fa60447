task = mill.tasks_of("write_manifest")


rule write_manifest:
    """The recipe, every row's fate and the hash of every artefact, from all the records so far."""
    input:
        needs=task.needs,
        due=task.trigger,
    output:
        manifest=f"{RESULT}/manifest.json",
        record=f"{WORK}/done/write_manifest.json",
    log:
        f"{WORK}/logs/write_manifest.log",
    priority: task.priority
    localrule: True
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("write_report")


rule write_report:
    """One page with the verdict, the figures and the lab."""
    input:
        manifest=f"{RESULT}/manifest.json",
        tokenizers=ancient(tokenizer_files(*settings.tokenizers)),
        figures=[
            f"{RESULT}/stats/{file}.json"
            for file in ("fertility", "compression", "vocabulary", "corpus")
        ],
        bigram=task.each("fit_bigrams", f"{RESULT}/stats/bigram.json"),
        languages=task.each("compare_languages", f"{RESULT}/stats/language_costs.json"),
        passages=ancient(f"{RESULT}/stats/contamination.json") if settings.decontaminate else [],
        examples=f"{WORK}/examples.json",
        needs=task.needs,
        due=task.trigger,
    output:
        page=f"{RESULT}/report.html",
        record=f"{WORK}/done/write_report.json",
    log:
        f"{WORK}/logs/write_report.log",
    priority: task.priority
    localrule: True
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


# Snakemake deletes a rule's outputs before it runs. So the files that users may edit, and the
# lock, are written by their jobs and are no outputs.
task = mill.tasks_of("write_card")


rule write_card:
    """README.md and settings.yaml in the result: a data set card, and the recipe."""
    input:
        manifest=f"{RESULT}/manifest.json",
        fertility=[] if settings.bins.origin else f"{RESULT}/stats/fertility.json",
        packs=[f"{RESULT}/stats/pack/{pack}.json" for pack in settings.pack],
        needs=task.needs,
        due=task.trigger,
    output:
        record=f"{WORK}/done/write_card.json",
    log:
        f"{WORK}/logs/write_card.log",
    priority: task.priority
    localrule: True
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("settle_lock")


rule settle_lock:
    """Check manifests/<name>.json, or write it."""
    input:
        manifest=f"{RESULT}/manifest.json",
        needs=task.needs,
        due=task.trigger,
    output:
        record=f"{WORK}/done/settle_lock.json",
    log:
        f"{WORK}/logs/settle_lock.log",
    priority: task.priority
    localrule: True
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"
