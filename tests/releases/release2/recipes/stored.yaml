# The result is kept in ../stored. It has rows that release 2 wrote and later ones correct.
name: stored
validation: 0.15
on_bad_row: skip
keep: [meta.url]
dedup: exact
decontaminate: {against: [bench]}
registers:
  web:
    files: corpus/web.jsonl
    where: {score: {min: 2}, meta.url: {not_in: corpus/gone.txt}}
    budget: 2 kB
  code: {files: corpus/code.jsonl, fim: 0.5, budget: 1 kB}
  talk: {files: [corpus/talk.jsonl, corpus/faults.jsonl], kind: chat, budget: 500}
  dev: {files: corpus/dev.jsonl, use: validation}
  bench: {files: corpus/bench.jsonl, use: evaluation}
  short: {files: corpus/short.jsonl, use: evaluation}
tokenizer:
  vocab_size: 330
  special_tokens: ["<|endoftext|>", "<|pad|>", "<|turn|>", "<|end|>"]
  bos: "<|start|>"
  digits: 1
  reserved: 2
chat: corpus/chat.jinja
pack:
  base: {sequence_length: 32, tokens: 1200, mix: {web: 3, code: 1}, export: [npy]}
  late: {sequence_length: 64, after: base, tokens: 640, mix: {web: 1, code: 1}}
  sft: {sequence_length: 128, mode: fit, mix: {talk: 1}}
