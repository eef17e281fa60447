# SmolLM2's tokenizer with 4,000 more tokens for Nepali. docs/choosing.md has the measurements.
# Put your own files under `registers`, then:
#   snakemake --cores 32 --configfile config/smollm2-nepali.yaml
#   python examples/extend_model.py results/smollm2-nepali
name: smollm2-nepali

registers:
  nepali: {files: data/nepali/*, budget: 100 MB}
  # With no budget, English gets no new tokens. It is in the pack, so that the model keeps it.
  english: {files: data/english/*, budget: 0}

tokenizer:
  from: HuggingFaceTB/SmolLM2-135M-Instruct
  extend: 4000
  # SmolLM2's own split cuts Devanagari at every vowel sign.
  join_marks: true
  multiple_of: 128

validation: 0.05

pack:
  main: {sequence_length: 256, mix: {nepali: 3, english: 1}}
