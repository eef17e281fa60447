# The published recipe of the WYRD42 tokenizer, on a stand-in corpus: `make wyrd42`.
#
# The recipe gives the eight registers and a sample of 3,037 MB in all. The split of that budget
# between them is ours. The real corpus is private, so neither its hashes nor its compression can
# be matched here. examples/wyrd42/generate.py writes the stand-in.
name: wyrd42

registers:
  educational:   {files: data/wyrd42/educational/*.jsonl,   field: wyrd, budget: 1200 MB, marker: "<|doc|>"}
  commerce:      {files: data/wyrd42/commerce/*.jsonl,      field: wyrd, budget: 300 MB,  marker: "<|doc|>"}
  encyclopedia:  {files: data/wyrd42/encyclopedia/*.jsonl,  field: wyrd, budget: 500 MB,  marker: "<|doc|>"}
  books:         {files: data/wyrd42/books/*.jsonl,         field: wyrd, budget: 450 MB,  marker: "<|doc|>"}
  native:        {files: data/wyrd42/native/*.jsonl,        field: wyrd, budget: 250 MB,  marker: "<|doc|>"}
  conversations: {files: data/wyrd42/conversations/*.jsonl, field: wyrd, budget: 150 MB,  kind: chat}
  queries:       {files: data/wyrd42/queries/*.jsonl,       field: wyrd, budget: 37 MB,   marker: "<|q|>"}
  multilingual:  {files: data/wyrd42/multilingual/*.jsonl,  field: wyrd, budget: 150 MB,  marker: "<|doc|>"}

sample:
  order: sorted

# Base and chat bins share this one id space.
tokenizer:
  model: bpe
  vocab_size: 32768
  min_frequency: 2
  special_tokens: ["<|endoftext|>", "<|doc|>", "<|q|>", "<|user|>", "<|assistant|>", "<|pad|>"]

# Switched off: 30B tokens would repeat the stand-in dozens of times.
# pack:
#   base: {sequence_length: 2048, tokens: 30B}
