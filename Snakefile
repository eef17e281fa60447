OUTER_SNAKEFILE = workflow.snakefile


include: "workflow/Snakefile"


# Snakemake takes its default target from this file only.
rule default:
    input:
        rules.all.input,
