task = mill.task("manifest")


rule write_manifest:
    """The recipe and the hash of every artefact."""
    input:
        task.inputs,
    output:
        manifest=mill.path("manifest.json"),
        receipt=task.receipt,
    log:
        task.log,
    priority: task.priority
    localrule: True
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    shell:
        mill.command


task = mill.task("report")


rule write_report:
    """One page with the verdict, the figures and the lab."""
    input:
        task.inputs,
    output:
        page=mill.path("report.html"),
        receipt=task.receipt,
    log:
        task.log,
    priority: task.priority
    localrule: True
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    shell:
        mill.command


task = mill.task("lock")


rule settle_lock:
    """Check or write manifests/<name>.json. As an output it would be deleted first."""
    input:
        task.inputs,
    output:
        receipt=task.receipt,
    log:
        task.log,
    priority: task.priority
    localrule: True
    threads: task.threads
    resources:
        mem_mb=task.mem_mb,
        runtime=task.runtime,
    shell:
        mill.command
