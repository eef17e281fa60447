"""The rules that span several tokenizers: `like`, sweeps and an extension's base."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from tokenmill.errors import TokenmillError
from tokenmill.settings.kinds import KINDS
from tokenmill.settings.tokenizer import SPECIAL_TOKENS, base_keys

# The id under which the tokenizer that `tokenizer.extend` starts from is compared.
BASE = "base"
# A list is these keys' one value, and no sweep.
_LISTS = ("special_tokens", "added_tokens", "fim")
_MOST = 100

Keys = Mapping[str, Any]


def expand_compare(given: Keys) -> Keys:
    """Return the settings with each compared tokenizer spelt out under an id of its own."""
    main, entries = _parts(given)
    found = [each for name, keys in entries.items() for each in _spelt_out(name, keys, main)]
    if main.get("extend") is not None and main.get("from") is not None:
        found.append((BASE, base_keys(main)))
    names = [str(name) for name, _ in found]
    if len(set(names)) < len(names):
        twice = max(names, key=names.count)
        why = "tokenizer.extend uses this id" if twice == BASE else "two tokenizers get this id"
        raise TokenmillError(f"compare.{twice}: {why}. Rename or remove one.")
    return {**given, "compare": dict(found)} if found else given


def _parts(given: Keys) -> tuple[Keys, Keys]:
    """Return the keys of `tokenizer` and of `compare`. `parse` reports those of a wrong shape."""
    main, entries = given.get("tokenizer"), given.get("compare")
    return (main or {}, entries or {}) if _is_keys(main) and _is_keys(entries) else ({}, {})


def _is_keys(value: object) -> bool:
    return value is None or isinstance(value, Mapping)


def _spelt_out(name: str, keys: Any, main: Keys) -> Iterator[tuple[str, Any]]:
    """Yield each tokenizer of one entry under `compare`, with its id and inherited keys."""
    if not _is_keys(keys):
        yield name, keys
        return
    own = dict(keys or {})
    both_trained = main.get("from") is None and own.get("from") is None
    like = own.pop("like", "tokenizer" if both_trained else None)
    if like not in (None, "tokenizer"):
        raise TokenmillError(f"compare.{name}.like: expected `tokenizer` or null, not {like!r}.")
    swept = {
        key: values
        for key, values in sorted(own.items(), key=lambda entry: str(entry[0]))
        if isinstance(values, list | tuple) and key not in _LISTS
    }
    size = 1
    for key, values in swept.items():
        if not 0 < (size := size * len(values)) <= _MOST:
            raise TokenmillError(
                f"compare.{name}.{key}: a sweep must give 1 to {_MOST} tokenizers."
            )
    for choice in product(*(enumerate(values, 1) for values in swept.values())):
        chosen = dict(zip(swept, choice, strict=True))
        labels = (_label(key, *pick) for key, pick in chosen.items())
        picked = {key: value for key, (_, value) in chosen.items()}
        inherited = _inherited(main, own | picked) if like else {}
        yield "-".join([str(name), *labels]) if swept else name, inherited | own | picked


def _inherited(main: Keys, own: Keys) -> dict[str, Any]:
    """Return the main tokenizer's keys, less those that the compared one's own keys rule out."""
    given = {key for key, value in own.items() if value is not None}
    dropped: set[str] = set()
    if "pattern" in given:
        dropped |= {"pretokenizer", "digits"}
    if given & {"pretokenizer", "digits"}:
        dropped.add("pattern")
    if "model" in own:
        dropped |= _ruled_out(own["model"], main)
    elif _ruled_out(main.get("model"), own):
        dropped.add("model")
    if _word(own.get("strategy")) == "parity":
        dropped.add("oov")
    elif _word(main.get("strategy")) == "parity" and _word(own.get("oov")) == "approximation":
        dropped.add("strategy")
    if "strategy" in dropped or _word(own.get("strategy", "parity")) != "parity":
        dropped |= {"translations", "pooled"}
    # A token can be named, or listed as an ordinary one, only in step with the special tokens.
    inherited = {key: value for key, value in main.items() if key not in dropped}
    if "special_tokens" in own:
        specials = _as_list(own["special_tokens"] or SPECIAL_TOKENS)
        for key in ("eos", "pad"):
            if inherited.get(key) not in specials:
                inherited.pop(key, None)
    for mine, other in (("special_tokens", "added_tokens"), ("added_tokens", "special_tokens")):
        if mine in given and inherited.get(other):
            taken = _as_list(own[mine])
            inherited[other] = [token for token in _as_list(main[other]) if token not in taken]
    return inherited


def _ruled_out(model: object, keys: Keys) -> set[str]:
    """Return those of the keys whose values this model cannot take."""
    name, strategy = _word(model or "bpe"), _word(keys.get("strategy") or "bpe")
    kind = KINDS.get(name, KINDS["bpe"])
    clashes = {
        "strategy": name != "bpe"
        if strategy == "parity"
        else strategy != "bpe" and not kind.takes_strategy,
        "oov": kind.oov is not None and _word(keys.get("oov") or kind.oov) != kind.oov,
        "pattern": not kind.takes_pattern and keys.get("pattern") is not None,
    }
    return {key for key, clash in clashes.items() if clash}


def _word(value: object) -> str:
    return str(value).strip().lower()


def _as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _label(key: str, place: int, value: object) -> str:
    """Return a swept value as part of an id. A regex gives its place in the list."""
    if key == "pattern":
        return str(place)
    text = "none" if value is None else str(value).lower() if type(value) is bool else str(value)
    return re.sub(r"[^\w.-]+", "_", text, flags=re.ASCII).strip("_.")
