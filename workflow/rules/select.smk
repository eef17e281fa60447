task = mill.tasks_of("hash_held_out")


rule hash_held_out:
    """The hash of each validation and evaluation document, whose copies stay out of training."""
    input:
        corpus=task.corpus,
        needs=task.needs,
        due=task.trigger,
    output:
        held_out=f"{WORK}/select/held_out.arrow",
        record=f"{WORK}/done/hash_held_out.json",
    log:
        f"{WORK}/logs/hash_held_out.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("index_benchmarks")


rule index_benchmarks:
    """The passages that `decontaminate` looks for."""
    input:
        corpus=task.corpus,
        needs=task.needs,
        due=task.trigger,
    output:
        index=f"{WORK}/select/benchmarks.npz",
        record=f"{WORK}/done/index_benchmarks.json",
    log:
        f"{WORK}/logs/index_benchmarks.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


SCAN = f"{WORK}/select/scans/{{rows}}/{{register}}/{{shard}}"
task = mill.tasks_of("scan_shard")


rule scan_shard:
    """The hashes of a shard's documents: with `rows`, of all or of those that `takedown` names."""
    input:
        corpus=task.corpus,
        spool=task.each("cut_input", f"{WORK}/spools/{{register}}/{{file}}.spool"),
        index=task.each("index_benchmarks", f"{WORK}/select/benchmarks.npz"),
        needs=task.needs,
        due=task.trigger,
    output:
        hashes=f"{SCAN}.hashes",
        signatures=f"{SCAN}.signatures" if settings.dedup == "near" else [],
        overlaps=f"{SCAN}.overlaps" if settings.decontaminate else [],
        record=f"{WORK}/done/scan_shard/{{rows}}/{{register}}/{{shard}}.json",
    log:
        f"{WORK}/logs/scan_shard/{{rows}}/{{register}}/{{shard}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("find_duplicates")


rule find_duplicates:
    """In one partition of the hashes, a link from each document to the first with its hash."""
    input:
        hashes=task.each("scan_shard", f"{SCAN}.hashes"),
        needs=task.needs,
        due=task.trigger,
    output:
        links=f"{WORK}/select/links/{{partition}}.bin",
        sources=f"{WORK}/select/sources/{{partition}}.json",
        record=f"{WORK}/done/find_duplicates/{{partition}}.json",
    log:
        f"{WORK}/logs/find_duplicates/{{partition}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("confirm_duplicates")


rule confirm_duplicates:
    """For `dedup: near`: the links to a document that stays and is alike enough."""
    input:
        links=task.each("find_duplicates", f"{WORK}/select/links/{{partition}}.bin"),
        signatures=task.each("scan_shard", f"{SCAN}.signatures"),
        needs=task.needs,
        due=task.trigger,
    output:
        confirmed=f"{WORK}/select/confirmed.bin",
        record=f"{WORK}/done/confirm_duplicates.json",
    log:
        f"{WORK}/logs/confirm_duplicates.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("list_removed")


rule list_removed:
    """One shard's rows that the sample and the bins leave out."""
    input:
        links=task.each("find_duplicates", f"{WORK}/select/links/{{partition}}.bin"),
        sources=task.each("find_duplicates", f"{WORK}/select/sources/{{partition}}.json"),
        confirmed=task.each("confirm_duplicates", f"{WORK}/select/confirmed.bin"),
        overlaps=task.each("scan_shard", f"{SCAN}.overlaps") if settings.decontaminate else [],
        index=task.each("index_benchmarks", f"{WORK}/select/benchmarks.npz"),
        needs=task.needs,
        due=task.trigger,
    output:
        removed=f"{WORK}/select/removed/{{register}}/{{shard}}.parquet",
        record=f"{WORK}/done/list_removed/{{register}}/{{shard}}.json",
    log:
        f"{WORK}/logs/list_removed/{{register}}/{{shard}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


if settings.selects:
    task = mill.tasks_of("write_removed")

    rule write_removed:
        """Every removed row, and the places of the passages that removed most documents."""
        input:
            removed=task.each(
                "list_removed", f"{WORK}/select/removed/{{register}}/{{shard}}.parquet"
            ),
            overlaps=task.each("scan_shard", f"{SCAN}.overlaps") if settings.decontaminate else [],
            index=task.each("index_benchmarks", f"{WORK}/select/benchmarks.npz"),
            needs=task.needs,
            due=task.trigger,
        output:
            list=f"{RESULT}/removed.parquet",
            passages=f"{RESULT}/stats/contamination.json" if settings.decontaminate else [],
            record=f"{WORK}/done/write_removed.json",
        log:
            f"{WORK}/logs/write_removed.log",
        priority: task.priority
        threads: task.threads
        resources:
            mem_mb=task.mem_mb,
            runtime=task.runtime,
        params:
            job=JOB,
        shell:
            "{params.job} {threads} {output.record:q}"
