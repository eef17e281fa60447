from tokenmill.layout import tokenizer_task

task = mill.task("count/{splitter}")


rule count_pretokens:
    """The sample's distinct pre-tokens, once for all tokenizers that split text alike."""
    input:
        task.inputs,
    output:
        counts=mill.path(".work/counts/{splitter}.npy"),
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


# One rule for each tokenizer that is trained, because its files depend on its kind.
for number, (compared, keys) in enumerate(mill.settings.tokenizers.items()):
    if keys.origin is None:
        task = mill.task(tokenizer_task(compared))

        rule:
            name:
                f"train_compared_{number}" if compared else "train_tokenizer"
            input:
                task.inputs,
            output:
                files=task.files,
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
