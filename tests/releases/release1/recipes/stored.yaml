# Both pack modes and every export. The result is kept in ../stored.
name: stored
validation: 0.2
registers:
  text: {files: corpus/mixed/awkward.jsonl, budget: 2 kB, marker: "<|doc|>"}
  talk: {files: corpus/talk/openai.jsonl, kind: chat, budget: 1 kB}
tokenizer: {vocab_size: 320}
pack:
  base: {sequence_length: 32, export: [megatron, datatrove, llmc]}
  sft: {sequence_length: 128, mode: fit, mix: {talk: 1}}
export: [megatron, datatrove, llmc]
