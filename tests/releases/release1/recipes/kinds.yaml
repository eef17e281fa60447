# Every model, strategy and pre-tokenizer, on a `hashed` sample.
name: kinds
validation: 0.1
sample: {order: hashed}
registers:
  text: {files: corpus/cut/lines.jsonl, budget: 14 kB}
  parallel: {files: corpus/parallel.jsonl, budget: 0, language_field: language, group_field: id}
tokenizer: {model: superword, vocab_size: 450, pretokenizer: llama3}
compare:
  wordpiece: {model: wordpiece, strategy: likelihood, vocab_size: 300}
  unigram: {model: unigram, vocab_size: 400}
  maxmatch: {model: maxmatch, strategy: frequency, pretokenizer: o200k, vocab_size: 400}
  entropy: {strategy: entropy, pretokenizer: qwen3.5, oov: approximation, vocab_size: 300}
  context:
    strategy: context
    pretokenizer: qwen3
    normalizer: nfc
    min_frequency: 3
    vocab_size: 400
    special_tokens: ["<|end|>", "<|fill|>"]
    added_tokens: ["<think>"]
    eos: "<|end|>"
    pad: "<|fill|>"
