rule write_report:
    """report.html: one page with the verdict, the figures and the lab."""
    input:
        step.reads("manifest", "figures", "examples", "warnings"),
    output:
        step.writes("page"),
    localrule: True
    shell:
        step.command
