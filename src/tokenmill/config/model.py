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
Format = Literal["megatron", "datatrove", "llmc"]

MB = 10**6
SPLITS = ("train", "validation")
# Used where the tokenizer has them and neither the settings nor its own config name others.
EOS, PAD = "<|endoftext|>", "<|pad|>"
UNK = "<|unk|>"
SPECIAL_TOKENS = (EOS, "<|doc|>", "<|q|>", "<|user|>", "<|assistant|>", PAD)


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
    language_field: Text | None = None
    group_field: Text | None = None


class SampleSettings(Struct, frozen=True, kw_only=True):
    order: Literal["sorted", "hashed"] = "sorted"


class TokenizerSettings(Struct, frozen=True, kw_only=True):
    origin: Text | None = field(default=None, name="from")
    revision: Text | None = None
    model: Literal["bpe", "wordpiece", "unigram", "maxmatch", "superword"] = "bpe"
    strategy: Literal["bpe", "frequency", "entropy", "context", "likelihood"] = "bpe"
    pretokenizer: Pretokenizer = "gpt2"
    normalizer: Literal["none", "nfc"] = "none"
    oov: Literal["split", "approximation"] = "split"
    vocab_size: Count = 32768
    min_frequency: Annotated[int, Meta(ge=0)] = 2
    special_tokens: tuple[Text, ...] = SPECIAL_TOKENS
    added_tokens: tuple[Text, ...] = ()
    # None where the tokenizer decides: see `EOS` and `PAD`.
    eos: Text | None = None
    pad: Text | None = None


class Wrapper(Struct, frozen=True, kw_only=True):
    """What surrounds a chat message of one role."""

    before: str = ""
    after: str = ""


class BinSettings(Struct, frozen=True, kw_only=True):
    shard_size: Size = 256 * MB


class Pack(Struct, frozen=True, kw_only=True):
    sequence_length: Count
    mode: Literal["concat", "fit"] = "concat"
    mix: dict[str, Annotated[float, Meta(gt=0)]] = {}
    tokens: Count | None = None
    seed: Seed | None = None
    export: tuple[Format, ...] = ()


class ReportSettings(Struct, frozen=True, kw_only=True):
    excerpts: bool = True


def default_chat() -> dict[str, Wrapper]:
    return {
        "system": Wrapper(before="<|doc|>"),
        "user": Wrapper(before="<|user|>"),
        "assistant": Wrapper(before="<|assistant|>", after=EOS),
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
    chat: dict[str, Wrapper] = field(default_factory=default_chat)
    bins: BinSettings = BinSettings()
    compare: dict[str, TokenizerSettings] = {}
    pack: dict[str, Pack] = {}
    export: tuple[Format, ...] = ()
    report: ReportSettings = ReportSettings()

    @property
    def tokenizers(self) -> dict[str | None, TokenizerSettings]:
        """The main one under None, and the others by their ids."""
        return dict([(None, self.tokenizer), *self.compare.items()])

    @property
    def trains(self) -> bool:
        return any(tokenizer.origin is None for tokenizer in self.tokenizers.values())

    @property
    def sampled(self) -> dict[str, int]:
        """The budgets of the registers that have a sample."""
        budgets = {name: register.budget for name, register in self.registers.items()}
        return {name: budget for name, budget in budgets.items() if budget and self.trains}
