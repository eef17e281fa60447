"""Noticing text that a split would cut inside its words, at each combining mark."""

from collections.abc import Mapping

import numpy as np

from tokenmill.errors import listing
from tokenmill.settings.tokenizer import TokenizerSettings
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.components import Json, Split, splitter
from tokenmill.tokenizer.kernels import characters
from tokenmill.tokenizer.kernels.characters import LETTER, MARK

# Devanagari has about one mark in three characters, Thai one in five, European text none.
# A register is named if marks take the first share of its bytes. That is only worth advice if they
# take the second share of that register, or the third of the whole sample.
_SOME, _MANY, _OF_SAMPLE = 0.05, 0.15, 0.01
_WINDOWS, _WINDOW = 64, 256


def marked_bytes(batch: Ragged, normalizer: str) -> int:
    """Estimate the bytes of the batch that marks within words take, from a few windows."""
    size = len(batch.values)
    starts = range(0, size, max(size // _WINDOWS, _WINDOW))
    seen = b"".join(batch.values[start : start + _WINDOW].tobytes() for start in starts)
    text = seen.decode(errors="ignore")
    if normalizer == "nfc":
        from tokenizers import normalizers

        text = normalizers.NFC().normalize_str(text)
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
    classes = characters.table("classes")[codes]
    marks = codes[1:][(classes[1:] == MARK) & (classes[:-1] & (LETTER | MARK) > 0)]
    return size * len(marks.tobytes().decode("utf-32-le").encode()) // max(len(seen), 1)


def shares_of_marks(sizes: Mapping[str, tuple[int, int]]) -> dict[str, float]:
    """Return the registers that are rich in marks. `sizes` has the marked and all bytes of each."""
    shares = {name: marked / size for name, (marked, size) in sizes.items() if size}
    marked, size = (sum(each[side] for each in sizes.values()) for side in (0, 1))
    matters = marked >= _OF_SAMPLE * size or max(shares.values()) >= _MANY
    return {name: share for name, share in shares.items() if matters and share >= _SOME}


def trained_warnings(shares: Mapping[str, float], settings: TokenizerSettings) -> list[str]:
    """Advise another split if a trained tokenizer cuts its sample's words at marks."""
    split, fix = f"the {settings.pretokenizer} split", "Set tokenizer.pretokenizer: qwen3.5"
    if settings.pattern:
        split, fix = "tokenizer.pattern", r"Give it \p{M} beside \p{L}"
    pre_tokenizer = Split.of(settings).pre_tokenizer()
    return _warnings(shares, pre_tokenizer, split, f"{fix} to keep those words whole.")


def extended_warnings(shares: Mapping[str, float], json: Json) -> list[str]:
    """Advise `join_marks` if an extended tokenizer cuts its sample's words at marks."""
    fix = (
        "Set tokenizer.join_marks: true to keep those words whole. That also changes the ids of "
        "other text with marks, and llama.cpp can then serve it only if the split was qwen3."
    )
    return _warnings(shares, json["pre_tokenizer"], "the tokenizer's split", fix)


def _warnings(
    shares: Mapping[str, float], pre_tokenizer: Json | None, split: str, fix: str
) -> list[str]:
    """One warning, if the pre-tokenizer cuts at marks and some registers have many."""
    rich = [f"{name} ({share:.0%})" for name, share in shares.items()]
    if not rich or pre_tokenizer is None:
        return []
    if len(splitter(None, pre_tokenizer).pre_tokenizer.pre_tokenize_str("नेपाली")) == 1:
        return []
    return [
        f"The sample of {listing(rich)} is rich in combining marks, such as vowel signs, and "
        f"{split} cuts words at each of them. {fix}"
    ]
