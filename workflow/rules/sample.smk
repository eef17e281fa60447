rule draw_sample:
    """One register's share of the tokenizer's sample, in sample/."""
    input:
        step.reads("corpus", "lists", "removed", "held_out"),
    output:
        step.writes("sample"),
    shell:
        step.command
