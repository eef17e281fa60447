rule count_fertility:
    """Bytes and characters a token, for each register and split."""
    input:
        step.reads("totals", "statistics"),
    output:
        step.writes("fertility"),
    shell:
        step.command


rule judge_tokenizers:
    """Each tokenizer on held-out text, the ids that the bins leave untrained, and the corpus."""
    input:
        step.reads("tokenizers", "statistics", "totals"),
    output:
        step.writes("metrics", "examples"),
    shell:
        step.command


rule fit_bigrams:
    """With `compare`: the bits a byte of held-out text under each tokenizer's bigram model."""
    input:
        step.reads("corpus", "lists", "removed", "held_out", "tokenizers", "statistics", "totals"),
    output:
        step.writes("metrics"),
    shell:
        step.command


rule compare_languages:
    """What the same content costs in each language."""
    input:
        step.reads("corpus", "lists", "tokenizers"),
    output:
        step.writes("metrics"),
    shell:
        step.command
