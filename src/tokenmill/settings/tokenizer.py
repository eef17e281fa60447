"""A tokenizer's settings, and the rules that span several of them."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from tokenmill.errors import TokenmillError, listing
from tokenmill.settings.kinds import KINDS, Kind
from tokenmill.settings.parse import parse, refuse_keys
from tokenmill.settings.pattern import check_pattern
from tokenmill.settings.types import Count, Engine, Text

Pretokenizer = Literal["gpt2", "llama3", "qwen3", "qwen3.5", "o200k"]

# Used where the tokenizer has them and neither the settings nor its own config name others.
EOS, PAD = "<|endoftext|>", "<|pad|>"
UNK = "<|unk|>"
SPECIAL_TOKENS = (EOS, "<|doc|>", "<|q|>", "<|user|>", "<|assistant|>", PAD)
FIM = ("<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>")
RESERVED = "<|reserved_{}|>"
# The value of `bos` beside `from` until the tokenizer is read, since None switches the BOS off.
OWN = "(the tokenizer's own)"

_PARITY = ("translations", "pooled")
_TRAINING = ("model", "strategy", "oov", "vocab_size", *_PARITY)
_SPLIT = ("pretokenizer", "digits", "pattern", "normalizer")
# Every split cuts between a letter or digit and punctuation, so no merge can join the two.
_ALWAYS_CUT = re.compile(r"[A-Za-z0-9][!-&(-/:-@\[-`{-~]")


class TokenizerSettings(Struct, frozen=True, kw_only=True):
    """The keys of `tokenizer`, or of one entry under `compare`."""

    origin: Text | None = field(default=None, name="from")
    revision: Text | None = None
    model: Literal["bpe", "wordpiece", "unigram", "maxmatch", "superword"] = "bpe"
    strategy: Literal["bpe", "frequency", "entropy", "context", "likelihood", "parity"] = "bpe"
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
    bos: Text | None = None
    # The prefix, middle and suffix tokens. Beside `from`, empty until the tokenizer is read.
    fim: tuple[Text, ...] = FIM
    digits: Annotated[int, Meta(ge=1, lt=4)] | None = None
    pattern: Text | None = None
    reserved: Annotated[int, Meta(ge=0, lt=100_000)] = 0
    translations: Text | None = None
    pooled: Annotated[float, Meta(ge=0, lt=1)] = 0.5
    extend: Count | None = None
    join_marks: bool = False
    multiple_of: Annotated[int, Meta(ge=1, lt=100_000)] | None = None
    # Not a key. It takes `special_tokens` beside a tokenizer.json, to which no default applies.
    new_special_tokens: tuple[Text, ...] = ()

    @property
    def kind_name(self) -> str:
        """This tokenizer's key in `KINDS`."""
        return "parity" if self.strategy == "parity" else self.model

    @property
    def kind(self) -> Kind:
        """What its kind can do, and what training it costs."""
        return KINDS[self.kind_name]

    @property
    def family(self) -> "TokenizerSettings":
        """Settings that are equal for all the tokenizers that one training can give."""
        return replace(self, vocab_size=1) if self.kind.nested else self

    @property
    def specials(self) -> tuple[str, ...]:
        """All the special tokens of a tokenizer that is trained."""
        return (*self.special_tokens, *map(RESERVED.format, range(self.reserved)))

    @property
    def needs_sample(self) -> bool:
        """Whether any token is learned from the corpus."""
        return self.origin is None or self.extend is not None

    @property
    def grows(self) -> bool:
        """Whether the tokenizer that `from` names gains tokens after it is loaded."""
        if self.origin is None:
            return False
        added = self.added_tokens and not _is_bare(self.origin)
        return any((self.extend, self.new_special_tokens, added, self.reserved, self.multiple_of))

    def with_usual_tokens(self) -> "TokenizerSettings":
        """Fill in the default `eos` and `pad`, if the trained tokenizer will have them."""
        eos, pad = (token if token in self.specials else None for token in (EOS, PAD))
        return replace(self, eos=self.eos or eos, pad=self.pad or pad)

    def trains_in_library(self, engine: Engine) -> bool:
        """Tell whether `tokenizers` trains it, which it must be asked to and able to do."""
        plain = self.strategy == "bpe" and self.pattern is None
        return engine == "reference" and self.kind.in_library and plain


def tokenizer_settings(
    given: Mapping[str, Any], key: str = "tokenizer", *, fim: bool = False
) -> TokenizerSettings:
    """Check one tokenizer's keys. With `fim`, a trained one gains the fill-in-the-middle tokens."""
    settings = parse(given, TokenizerSettings, key)
    refuse_keys(given, ["new_special_tokens"], key, "is written `special_tokens`")
    if len(settings.fim) != 3 or len(set(settings.fim)) != 3:
        raise TokenmillError(f"{key}.fim: give three different tokens: prefix, middle and suffix.")
    if settings.pattern is not None:
        refuse_keys(given, ["pretokenizer", "digits"], key, "cannot go with `pattern`")
        check_pattern(settings.pattern, f"{key}.pattern")
    if settings.origin is not None:
        return _imported(settings, settings.origin, given, key)
    refuse_keys(given, ["revision", "extend", "join_marks", "multiple_of"], key, "goes with `from`")
    _check_kind(settings, given, key)
    named = (settings.bos, *(settings.fim if fim else ()))
    oov = settings.kind.oov or settings.oov
    if oov == "approximation" or settings.kind.needs_unknown:
        named += (UNK,)
    gained = [token for token in named if token and token not in settings.specials]
    settings = replace(settings, oov=oov, special_tokens=(*settings.special_tokens, *gained))
    _check_tokens(settings.specials, settings.added_tokens, key)
    require_special(settings.eos, settings.specials, f"{key}.eos")
    require_special(settings.pad, settings.specials, f"{key}.pad")
    _check_size(settings, key)
    return settings


def base_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys beside `from` that say what the tokenizer was before it grew."""
    bare = (*_SPLIT, "special_tokens", "added_tokens") if _is_bare(str(given["from"])) else ()
    return {key: given[key] for key in ("from", "revision", *bare) if key in given}


def steers(group: bytes) -> bool:
    """Tell whether parity steers by this group of translations. The rest is for the report."""
    return xxh3_64_intdigest(group) % 2 == 0


def require_special(token: str | None, specials: Collection[str], key: str) -> None:
    """Refuse a setting that names anything but a special token."""
    if token is not None and token not in specials:
        raise TokenmillError(f"{key}: {token!r} is not a special token. {list_specials(specials)}")


def list_specials(specials: Collection[str]) -> str:
    """Return a sentence for an error message that lists the special tokens."""
    shown = listing(specials, 30)
    return f"The tokenizer's special tokens are {shown}." if specials else "The tokenizer has none."


def _is_bare(origin: str) -> bool:
    """Tell whether `from` names only a vocabulary, and the settings say the rest."""
    return kind_of(origin) in ("vocab", "ranks")


def _imported(
    settings: TokenizerSettings, origin: str, given: Mapping[str, Any], key: str
) -> TokenizerSettings:
    if settings.extend is None:
        refuse_keys(given, _TRAINING, key, "is for training, and `from` trains nothing")
        refuse_keys(given, ["join_marks", "min_frequency"], key, "goes with `extend`")
    refuse_keys(given, _TRAINING, key, "is for training from nothing, not for `extend`")
    if kind_of(origin) != "hub":
        refuse_keys(given, ["revision"], key, "goes with a Hub id, and `from` is a local path")
    if "bos" not in given:
        settings = replace(settings, bos=OWN)
    if given.get("fim") is None:
        settings = replace(settings, fim=())
    if _is_bare(origin):
        return settings
    refuse_keys(given, _SPLIT, key, "cannot change the tokenizer that `from` names")
    new = () if given.get("special_tokens") is None else settings.special_tokens
    _check_tokens(new, settings.added_tokens, key)
    return replace(settings, special_tokens=SPECIAL_TOKENS, new_special_tokens=new)


def _check_kind(settings: TokenizerSettings, given: Mapping[str, Any], key: str) -> None:
    name, kind = settings.kind_name, settings.kind
    if name == settings.model:
        refuse_keys(given, _PARITY, key, "goes with `strategy: parity`")
    elif settings.model != "bpe":
        raise TokenmillError(f"{key}.strategy: parity works only with `model: bpe`.")
    elif settings.translations is None:
        raise TokenmillError(f"{key}.translations: name the register that parity steers by.")
    if kind.oov and given.get("oov") is not None and settings.oov != kind.oov:
        raise TokenmillError(f"{key}.oov: {name} always uses `{kind.oov}`. Remove this key.")
    if not kind.takes_strategy and settings.strategy != "bpe":
        raise TokenmillError(f"{key}.strategy: {name} makes no merges. Remove this key.")
    if not kind.takes_pattern:
        refuse_keys(given, ["pattern"], key, f"cannot go with {name}, which has its own split")


def _check_tokens(specials: tuple[str, ...], added: tuple[str, ...], key: str) -> None:
    for token, times in Counter(specials + added).most_common(1):
        if times > 1:
            raise TokenmillError(f"{key}: the token {token!r} is listed twice. Keep one.")
    for token in specials:
        # No byte-level token holds a character above U+0143.
        if not _ALWAYS_CUT.search(token) and (token.isalnum() or max(token) <= "\u0143"):
            raise TokenmillError(
                f"{key}.special_tokens: ordinary text could spell {token!r} and get its id. "
                "Write it like <|name|>."
            )


def _check_size(settings: TokenizerSettings, key: str) -> None:
    fixed = len(settings.specials + settings.added_tokens)
    least = fixed + (256 if settings.oov == "split" else 1)
    if settings.vocab_size < least:
        raise TokenmillError(
            f"{key}.vocab_size: {settings.vocab_size} is too small for the alphabet and the "
            f"{fixed} special and added tokens. It must be at least {least}."
        )


def kind_of(origin: str) -> Literal["hub", "json", "vocab", "ranks", "sentencepiece"]:
    """Tell what `from` names, which decides the keys that may stand beside it.

    `json` is a tokenizer.json and `vocab` a vocab.json with merges.txt, or their folder.
    """
    path = Path(origin).expanduser()
    if path.is_dir():
        if (path / "tokenizer.json").exists() or (path / "tokenizer/tokenizer.json").exists():
            return "json"
        if (path / "vocab.json").exists():
            return "vocab"
        raise TokenmillError(f"{origin}: this folder has no tokenizer.json and no vocab.json.")
    if path.exists():
        if path.name.lower() in ("vocab.json", "merges.txt"):
            return "vocab"
        if path.suffix.lower() == ".json":
            return "json"
        # Llama 3's tokenizer.model holds ranks, so only the first bytes tell the two apart.
        with suppress(OSError), path.open("rb") as file:
            if file.read(3)[::2] == b"\n\n":
                return "sentencepiece"
        return "ranks"
    is_file_name = path.suffix.lower() in (".json", ".txt", ".tiktoken", ".model")
    if is_file_name or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", origin):
        raise TokenmillError(f"{origin}: no such file or folder, and not a Hub id (owner/name).")
    return "hub"
