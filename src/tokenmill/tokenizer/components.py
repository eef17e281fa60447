"""The pre-tokenizers and normalizers that we train with, as parts of a `tokenizer.json`."""

import json
import re
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from tokenmill.errors import TokenmillError
from tokenmill.settings.tokenizer import TokenizerSettings

Json = dict[str, Any]

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"

# GPT-2's split is built into the reference's ByteLevel. Other models need it spelt out.
GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# The other published splits.
PATTERNS = {
    "llama3": rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}",
    "qwen3": rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}",
    "qwen3.5": rf"{_CONTRACTION}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}"
    rf"| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}",
    "o200k": rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",
}
# The part of each split that takes numbers.
NUMBERS = {
    "gpt2": r" ?\p{N}+",
    "llama3": r"\p{N}{1,3}",
    "qwen3": r"\p{N}",
    "qwen3.5": r"\p{N}",
    "o200k": r"\p{N}{1,3}",
}


def byte_level(*, use_regex: bool) -> Json:
    """Return the step that spells bytes as printable symbols. `use_regex` adds GPT-2's split."""
    return {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": use_regex,
    }


def split(pattern: str) -> Json:
    """Return the step that makes each match of a regex a pre-token."""
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def sequence(*steps: Json) -> Json:
    """Return the pre-tokenizer that runs these steps in turn."""
    return {"type": "Sequence", "pretokenizers": list(steps)}


class Split(NamedTuple):
    """A way to cut text into pre-tokens: a published one, perhaps varied, or a user's regex."""

    name: str = "gpt2"
    digits: int | None = None  # at most so many in a pre-token
    join_marks: bool = False
    digits_first: bool = False  # as in SmolLM2: each digit is cut out before the regex runs
    pattern: str | None = None  # in place of all the above

    @classmethod
    def of(cls, settings: TokenizerSettings) -> "Split":
        """Return the split that a tokenizer's settings ask for."""
        return cls(settings.pretokenizer, settings.digits, pattern=settings.pattern)

    @property
    def numbers(self) -> str:
        """The part of the regex that takes numbers."""
        if self.digits is None:
            return NUMBERS[self.name]
        return r"\p{N}" if self.digits == 1 else rf"\p{{N}}{{1,{self.digits}}}"

    @property
    def regex(self) -> str:
        """The whole regex, with its variations."""
        usual = PATTERNS.get(self.name, GPT2_PATTERN)
        regex = self.pattern or usual.replace(f"|{NUMBERS[self.name]}|", f"|{self.numbers}|")
        return with_marks(regex) if self.join_marks else regex

    def pre_tokenizer(self) -> Json:
        """Return this split as the pre-tokenizer of a byte-level model."""
        if self == Split():
            return byte_level(use_regex=True)
        first = [{"type": "Digits", "individual_digits": True}] if self.digits_first else []
        return sequence(*first, split(self.regex), byte_level(use_regex=False))


def pre_tokenizer(name: str) -> Json:
    """Return the byte-level pre-tokenizer of a published split."""
    return Split(name).pre_tokenizer()


def with_marks(regex: str) -> str:
    """Make the regex count combining marks as letters, unless it knows of marks already."""

    def widen(match: re.Match[str]) -> str:
        if match[0] == r"\p{L}":
            return r"[\p{L}\p{M}]"
        # Whether a mark may lead a word makes no difference, and Qwen3.5 leaves this as it is.
        return match[0] if match[0] + "?" == _LEAD else match[0].replace(r"\p{L}", r"\p{L}\p{M}")

    return regex if r"\p{M}" in regex else re.sub(r"\\p\{L\}|\\.|\[(\\.|[^]\\])*]", widen, regex)


def steps(part: Json | None) -> list[Json]:
    """Return the steps of a normalizer, pre-tokenizer or decoder, with sequences flattened."""
    if part is None:
        return []
    if part["type"] != "Sequence":
        return [part]
    inner = part.get("pretokenizers") or part.get("normalizers") or part.get("decoders") or []
    return [step for child in inner for step in steps(child)]


def explicit_steps(pre_tokenizer: Json | None) -> list[Json]:
    """Return the steps, with the regex that ByteLevel has built in as a step of its own."""
    found = []
    for step in steps(pre_tokenizer):
        if step["type"] == "ByteLevel" and step["use_regex"] and not step["add_prefix_space"]:
            found += [split(GPT2_PATTERN), step | {"use_regex": False}]
        else:
            found.append(step)
    return found


def recognize(pre_tokenizer: Json | None) -> Split | None:
    """Return the split that `kernels.split` can run in place of this byte-level pre-tokenizer."""
    return _known_splits().get(_comparison_key(pre_tokenizer))


@cache
def _known_splits() -> dict[str, Split]:
    varied = product((False, True), (None, 1, 2, 3), NUMBERS)
    splits = [Split(name, digits, marks) for marks, digits, name in varied]
    splits += [Split(join_marks=marks, digits_first=True) for marks in (False, True)]
    # Reversed, so that of two equal splits the plainer one stays.
    return {_comparison_key(each.pre_tokenizer()): each for each in reversed(splits)}


def _comparison_key(pre_tokenizer: Json | None) -> str:
    found = [step | {"trim_offsets": None} for step in explicit_steps(pre_tokenizer)]
    return json.dumps(found, sort_keys=True)


def risky_regexes(json: Json) -> list[str]:
    """List the regexes that may backtrack, which takes at least two repeats or choices."""
    found = (
        step
        for part in ("normalizer", "pre_tokenizer", "decoder")
        for step in steps(json.get(part))
    )
    regexes = (step.get("pattern", {}).get("Regex", "") for step in found)
    return [r for r in regexes if sum(map(r.count, "*+?{|")) > 1 and r not in _known_regexes()]


@cache
def _known_regexes() -> set[str]:
    return {each.regex for each in _known_splits().values()}


def normalizer(name: str) -> Json | None:
    """Return the normalizer that the setting of this name stands for."""
    return {"type": "NFC"} if name == "nfc" else None


def added_token(content: str, index: int, special: bool) -> Json:
    """Return an entry of `added_tokens` that matches exactly its own text."""
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    return {"id": index, "content": content, **plain, "special": special}


def with_vocab(model: Json, tokens: dict[str, int]) -> Json:
    """Return the model with these tokens too. The library renumbers added tokens that it lacks."""
    vocab = sorted((model["vocab"] | tokens).items(), key=lambda entry: entry[1])
    return model | {"vocab": dict(vocab)}


def check_decodes(added: Sequence[str]) -> None:
    """Refuse a token that a byte-level decoder would read as other bytes."""
    for token in added:
        if not token.isascii() and set(token) <= set(BYTE_SYMBOLS):
            raise TokenmillError(
                f"tokenizer.added_tokens: {token!r} would not decode to itself, because a "
                "byte-level vocabulary uses its characters to spell other bytes. Remove it."
            )


def splitter(normalizer: Json | None, pre_tokenizer: Json | None, model: Json | None = None) -> Any:
    """Return a `tokenizers.Tokenizer` that has only these parts."""
    from tokenizers import Tokenizer

    model = model or {"type": "BPE", "vocab": {}, "merges": []}
    parts = {"normalizer": normalizer, "pre_tokenizer": pre_tokenizer, "model": model}
    return Tokenizer.from_str(json.dumps(parts))


def _byte_symbols() -> str:
    shown = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    stand_ins = iter(range(0x100, 0x200))
    return "".join(chr(byte if byte in shown else next(stand_ins)) for byte in range(256))


# `BYTE_SYMBOLS[b]` is the printable character that spells byte `b` in a byte-level vocabulary.
BYTE_SYMBOLS = _byte_symbols()
