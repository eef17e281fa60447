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


task = mill.tasks_of("scan_shard")


rule scan_shard:
    """The hash of each document of a shard, and which of them match a benchmark or a held-out one."""
    input:
        corpus=task.corpus,
        spool=task.each("cut_input", f"{WORK}/spools/{{register}}/{{file}}.spool"),
        index=task.each("index_benchmarks", f"{WORK}/select/benchmarks.npz"),
        held_out=task.each("hash_held_out", f"{WORK}/select/held_out.arrow"),
        needs=task.needs,
        due=task.trigger,
    output:
        hashes=(
            f"{WORK}/select/hashes/{{register}}/{{shard}}.bin" if settings.dedup != "none" else []
        ),
        overlaps=(
            f"{WORK}/select/overlaps/{{register}}/{{shard}}.bin" if settings.decontaminate else []
        ),
        copies=(
            f"{WORK}/select/copies/{{register}}/{{shard}}.bin"
            if held_out_registers(settings)
            else []
        ),
        record=f"{WORK}/done/scan_shard/{{register}}/{{shard}}.json",
    log:
        f"{WORK}/logs/scan_shard/{{register}}/{{shard}}.log",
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
    """The later copies among the documents of one partition of the hashes."""
    input:
        hashes=task.each("scan_shard", f"{WORK}/select/hashes/{{register}}/{{shard}}.bin"),
        needs=task.needs,
        due=task.trigger,
    output:
        duplicates=f"{WORK}/select/duplicates/{{partition}}.bin",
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


task = mill.tasks_of("list_removed")


rule list_removed:
    """One shard's rows that the sample and the bins leave out."""
    input:
        duplicates=task.each("find_duplicates", f"{WORK}/select/duplicates/{{partition}}.bin"),
        sources=task.each("find_duplicates", f"{WORK}/select/sources/{{partition}}.json"),
        overlaps=(
            f"{WORK}/select/overlaps/{{register}}/{{shard}}.bin" if settings.decontaminate else []
        ),
        copies=(
            f"{WORK}/select/copies/{{register}}/{{shard}}.bin"
            if held_out_registers(settings)
            else []
        ),
        index=task.each("index_benchmarks", f"{WORK}/select/benchmarks.npz"),
        held_out=task.each("hash_held_out", f"{WORK}/select/held_out.arrow"),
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
            overlaps=task.each("scan_shard", f"{WORK}/select/overlaps/{{register}}/{{shard}}.bin"),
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
