"""A SentencePiece `.model` as a `tokenizer.json`, checked against `sentencepiece` itself."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from tokenmill.errors import TokenmillError
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import Json
from tokenmill.tokenizer.loading.vocab_files import last_merge

_UNIGRAM, _BPE = 1, 2
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)
_MARK = "▁"
# Two invisible characters that join the grapheme before them, and across which NFC does nothing.
_FENCE = "\u034f\ufe00"
# Without a cut inside it, a lookup would give the text <0x41> the id of that byte.
_CUT_BYTES = components.split("<(?=0x[0-9A-F]{2}>)") | {"behavior": "MergedWithPrevious"}
_MOST_FIXES = 100  # each takes a pass over the text
_PROBES = ["a b", " a  b ", "▁a\t▁", "a\r\n\nb", *(" " * length + "a" for length in range(40))]


class _Model(NamedTuple):
    """What a model's file says about encoding."""

    kind: int
    scores: dict[str, float]  # of each piece, in the order of the ids
    by_type: dict[int, list[str]]
    byte_fallback: bool
    table: bytes  # the normalizer's rules, compiled
    rules: dict[str, str]
    adds_mark: bool  # before the text
    trims_spaces: bool


def convert(path: Path) -> tuple[Json, dict[str, str]]:
    """Return the `tokenizer.json` and the named tokens. Refuse a model that would get other ids."""
    from sentencepiece import SentencePieceProcessor

    try:
        theirs = SentencePieceProcessor(model_file=str(path))
        model = _read(path, theirs)
    except (OSError, RuntimeError, ValueError, KeyError):
        raise TokenmillError(f"{path}: not a whole SentencePiece model. Copy it again.") from None
    pieces = model.by_type
    if model.kind not in (_UNIGRAM, _BPE) or pieces[_UNUSED]:
        raise _refusal(path, "some pieces are unused" if pieces[_UNUSED] else "it has no subwords")
    decoders = [_replace({"String": _MARK}, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    decoders.append({"type": "Strip", "content": " ", "start": int(model.adds_mark), "stop": 0})
    found = {
        "added_tokens": [
            components.added_token(token, theirs.piece_to_id(token), special=True)
            for token in pieces[_UNKNOWN] + pieces[_CONTROL]
        ],
        "normalizer": _normalizer(model),
        "decoder": {"type": "Sequence", "decoders": decoders},
        **(_bpe(model) if model.kind == _BPE else _unigram(model, theirs.unk_id())),
    }
    _check(path, found, model, theirs)
    ids = {name: getattr(theirs, f"{name}_id")() for name in ("bos", "eos", "unk", "pad")}
    return found, {f"{name}_token": theirs.id_to_piece(i) for name, i in ids.items() if i >= 0}


def _read(path: Path, theirs: Any) -> _Model:
    """Read the fields by their numbers, and with their defaults, in sentencepiece_model.proto."""
    from sentencepiece import SentencePieceNormalizer

    fields = list(_fields(theirs.serialized_model_proto()))
    trainer, normalizer = (dict(_fields(dict(fields)[number])) for number in (2, 3))
    scores, by_type = {}, defaultdict(list)
    for index, piece in enumerate(dict(_fields(data)) for number, data in fields if number == 1):
        scores[piece[1].decode()] = theirs.get_score(index)
        by_type[piece.get(3, _NORMAL)].append(piece[1].decode())
    table = normalizer.get(2, b"")
    return _Model(
        kind=trainer.get(3, _UNIGRAM),
        scores=scores,
        by_type=by_type,
        byte_fallback=bool(trainer.get(35, False)),
        table=table,
        rules=dict(SentencePieceNormalizer(model_file=str(path)).Decompile()) if table else {},
        adds_mark=bool(normalizer.get(3, True)),
        trims_spaces=bool(normalizer.get(4, True)),
    )


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Yield the fields of a protocol buffer that `sentencepiece` has loaded, and so is valid.

    The library's own classes need the newest `protobuf`, which would clash with trainers' pins.
    """
    stream = BytesIO(message)

    def varint() -> int:
        (byte,) = stream.read(1)
        return byte if byte < 128 else byte - 128 + (varint() << 7)

    while stream.tell() < len(message):
        number, wire_type = divmod(varint(), 8)
        if wire_type == 0:
            yield number, varint()
        else:
            yield number, stream.read({1: 8, 5: 4}.get(wire_type) or varint())


def _bpe(model: _Model) -> Json:
    """SentencePiece has no merges. It joins the leftmost pair that makes the best-scored piece."""
    ranks = {piece: -model.scores[piece] for piece in model.by_type[_NORMAL]}
    # Mistral's runs of spaces all have one score, so a run grows before the next one starts.
    ordered = sorted(ranks, key=lambda piece: (ranks[piece], -len(piece)))
    halves = (last_merge(piece, ranks) for piece in ordered)
    # User-defined symbols are cut out and looked up. As added tokens, each would start a new
    # text, with a space mark after it.
    symbols = _any_of(model.by_type[_USER_DEFINED])
    bpe = {
        "type": "BPE",
        "unk_token": next(iter(model.by_type[_UNKNOWN]), None),
        "fuse_unk": True,
        "byte_fallback": model.byte_fallback,
        "ignore_merges": bool(symbols),
        "vocab": {piece: index for index, piece in enumerate(model.scores)},
        "merges": [pair for pair in halves if len(pair) == 2 and ranks.keys() >= set(pair)],
    }
    cuts = [components.split(symbols), *([_CUT_BYTES] if model.byte_fallback else [])]
    return {"pre_tokenizer": components.sequence(*cuts) if symbols else None, "model": bpe}


def _unigram(model: _Model, unknown: int) -> Json:
    # SentencePiece gives a user-defined symbol this bonus, whatever score the file has.
    bonuses = {piece: 0.1 * (len(piece.encode()) - 1) for piece in model.by_type[_USER_DEFINED]}
    unigram = {
        "type": "Unigram",
        "unk_id": unknown,
        "vocab": list(map(list, (model.scores | bonuses).items())),
        "byte_fallback": model.byte_fallback,
    }
    return {"pre_tokenizer": _CUT_BYTES if model.byte_fallback else None, "model": unigram}


def _normalizer(model: _Model) -> Json:
    steps: list[Json] = [{"type": "Prepend", "prepend": _MARK}] if model.adds_mark else []
    if model.rules:
        steps += _table_steps(model)
    if model.trims_spaces:
        # A table may have made a space of the first mark. That space stays.
        start = rf"\A{_MARK}" if model.adds_mark else r"\A"
        steps.append(_replace({"Regex": rf"(?<![ {_MARK}])[ {_MARK}]+\z"}, ""))
        steps.append(_replace({"Regex": rf"(?<= |{start}) +"}, ""))
    return {"type": "Sequence", "normalizers": [*steps, _replace({"String": " "}, _MARK)]}


def _table_steps(model: _Model) -> list[Json]:
    """Apply a table of rules as SentencePiece does, by longest match.

    `Precompiled` alone drops marks, and misses most rules for several characters. But it takes a
    grapheme of six bytes one character at a time. So a fence goes after each match and around
    each other character that is not printable ASCII, and NFC composes what is between fences.
    """
    from tokenizers.normalizers import NFC

    rules, symbols = model.rules, _any_of(model.by_type[_USER_DEFINED])
    longer = [rule for rule in rules if len(rule) > 1]
    seconds = re.escape("".join(sorted({rule[1] for rule in longer})))
    # The lookahead spares most characters a try at each rule.
    matches = f"(?=.[{seconds}]){_any_of(longer)}" if longer else ""
    units = [symbols, matches, "[^ -~]", ".(?=[^ -~])"]
    singles = {ord(rule): text for rule, text in rules.items() if len(rule) == 1}
    composed = NFC().normalize_str(_FENCE.join(longer).translate(singles)).split(_FENCE)
    # The library's NFC lacks the compositions of a few recent scripts.
    fixes = {text: rules[rule] for rule, text in zip(longer, composed, strict=False)}
    missed = sorted((text for text in fixes if fixes[text] != text), key=len, reverse=True)
    return [
        _replace({"Regex": rf"(?:{'|'.join(filter(None, units))})\K"}, _FENCE),
        {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(model.table).decode()},
        *([{"type": "NFC"}] if longer else []),
        *(_replace({"String": text + _FENCE}, fixes[text]) for text in missed[:_MOST_FIXES]),
        _replace({"String": _FENCE}, ""),
    ]


def _any_of(texts: Iterable[str]) -> str:
    """A regex for the longest of these texts. Characters that go on alike share a class."""
    rests, classes = defaultdict(list), defaultdict(list)
    for text in sorted(texts):
        rests[text[:1]].append(text[1:])
    may_end = bool(rests.pop("", None))
    for first, some in rests.items():
        classes[_any_of(some)].append(re.escape(first))
    choices = "|".join(f"[{''.join(firsts)}]{rest}" for rest, firsts in classes.items())
    return choices and f"(?:{choices}){'?' if may_end else ''}"


def _replace(pattern: Json, content: str) -> Json:
    return {"type": "Replace", "pattern": pattern, "content": content}


def _check(path: Path, found: Json, model: _Model, theirs: Any) -> None:
    """Try every rule of the normalizer, and every piece that takes more than copying."""
    ours = components.splitter(found["normalizer"], found["pre_tokenizer"], found["model"])
    characters = map(chr, (*range(0xD800), *range(0xE000, 0x30000))) if model.rules else ()
    everything = "".join([*model.rules, *characters])
    if ours.normalizer.normalize_str(everything) != theirs.normalize(everything):
        raise _refusal(path, "`tokenizers` cannot follow its normalization rules")
    types = (_USER_DEFINED, _BYTE, _NORMAL) if model.kind == _BPE else (_USER_DEFINED, _BYTE)
    for text in chain(_PROBES, *(model.by_type[each] for each in types)):
        # The order of pieces whose scores tie is a matter of rounding.
        if sorted(ours.encode(text).ids) != sorted(theirs.encode(text)):
            raise _refusal(path, f"`tokenizers` would give other ids for {text!r}")


def _refusal(path: Path, reason: str) -> TokenmillError:
    return TokenmillError(
        f"{path}: this SentencePiece model cannot be converted exactly, since {reason}.\n"
        "If its publisher has a tokenizer.json, name that."
    )
