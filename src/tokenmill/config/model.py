"""Every setting, with its type and default. `config/README.md` says what each one means."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

# Whole numbers that people write with a unit; `parse` knows them by their titles.
Size = Annotated[int, Meta(ge=0, title="size")]
Count = Annotated[int, Meta(ge=1, title="count")]
Seed = Annotated[int, Meta(ge=0, lt=2**63 - 1)]
Text = Annotated[str, Meta(min_length=1)]

Engine = Literal["fast", "reference"]
Pretokenizer = Literal["gpt2", "llama3", "qwen3", "qwen3.5", "o200k"]

MB = 10**6
SPLITS = ("train", "validation")
SPECIAL_TOKENS = ("<|endoftext|>", "<|doc|>", "<|q|>", "<|user|>", "<|assistant|>", "<|pad|>")


class Register(Struct, frozen=True, kw_only=True):
    files: tuple[Text, ...] = ()
    dataset: Text | None = None
    subset: Text | None = None
    split: Text = "train"
    revision: Text | None = None
    budget: Size | None = None
    kind: Literal["text", "chat"] = "text"
    field: Text = "text"
    marker: Text | None = None
    encoding: Text = "utf-8"
    separator: Text | None = None


class SampleSettings(Struct, frozen=True, kw_only=True):
    order: Literal["sorted", "hashed"] = "sorted"


class TokenizerSettings(Struct, frozen=True, kw_only=True):
    model: Literal["bpe"] = "bpe"
    strategy: Literal["bpe"] = "bpe"
    pretokenizer: Pretokenizer = "gpt2"
    normalizer: Literal["none", "nfc"] = "none"
    oov: Literal["split"] = "split"
    vocab_size: Count = 32768
    min_frequency: Annotated[int, Meta(ge=0)] = 2
    special_tokens: tuple[Text, ...] = SPECIAL_TOKENS
    added_tokens: tuple[Text, ...] = ()
    eos: Text | None = "<|endoftext|>"
    pad: Text | None = "<|pad|>"


class Wrapper(Struct, frozen=True, kw_only=True):
    """What surrounds a chat message of one role."""

    before: str = ""
    after: str = ""


class BinSettings(Struct, frozen=True, kw_only=True):
    shard_size: Size = 256 * MB


def _default_chat() -> dict[str, Wrapper]:
    return {
        "system": Wrapper(before="<|doc|>"),
        "user": Wrapper(before="<|user|>"),
        "assistant": Wrapper(before="<|assistant|>", after="<|endoftext|>"),
    }


class Settings(Struct, frozen=True, kw_only=True):
    name: Text
    registers: dict[str, Register]
    seed: Seed = 42
    validation: Annotated[float, Meta(ge=0, lt=1)] = 0.005
    engine: Engine = "fast"
    locked: bool = False
    on_bad_row: Literal["fail", "skip"] = "fail"
    max_document_size: Size = 256 * MB
    sample: SampleSettings = SampleSettings()
    tokenizer: TokenizerSettings = TokenizerSettings()
    chat: dict[str, Wrapper] = field(default_factory=_default_chat)
    bins: BinSettings = BinSettings()
