rule write_manifest:
    """manifest.json: the recipe, every row's fate and the hash of every artefact."""
    input:
        step.reads("outcomes"),
    output:
        step.writes("manifest"),
    localrule: True
    shell:
        step.command


rule write_card:
    """README.md, a data set card, and settings.yaml, which rebuilds the result."""
    input:
        step.reads("manifest", "figures"),
    localrule: True
    shell:
        step.command


rule settle_lock:
    """Check or write manifests/<name>.json. As an output it would be deleted first."""
    input:
        step.reads("manifest", "report"),
    localrule: True
    shell:
        step.command
