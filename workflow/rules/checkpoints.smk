rule before_bins:
    """A marker that is renewed whenever something runs that the shards are made from."""
    input:
        records=mill.before_bins,
    output:
        f"{WORK}/before_bins",
    log:
        f"{WORK}/before_bins.log",
    localrule: True
    shell:
        "date | tee {output:q} > {log:q}"


checkpoint await_tokenizer:
    """A shard waits for this if it is due only where the tokenizer comes out otherwise."""
    input:
        f"{WORK}/before_bins",
    output:
        f"{WORK}/await_tokenizer",
    log:
        f"{WORK}/await_tokenizer.log",
    localrule: True
    shell:
        "date | tee {output:q} > {log:q}"


if mill.awaited_inputs:

    checkpoint await_inputs:
        """In a module, the plan waits for the inputs, which other rules may make."""
        input:
            mill.awaited_inputs,
        output:
            f"{WORK}/await_inputs",
        log:
            f"{WORK}/await_inputs.log",
        localrule: True
        shell:
            "date | tee {output:q} > {log:q}"
