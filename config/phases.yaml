# From filtered text through two phases to chat tuning, on the demo's text. To train on it:
#   python examples/pretrain.py results/phases/packed/{main,anneal,sft}
name: phases
validation: 0.02
dedup: exact

registers:
  speeches:
    files: resources/tokenmill-demo/speeches.jsonl
    budget: 2 MB
  code:
    files: resources/tokenmill-demo/code.jsonl
    fim: 0.5
    budget: 1 MB
  messages: # only 3 of this file's 14 languages
    files: resources/tokenmill-demo/parallel.jsonl
    where: {language: [en, de, fr]}
    budget: 10 kB
  dialogues:
    files: resources/tokenmill-demo/dialogues.jsonl
    kind: chat
    budget: 300 kB

tokenizer:
  vocab_size: 4096

pack:
  main:
    sequence_length: 256
    tokens: 300k
    mix: {speeches: 75, code: 24, messages: 1}
    export: [npy]
  anneal: # longer rows and more code, from documents that `main` did not draw
    after: main
    sequence_length: 512
    tokens: 100k
    mix: {speeches: 49, code: 50, messages: 1}
  sft: # rows that hold the longest conversation
    sequence_length: 3072
    tokens: 200k
    mix: {dialogues: 1}

export: [tiktoken]
