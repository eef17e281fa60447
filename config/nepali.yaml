# A tokenizer and bins for Nepali and English. docs/choosing.md has the measurements.
# Put your own files under `registers`, then:  snakemake --cores 32 --configfile config/nepali.yaml
name: nepali

registers:
  # Budgets count bytes, and a Devanagari letter takes three. Keep their ratio if you change them.
  nepali: {files: data/nepali/*, budget: 300 MB}
  english: {files: data/english/*, budget: 200 MB}

tokenizer:
  # The default split cuts Devanagari at every vowel sign, which triples the tokens.
  pretokenizer: qwen3.5
  vocab_size: 32768
