# Bins with the ids of Qwen3: the language, embedding, reranker and vision-language models.
# Put your own files under `registers`, then:  snakemake --cores 32 --configfile config/qwen3.yaml
name: qwen3

registers:
  text: {files: data/text/*.jsonl}
  talk: {files: data/chat/*.jsonl, kind: chat}

tokenizer:
  # Qwen's ranks. Alibaba ships them in its `dashscope` wheel:
  #   pip download --no-deps dashscope
  #   unzip -j dashscope-*.whl dashscope/resources/qwen.tiktoken -d data
  # Or write `from: Qwen/Qwen3-0.6B`, with no other key here and no `chat`.
  from: data/qwen.tiktoken
  pretokenizer: qwen3
  normalizer: nfc
  # The order gives the ids: 151643 to 151656 here, and 151657 to 151668 below.
  special_tokens:
    - "<|endoftext|>"
    - "<|im_start|>"
    - "<|im_end|>"
    - "<|object_ref_start|>"
    - "<|object_ref_end|>"
    - "<|box_start|>"
    - "<|box_end|>"
    - "<|quad_start|>"
    - "<|quad_end|>"
    - "<|vision_start|>"
    - "<|vision_end|>"
    - "<|vision_pad|>"
    - "<|image_pad|>"
    - "<|video_pad|>"
  added_tokens:
    - "<tool_call>"
    - "</tool_call>"
    - "<|fim_prefix|>"
    - "<|fim_middle|>"
    - "<|fim_suffix|>"
    - "<|fim_pad|>"
    - "<|repo_name|>"
    - "<|file_sep|>"
    - "<tool_response>"
    - "</tool_response>"
    - "<think>"
    - "</think>"
  # Qwen3 pads with the token that ends a document.
  pad: "<|endoftext|>"

# ChatML. A message's text is kept as it is: no `<think>` block is added or removed.
# With `from: Qwen/Qwen3-0.6B`, the model's own template also writes tools, calls and reasoning.
chat:
  system: {before: "<|im_start|>system\n", after: "<|im_end|>\n"}
  user: {before: "<|im_start|>user\n", after: "<|im_end|>\n"}
  assistant: {before: "<|im_start|>assistant\n", after: "<|im_end|>\n"}
