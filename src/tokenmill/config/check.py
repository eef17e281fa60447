"""The rules that span several keys, and the defaults that follow from other keys."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from msgspec.structs import replace

from tokenmill.config.model import MB, UNK, Pack, Register, Settings, TokenizerSettings
from tokenmill.config.origin import kind_of
from tokenmill.config.parse import nearest, parse
from tokenmill.errors import TokenmillError, listing

# Arrow's strings and lists have 32-bit offsets.
MAX_DOCUMENT_SIZE = 1000 * MB

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
_LEARNING = ("model", "strategy", "oov", "vocab_size", "min_frequency")
_SHAPE = ("pretokenizer", "normalizer", "special_tokens", "added_tokens")
# Every split cuts between a letter or digit and punctuation, so no merge can join the two.
_ALWAYS_CUT = re.compile(r"[A-Za-z0-9][!-&(-/:-@\[-`{-~]")


def settings_from(given: Mapping[str, Any]) -> Settings:
    settings = parse(given, Settings)
    _check_names([settings.name], "name")
    for key in ("registers", "compare", "pack"):
        _check_names(getattr(settings, key), key)
    _check_limits(settings)
    raw = _by_name(given, "registers")
    # Sorted, so that the order in which things are written cannot change a byte.
    registers = {n: _register(r, raw[n], n) for n, r in sorted(settings.registers.items())}
    compared = sorted(_by_name(given, "compare").items())
    settings = replace(
        settings,
        registers=registers,
        tokenizer=tokenizer_settings(given.get("tokenizer") or {}),
        compare={n: tokenizer_settings(keys, f"compare.{n}") for n, keys in compared},
        pack={n: _pack(pack, settings, n) for n, pack in sorted(settings.pack.items())},
        export=tuple(sorted(set(settings.export))),
    )
    _check_budgets(settings)
    return settings


def tokenizer_settings(given: Mapping[str, Any], key: str = "tokenizer") -> TokenizerSettings:
    settings = parse(given, TokenizerSettings, key)
    if settings.origin is not None:
        _check_imported(settings.origin, given, key)
        return settings
    _refuse(given, ["revision"], key, "goes with `from`")
    settings = _with_oov(settings, given, key)
    _check_tokens(settings, key)
    return settings


def require_special(token: str | None, specials: Collection[str], key: str) -> None:
    if token is not None and token not in specials:
        raise TokenmillError(f"{key}: {token!r} is not a special token. {list_specials(specials)}")


def list_specials(specials: Collection[str]) -> str:
    shown = listing(specials, 30)
    return f"The tokenizer's special tokens are {shown}." if specials else "The tokenizer has none."


def _by_name(given: Mapping[str, Any], key: str) -> dict[str, Any]:
    return {str(name): value or {} for name, value in (given.get(key) or {}).items()}


def _refuse(given: Mapping[str, Any], keys: Collection[str], key: str, why: str) -> None:
    for name in keys:
        if given.get(name) is not None:
            raise TokenmillError(f"{key}.{name}: this key {why}. Remove it.")


def _check_names(names: Collection[str], key: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if not _NAME.fullmatch(name):
            raise TokenmillError(
                f"{key}: {name!r} cannot name a folder. Use up to 100 ASCII letters, digits, "
                "`_`, `-` and `.`, and start with a letter or digit."
            )
        # Some file systems would make one folder of the two.
        if (twin := seen.setdefault(name.lower(), name)) != name:
            raise TokenmillError(f"{key}: {twin} and {name} differ only in case. Rename one.")


def _check_limits(settings: Settings) -> None:
    if not settings.registers:
        raise TokenmillError("registers: give at least one, as in `web: {files: web/*.jsonl}`.")
    if not 0 < settings.max_document_size <= MAX_DOCUMENT_SIZE:
        raise TokenmillError("max_document_size: it must be above 0 and at most 1 GB.")
    if settings.bins.shard_size < 1000:
        raise TokenmillError("bins.shard_size: it must be at least 1 kB. Is the unit missing?")


def _register(register: Register, given: Mapping[str, Any], name: str) -> Register:
    key = f"registers.{name}"
    if bool(register.files) == bool(register.dataset):
        raise TokenmillError(f"{key}: give either `files` or `dataset`.")
    if register.files:
        _refuse(given, ("subset", "split", "revision"), key, "goes with `dataset`, not `files`")
    if bool(register.language_field) != bool(register.group_field):
        raise TokenmillError(f"{key}: `language_field` and `group_field` go together.")
    if re.fullmatch(r"(\\[nrtf])+", register.separator or ""):
        raise TokenmillError(
            f"{key}.separator: YAML reads backslashes only in double quotes. "
            f'Write "{register.separator}".'
        )
    if register.kind == "chat" and given.get("field") is None:
        return replace(register, field="messages")
    return register


def _check_budgets(settings: Settings) -> None:
    if not settings.trains:
        return
    for name, register in settings.registers.items():
        if register.budget is None:
            raise TokenmillError(
                f"registers.{name}.budget: required to train a tokenizer. Give this register's "
                "bytes in the sample (400 MB, say), or 0 for none."
            )
    if not settings.sampled:
        raise TokenmillError("registers: every budget is 0, so there is nothing to train on.")


def _pack(pack: Pack, settings: Settings, name: str) -> Pack:
    for register in pack.mix:
        if register not in settings.registers:
            raise TokenmillError(
                f"pack.{name}.mix: there is no register {register!r}. "
                f"Did you mean `{nearest(register, settings.registers)}`?"
            )
    seed = settings.seed if pack.seed is None else pack.seed
    mix, export = dict(sorted(pack.mix.items())), tuple(sorted(set(pack.export)))
    return replace(pack, seed=seed, mix=mix, export=export)


def _check_imported(origin: str, given: Mapping[str, Any], key: str) -> None:
    _refuse(given, _LEARNING, key, "is for training, and `from` trains nothing")
    kind = kind_of(origin)
    if kind in ("hub", "json"):
        _refuse(given, _SHAPE, key, "cannot change the tokenizer that `from` names")
    if kind != "hub":
        _refuse(given, ["revision"], key, "goes with a Hub id, and `from` is a local path")


def _with_oov(settings: TokenizerSettings, given: Mapping[str, Any], key: str) -> TokenizerSettings:
    model = settings.model
    only = {"wordpiece": "approximation", "maxmatch": "split", "superword": "split"}.get(model)
    if only and given.get("oov") is not None and settings.oov != only:
        raise TokenmillError(f"{key}.oov: {model} always uses `{only}`. Remove this key.")
    if model == "unigram" and settings.strategy != "bpe":
        raise TokenmillError(f"{key}.strategy: unigram makes no merges. Remove this key.")
    oov = "approximation" if model == "wordpiece" else settings.oov
    specials = settings.special_tokens
    if (oov == "approximation" or model == "unigram") and UNK not in specials:
        specials += (UNK,)
    return replace(settings, oov=oov, special_tokens=specials)


def _check_tokens(settings: TokenizerSettings, key: str) -> None:
    reserved = settings.special_tokens + settings.added_tokens
    if len(set(reserved)) < len(reserved):
        twice = max(reserved, key=reserved.count)
        raise TokenmillError(f"{key}: the token {twice!r} is listed twice. Keep one.")
    for token in settings.special_tokens:
        # No byte-level token holds a character above U+0143.
        if not _ALWAYS_CUT.search(token) and (token.isalnum() or max(token) <= "\u0143"):
            raise TokenmillError(
                f"{key}.special_tokens: ordinary text could spell {token!r} and get its id. "
                "Write it like <|name|>."
            )
    require_special(settings.eos, settings.special_tokens, f"{key}.eos")
    require_special(settings.pad, settings.special_tokens, f"{key}.pad")
    least = len(reserved) + (256 if settings.oov == "split" else 1)
    if settings.vocab_size < least:
        raise TokenmillError(
            f"{key}.vocab_size: {settings.vocab_size} is too small for the alphabet and the "
            f"{len(reserved)} special and added tokens. It must be at least {least}."
        )
