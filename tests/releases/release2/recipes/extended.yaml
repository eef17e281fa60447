# An extended tokenizer, beside parity, a sweep and a split of one's own.
name: extended
validation: 0.1
registers:
  english: {files: corpus/code.jsonl, budget: 1 kB, language: en}
  russian: {files: corpus/russian.jsonl, budget: 5 kB, language: ru}
  parallel: {files: corpus/parallel.jsonl, use: evaluation, language_field: language, group_field: id}
tokenizer: {from: corpus/tokenizer.json, extend: 40, multiple_of: 64, eos: "<|endoftext|>"}
compare:
  parity: {strategy: parity, translations: parallel, vocab_size: 340}
  size: {vocab_size: [300, 330]}
  own: {pattern: '\p{L}+|\s+|\S', vocab_size: 320}
export: [npy, tiktoken]
