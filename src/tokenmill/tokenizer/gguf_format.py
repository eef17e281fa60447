"""A tokenizer as llama.cpp takes it: the vocabulary of a GGUF file.

llama.cpp runs no `tokenizer.json`. It has built-in splits, which a file can only name, so only
some BPE tokenizers keep their ids there. The others are refused.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tokenmill.errors import TokenmillError, listing
from tokenmill.tokenizer.components import Split, recognize, splitter
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.tiktoken_format import OtherIds, byte_vocab

_refusal = partial(OtherIds, "gguf")
# llama.cpp's names for the splits that it runs as we do. Its `gpt-4o` is not among them, because
# that only approximates `o200k`, and cuts words at combining marks.
_SPLITS = {
    Split("gpt2"): "gpt-2",
    Split("llama3"): "llama-bpe",
    Split("qwen3"): "qwen2",
    Split("qwen3.5"): "qwen35",
    Split(digits_first=True): "smollm",
}


def llama_split(definition: Definition) -> str:
    """Return llama.cpp's name for the split, or raise an error that says why its ids differ."""
    model, vocab = definition.json["model"], byte_vocab(definition, "gguf")
    split = recognize(definition.json["pre_tokenizer"])
    if split not in _SPLITS:
        raise _refusal("its split is not gpt2, llama3, qwen3 or qwen3.5")
    if len(definition.leading) > 1:
        raise _refusal("it starts a text with several tokens")
    for token in definition.json["added_tokens"]:
        if token["single_word"] or token["lstrip"] or token["rstrip"]:
            raise _refusal(f"its added token {token['content']!r} depends on what surrounds it")
    _check_overlaps(definition.added)
    # With this one split, llama.cpp looks a whole pre-token up before it merges.
    if (_SPLITS[split] == "llama-bpe") != bool(model.get("ignore_merges")):
        merged = splitter(None, None, model | {"ignore_merges": False}).model.tokenize
        for token in vocab:
            if len(merged(token)) > 1:
                raise _refusal(f"its merges do not lead to its token {token!r}")
    return _SPLITS[split]


def _check_overlaps(added: Collection[str]) -> None:
    """Of two added tokens that overlap, llama.cpp takes the longer, and we take the first."""
    by_start = defaultdict(list)
    for token in added:
        by_start[token[0]].append(token)
    for first in added:
        for at in range(1, len(first)):
            for second in by_start[first[at]]:
                overlaps = second.startswith(first[at:]) and len(second) >= len(first)
                if overlaps and not (first[:at] + second).startswith(second):
                    raise _refusal(f"its added tokens {first!r} and {second!r} can overlap")


def write_vocabulary(
    path: Path, definition: Definition, template: str, stop_ids: Sequence[int]
) -> None:
    """Write a GGUF file that has the tokenizer and no weights."""
    from gguf import GGUFWriter, TokenType

    name, merges = llama_split(definition), definition.json["model"]["merges"]
    if not merges:
        raise _refusal("it has no merges, without which llama.cpp loads no BPE")
    tokens = [f"[PAD{index}]" for index in range(definition.vocab_size)]
    types = [TokenType.UNUSED] * len(tokens)
    for kind, some in (
        (TokenType.NORMAL, definition.vocab),
        (TokenType.USER_DEFINED, definition.added),
        (TokenType.CONTROL, definition.specials),
    ):
        for token, index in some.items():
            tokens[index], types[index] = token, kind
    # A file must name an architecture, though without weights none is run.
    writer = GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_chat_template(template)
    add_special_ids(writer, definition, stop_ids)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def add_special_ids(writer: Any, definition: Definition, stop_ids: Sequence[int]) -> None:
    """Tell a `GGUFWriter` which tokens start, stop and pad a text."""
    ids = definition.vocab
    eos = ids[str(definition.eos)]
    others = [index for index in stop_ids if index != eos]
    if len(others) > 2:
        raise TokenmillError(
            f"gguf: a file names at most three tokens that stop a reply, and there are the ids "
            f"{listing([str(index) for index in (eos, *others)])}. End fewer roles with their own."
        )
    writer.add_eos_token_id(eos)
    for add, index in zip((writer.add_eot_token_id, writer.add_eom_token_id), others, strict=False):
        add(index)
    # Left to itself, llama.cpp takes id 11 for the BOS, and with `llama-bpe` adds it to each text.
    bos = next(iter(definition.leading), definition.bos)
    writer.add_bos_token_id(ids[bos] if bos else eos)
    writer.add_add_bos_token(bool(definition.leading))
    if definition.pad:
        writer.add_pad_token_id(ids[definition.pad])
