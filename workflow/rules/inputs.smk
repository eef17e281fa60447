# As a module: shards follow from the inputs' sizes, so the plan waits for those that other rules make.
if step.named_inputs:

    checkpoint await_inputs:
        input:
            step.produced_inputs,
        output:
            touch(step.files.result(".work/inputs.ready")),
        localrule: True
