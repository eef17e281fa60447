"""The report's lab: this run's tokenizer and three small trainers, run by the reader's browser.

The browser gets the model, and the normalizer and pre-tokenizer as steps that `split.mjs` can take.
It gets them only for the tokenizers where it can give the reference's ids.
"""

import json
import re
import unicodedata
from pathlib import Path

import numpy as np
from tokenizers import normalizers, pre_tokenizers

from tokenmill.results.metrics import WORD_LETTER, WORD_RUN
from tokenmill.storage.ragged import Array
from tokenmill.tokenizer.components import BYTE_SYMBOLS, GPT2_PATTERN, Json
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.reference import text_model, unknown_id
from tokenmill.tokenizer.kernels import characters

# Not every browser knows `(?i:`. To the reference, the long s is a case of s.
_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPELLED_OUT = "(?:'(?:[sSſtTmMdD]|[rRvV][eE]|[lL][lL]))"

# The regexes that mean the same to a browser, which sees one stand-in for each class of characters.
_SET = r"(?:\\[sSrnt]|\\p\{(?:L|Ll|M|N)\})"
_PAIRED_SETS = r"\\p\{Lu\}\\p\{Lt\}|\\p\{Lm\}\\p\{Lo\}"
_LITERAL = r"""(?:[ !"#%',/0-9:;<=>@A-Z_`a-z~ſ]|\\[$()*+./?\[\\\]^{|}])"""
_CLASS = rf"\[\^?(?:{_SET}|{_PAIRED_SETS}|{_LITERAL}(?:-{_LITERAL})?|[$()*+.?|])+\]"
_REPEAT = r"(?:[?*+]|\{\d+(?:,\d+)?\})?"
_PORTABLE = re.compile(rf"(?:(?:{_SET}|{_CLASS}|{_LITERAL}|-|\)){_REPEAT}|\(\?[:=!]|\|)++")

# The reference's NFC changes no character beyond this, and none beyond it is a number.
_LAST_DECOMPOSED = 0x2FA1D

# Each script comes after those that it imports.
_MODULES = (
    *("split", "encode", "merging", "unigram"),
    *("spelling", "widgets", "playground", "workshop", "main"),
)


def section(definition: Definition) -> str:
    """Return the lab as HTML that needs nothing from its page but the colour variables."""
    content = {"tokenizer": payload(definition), "word": [WORD_RUN, WORD_LETTER]}
    data = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
    # Without a `<`, no token can end the script element or open a comment in it.
    data = data.replace("<", r"\u003c")
    # The modules become one, since a single file has nowhere to import them from.
    source = "".join(_read(f"{name}.mjs") for name in _MODULES)
    script = re.sub(r"^import [^;]*;\n|^export ", "", source, flags=re.MULTILINE)
    return (
        f"<style>{_read('lab.css')}</style>\n{_read('lab.html')}"
        f'<script type="application/json" id="lab-data">{data}</script>\n'
        f'<script type="module">{script}</script>\n'
    )


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def payload(definition: Definition) -> Json:
    """Return the tokenizer as the lab's scripts take it, or the reason why they cannot."""
    tokenizer = definition.json
    try:
        return {
            **_model(definition),
            "normalizer": normalizer_steps(tokenizer.get("normalizer")),
            "preTokenizer": pre_tokenizer_steps(tokenizer.get("pre_tokenizer")),
            "added": [_added(token) for token in tokenizer["added_tokens"]],
            "classes": runs(characters.table("classes")),
            "byteSymbols": BYTE_SYMBOLS,
        }
    except UnsupportedError as error:
        return {"unsupported": str(error)}


def _model(definition: Definition) -> Json:
    if (kind := definition.json["model"]["type"]) != "BPE":
        raise UnsupportedError(f"its {kind} model")
    model = text_model(definition)
    for option in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(option):
            raise UnsupportedError(f"its {option} option")
    ids = model["vocab"]
    byte_ids = [ids.get(f"<0x{byte:02X}>") for byte in range(256)]
    if model.get("byte_fallback") and None in byte_ids:
        raise UnsupportedError("a byte fallback that lacks some bytes")
    # Ids that text may not reach have random names, which would change the page on every run.
    tokens = {number: token for token, number in ids.items() if token in definition.vocab}
    return {
        "tokens": [tokens.get(number, "") for number in range(definition.vocab_size)],
        "merges": [ids[token] for pair in model["merges"] for token in pair],
        "unknown": unknown_id(model),
        "fuseUnknown": bool(model.get("fuse_unk")),
        "ignoreMerges": bool(model.get("ignore_merges")),
        "fallback": byte_ids if model.get("byte_fallback") else None,
    }


def _added(token: Json) -> Json:
    if not token["special"] and any(map(token.get, ("single_word", "lstrip", "rstrip"))):
        raise UnsupportedError("added tokens that look at their neighbours")
    return {key: token[key] for key in ("id", "content", "special", "normalized")}


class UnsupportedError(Exception):
    """Names the part of a tokenizer that the lab does not imitate."""


def normalizer_steps(normalizer: Json | None) -> list[Json]:
    """Translate a normalizer of tokenizer.json, or raise `UnsupportedError`."""
    match normalizer:
        case None:
            return []
        case {"type": "Sequence", "normalizers": parts}:
            return [step for part in parts for step in normalizer_steps(part)]
        case {"type": "NFC"}:
            return [{"type": "nfc", "involved": _nfc_characters()}]
        case {"type": "Prepend", "prepend": prefix}:
            return [{"type": "prepend", "prefix": prefix}]
        case {"type": "Replace", "pattern": {"String": old}, "content": new} if old:
            return [{"type": "replace", "old": old, "replacement": new}]
    raise UnsupportedError("its normalizer")


def pre_tokenizer_steps(pre_tokenizer: Json | None) -> list[Json]:
    """Translate a pre-tokenizer of tokenizer.json, or raise `UnsupportedError`."""
    match pre_tokenizer:
        case None:
            return []
        case {"type": "Sequence", "pretokenizers": parts}:
            return [step for part in parts for step in pre_tokenizer_steps(part)]
        case {"type": "ByteLevel", "add_prefix_space": False}:
            split = [_split(GPT2_PATTERN)] if pre_tokenizer.get("use_regex", True) else []
            return [*split, {"type": "bytes"}]
        case {"type": "Split", "pattern": {"Regex": text}, "behavior": "Isolated", "invert": False}:
            return [_split(text)]
        case {"type": "Digits", "individual_digits": single}:
            return [{"type": "digits", "single": single, "numeric": _numeric_characters()}]
        case {"type": "Metaspace", "replacement": mark, "prepend_scheme": scheme, "split": split}:
            return [{"type": "metaspace", "mark": mark, "scheme": scheme, "split": split}]
    raise UnsupportedError("its pre-tokenizer")


def runs(table: Array) -> list[list[int]]:
    """Return the first code point of each run of equal values, and those values."""
    starts = np.flatnonzero(np.append(True, table[1:] != table[:-1]))
    return [starts.tolist(), table[starts].tolist()]


def _split(pattern: str) -> Json:
    pattern = pattern.replace(_CONTRACTION, _SPELLED_OUT)
    if not _PORTABLE.fullmatch(pattern):
        raise UnsupportedError("its split pattern")
    return {"type": "split", "pattern": pattern}


def _nfc_characters() -> list[list[int]]:
    """Where the characters are that take part in the reference's NFC.

    On those, every later Unicode version gives the same result. The browser gets no others,
    since it would compose and reorder some that the reference has never heard of.
    """
    involved = characters.table("unstable").copy()
    decompose = normalizers.NFD().normalize_str
    for whole in map(chr, range(_LAST_DECOMPOSED + 1)):
        # Python only shortens the search: its Unicode is newer than the reference's.
        if not unicodedata.is_normalized("NFD", whole) and (parts := decompose(whole)) != whole:
            involved[list(map(ord, whole + parts))] = 1
    return runs(involved)


def _numeric_characters() -> list[list[int]]:
    """Where the characters are that `Digits` sets apart. Its Unicode is not that of the regexes."""
    points = np.r_[:0xD800, 0xE000:_LAST_DECOMPOSED]
    text = "".join(map(chr, points.tolist()))
    numeric = np.zeros(_LAST_DECOMPOSED + 1, np.uint8)
    # The text starts with no digit, so every second piece is a run of them.
    for _, (start, stop) in pre_tokenizers.Digits().pre_tokenize_str(text)[1::2]:
        numeric[points[start:stop]] = 1
    return runs(numeric)
