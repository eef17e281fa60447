# Each kind of tokenizer file, with 32-bit ids, chat roles of one's own and no hold-out.
name: imported
validation: 0
engine: reference
registers:
  text: {files: corpus/mixed/awkward.jsonl}
  talk: {files: corpus/talk/openai.jsonl, kind: chat}
tokenizer:
  from: corpus/ranks.tiktoken
  pretokenizer: qwen3
  normalizer: nfc
  special_tokens: ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
  added_tokens: ["<think>"]
compare:
  json: {from: stored/tokenizer/tokenizer.json}
  vocab: {from: stored/tokenizer/vocab.json}
chat:
  system: {before: "<|im_start|>system\n", after: "<|im_end|>\n"}
  user: {before: "<|im_start|>user\n", after: "<|im_end|>\n"}
  assistant: {before: "<|im_start|>assistant\n", after: "<|im_end|>\n"}
pack:
  wide: {sequence_length: 32, export: [megatron, datatrove]}
