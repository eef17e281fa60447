"""A SentencePiece `.model` as a `tokenizer.json`, checked against `sentencepiece` itself."""

import base64
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from tokenmill.errors import TokenmillError
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import Json
from tokenmill.tokenizer.loading.vocab_files import last_merge

_MARK = "▁"
# Two invisible characters that join the grapheme before them, and across which NFC does nothing.
_FENCE = "\u034f\ufe00"
_PROBES = ["a b", " a  b ", "▁a\t▁", "a\r\n\nb", *(" " * length + "a" for length in range(40))]


def convert(path: Path) -> tuple[Json, dict[str, str]]:
    """Return the `tokenizer.json` and the named tokens. Refuse a model that would get other ids."""
    import sentencepiece
    from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

    try:
        theirs = sentencepiece.SentencePieceProcessor(model_file=str(path))
    except (OSError, RuntimeError, ValueError):
        raise TokenmillError(f"{path}: not a SentencePiece model. Is the file whole?") from None
    proto = ModelProto.FromString(theirs.serialized_model_proto())
    kinds = defaultdict(list)
    for piece in proto.pieces:
        kinds[piece.Type.Name(piece.type)].append(piece.piece)
    kind = TrainerSpec.ModelType.Name(proto.trainer_spec.model_type)
    if kind not in ("BPE", "UNIGRAM") or kinds["UNUSED"]:
        raise _refusal(path, "it has unused pieces" if kinds["UNUSED"] else f"it is of type {kind}")
    rules = {}
    if proto.normalizer_spec.precompiled_charsmap:
        rules = dict(sentencepiece.SentencePieceNormalizer(model_file=str(path)).Decompile())
    symbols = _any_of(kinds["USER_DEFINED"])
    strip = int(proto.normalizer_spec.add_dummy_prefix)
    decoders = [_replace({"String": _MARK}, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    decoders.append({"type": "Strip", "content": " ", "start": strip, "stop": 0})
    found = {
        "added_tokens": [
            components.added_token(token, theirs.piece_to_id(token), special=True)
            for token in sorted(kinds["UNKNOWN"] + kinds["CONTROL"], key=theirs.piece_to_id)
        ],
        "normalizer": _normalizer(proto.normalizer_spec, rules, symbols),
        "decoder": {"type": "Sequence", "decoders": decoders},
        **(_bpe(proto, kinds, symbols) if kind == "BPE" else _unigram(proto, theirs.unk_id())),
    }
    pieces = kinds["USER_DEFINED"] + kinds["BYTE"] + (kinds["NORMAL"] if kind == "BPE" else [])
    _check(path, found, theirs, rules, [*_PROBES, *pieces])
    ids = {name: getattr(theirs, f"{name}_id")() for name in ("bos", "eos", "unk", "pad")}
    return found, {f"{name}_token": theirs.id_to_piece(i) for name, i in ids.items() if i >= 0}


def _bpe(proto: Any, kinds: dict[str, list[str]], symbols: str) -> Json:
    """SentencePiece has no merges. It joins the leftmost pair that makes the best-scored piece."""
    ranks = {piece.piece: -piece.score for piece in proto.pieces if piece.type == piece.NORMAL}
    # Llama's runs of spaces all have one score, so a run grows before the next one starts.
    ordered = sorted(ranks, key=lambda piece: (ranks[piece], -len(piece)))
    halves = (last_merge(piece, ranks) for piece in ordered)
    model = {
        "type": "BPE",
        "unk_token": next(iter(kinds["UNKNOWN"]), None),
        "fuse_unk": True,
        "byte_fallback": proto.trainer_spec.byte_fallback,
        # User-defined symbols are cut out and looked up. As added tokens, each would start a new
        # text, with a space mark after it.
        "ignore_merges": bool(symbols),
        "vocab": {piece.piece: index for index, piece in enumerate(proto.pieces)},
        "merges": [pair for pair in halves if len(pair) == 2 and ranks.keys() >= set(pair)],
    }
    return {"pre_tokenizer": components.split(symbols) if symbols else None, "model": model}


def _unigram(proto: Any, unknown: int) -> Json:
    def score(piece: Any) -> float:
        # SentencePiece gives a user-defined symbol this bonus, whatever score the file has.
        bonus = 0.1 * (len(piece.piece.encode()) - 1)
        return bonus if piece.type == piece.USER_DEFINED else float(piece.score)

    vocab = [[piece.piece, score(piece)] for piece in proto.pieces]
    has_bytes = proto.trainer_spec.byte_fallback
    model = {"type": "Unigram", "unk_id": unknown, "vocab": vocab, "byte_fallback": has_bytes}
    # Without a cut inside it, the text <0x41> would get the id of that byte.
    cut = components.split(r"<(?=0x\h\h>)") | {"behavior": "MergedWithPrevious"}
    return {"pre_tokenizer": cut if has_bytes else None, "model": model}


def _normalizer(spec: Any, rules: Collection[str], symbols: str) -> Json:
    steps: list[Json] = [{"type": "Prepend", "prepend": _MARK}] if spec.add_dummy_prefix else []
    if rules:
        steps += _table_steps(spec.precompiled_charsmap, rules, symbols)
    if spec.remove_extra_whitespaces:
        # Most tables turn the mark into a space. The one before the text then stands for the rest.
        start = rf"\A{_MARK}" if spec.add_dummy_prefix else r"\A"
        steps.append(_replace({"Regex": rf"(?<![ {_MARK}])[ {_MARK}]+\z"}, ""))
        steps.append(_replace({"Regex": rf"(?<= |{start}) +"}, ""))
    return {"type": "Sequence", "normalizers": [*steps, _replace({"String": " "}, _MARK)]}


def _table_steps(table: bytes, rules: Collection[str], symbols: str) -> list[Json]:
    """Apply a table of rules as SentencePiece does, by longest match.

    `Precompiled` alone drops marks, and misses most rules for several characters. But it takes a
    grapheme of six bytes one character at a time. So a fence goes after each match and around
    each other character that is not printable ASCII, and NFC composes what is between fences.
    """
    longer = [rule for rule in rules if len(rule) > 1]
    seconds = re.escape("".join(sorted({rule[1] for rule in longer})))
    units = [symbols, longer and f"(?=.[{seconds}]){_any_of(longer)}", "[^ -~]", ".(?=[^ -~])"]
    return [
        _replace({"Regex": rf"(?:{'|'.join(filter(None, units))})\K"}, _FENCE),
        {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()},
        *([{"type": "NFC"}] if longer else []),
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


def _check(path: Path, found: Json, theirs: Any, rules: Iterable[str], texts: list[str]) -> None:
    """Try every rule of the normalizer, and these texts."""
    ours = components.splitter(found["normalizer"], found["pre_tokenizer"], found["model"])
    characters = map(chr, (*range(0xD800), *range(0xE000, 0x30000))) if rules else ()
    everything = "".join([*rules, *characters])
    if ours.normalizer.normalize_str(everything) != theirs.normalize(everything):
        raise _refusal(path, "`tokenizers` cannot follow its normalization rules")
    for text in texts:
        # The order of pieces whose scores tie is a matter of rounding.
        if sorted(ours.encode(text).ids) != sorted(theirs.encode(text)):
            raise _refusal(path, f"`tokenizers` would give other ids for {text!r}")


def _refusal(path: Path, reason: str) -> TokenmillError:
    return TokenmillError(
        f"{path}: this SentencePiece model cannot be converted exactly, since {reason}.\n"
        "If its publisher has a tokenizer.json, name that."
    )
