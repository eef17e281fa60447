# Every input format and compression, whole and cut, with empty and rejected rows.
name: formats
seed: 7
validation: 0.1
on_bad_row: skip
max_document_size: 3 kB
bins: {shard_size: 16 kB}
report: {excerpts: false}
registers:
  mixed: {files: corpus/mixed, budget: 9 kB, marker: "<|doc|>"}
  cut: {files: [corpus/cut/*.jsonl*, corpus/cut/*.parquet, corpus/cut/*.csv], budget: 12 kB}
  nested: {files: corpus/nested/**/*.*, field: page.body, budget: 1001}
  paragraphs: {files: corpus/paragraphs.txt, separator: "\n\n", encoding: cp1252, budget: 1 kB}
  marked: {files: corpus/marked.txt, separator: "<|endoftext|>", budget: 0}
  talk: {files: corpus/talk/*, kind: chat, budget: 2 kB}
tokenizer: {vocab_size: 500}
pack:
  mix: {sequence_length: 48, tokens: 7k, mix: {nested: 3, cut: 2, talk: 1}, seed: 3}
