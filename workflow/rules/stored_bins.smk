# With `bins.from`, these two rules take the place of all those up to the bins.
from tokenmill.results import stored_bins

task = mill.tasks_of("copy_tokenizer")


rule copy_tokenizer:
    """The other result's tokenizer."""
    input:
        corpus=task.corpus,
        due=task.trigger,
    output:
        tokenizer=[
            f"{RESULT}/{path}"
            for path in stored_bins.tokenizer_files(
                stored_bins.stored_manifest(settings.bins.folder)
            )
        ],
        record=f"{WORK}/done/copy_tokenizer.json",
    log:
        f"{WORK}/logs/copy_tokenizer.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"


task = mill.tasks_of("check_bins")


rule check_bins:
    """One shard of the other result, held against its manifest. The record says where it lies."""
    input:
        corpus=task.corpus,
        due=task.trigger,
    output:
        record=f"{WORK}/done/check_bins/{{folder}}/{{register}}/{{shard}}.json",
    log:
        f"{WORK}/logs/check_bins/{{folder}}/{{register}}/{{shard}}.log",
    priority: task.priority
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    params:
        job=JOB,
    shell:
        "{params.job} {threads} {output.record:q}"
