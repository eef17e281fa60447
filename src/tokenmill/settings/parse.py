"""From what YAML gives to typed settings, with errors that name the key."""

import difflib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from tokenmill.errors import TokenmillError, listing
from tokenmill.settings.types import EXAMPLES, amount

Typed = TypeVar("Typed")
_MOST_FROM_ALIASES = 10**6  # characters


def load_yaml(path: Path) -> Any:
    """Read a YAML file. A repeated key is refused, since it would drop a register unnoticed."""
    import yaml

    try:
        data = path.read_bytes()
        if node := yaml.compose(data, yaml.SafeLoader):
            _checked_size(node, path, len(data) + _MOST_FROM_ALIASES, {})
        return yaml.safe_load(data)
    except OSError as error:
        raise TokenmillError(f"{path}: {error.strerror}.") from None
    except RecursionError:
        raise TokenmillError(f"{path}: it nests too deeply, or an alias holds itself.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", None) or "not UTF-8 text"
        raise TokenmillError(
            f"{place}: not valid YAML ({problem}).\n"
            "Indent with spaces, and quote values that start with * or hold a colon."
        ) from None


def load_settings_file(path: Path) -> dict[str, Any]:
    """Read the file that a command was given as its settings."""
    if not isinstance(given := load_yaml(path), dict):
        raise TokenmillError(f"{path}: not a settings file. `tokenmill init` writes one.")
    return given


def _checked_size(node: Any, path: Path, most: int, sizes: dict[int, int], key: str = "") -> int:
    """Return about how many characters a node has once its aliases are written out."""
    if id(node) in sizes:
        return sizes[id(node)]
    size, seen = 1, set()
    if node.id == "scalar":
        size = len(node.value) or 1
    for item in node.value if node.id == "sequence" else ():
        size += _checked_size(item, path, most, sizes, key)
    for name, item in node.value if node.id == "mapping" else ():
        line = name.start_mark.line + 1
        if name.id != "scalar":
            raise TokenmillError(f"{path}, line {line}: this key is not text. Put it in quotes.")
        if name.value in seen:
            raise TokenmillError(f"{path}, line {line}: `{name.value}` is given twice. Keep one.")
        seen.add(name.value)
        size += _checked_size(item, path, most, sizes, f"{key}.{name.value}".lstrip("."))
    if size > most:
        raise TokenmillError(
            f"{path}, line {node.start_mark.line + 1}: aliases make `{key}` over a million "
            "characters long. Nest fewer of them."
        )
    sizes[id(node)] = size
    return size


def parse(value: object, kind: type[Typed], key: str = "") -> Typed:
    """Convert what YAML gives to this type. `key` names the value in errors."""
    return msgspec.convert(_tidy(value, inspect.type_info(kind), key), kind)


def suggestion(word: str, choices: Collection[str]) -> str:
    """Suggest the choice of which the word may be a misspelling, or else list the choices."""
    close = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.65)
    close += [each for each in choices if word.lower().startswith(each) or each.startswith(word)]
    return f"Did you mean `{close[0]}`?" if close else f"Use one of {listing(choices, 50)}."


def refuse_keys(given: Mapping[str, Any], keys: Collection[str], key: str, why: str) -> None:
    """Raise an error that gives the reason `why` if one of the keys has a value."""
    for name in keys:
        if given.get(name) is not None:
            raise TokenmillError(f"{key}.{name}: this key {why}. Remove it.")


def _tidy(value: Any, kind: Any, key: str) -> Any:
    """Return the value in the one spelling that `msgspec` takes."""
    match kind:
        case inspect.UnionType():
            keyed = [each for each in kind.types if isinstance(each, inspect.StructType)]
            options = keyed if keyed and isinstance(value, Mapping) else kind.types
            return _tidy(value, options[0], key)
        case inspect.Metadata():
            title = (kind.extra_json_schema or {})["title"]
            return _tidy(_amount(value, title, key), kind.type, key)
        case inspect.StructType():
            return _struct(_mapping(value, key), kind, key)
        case inspect.DictType():
            entries = _mapping(value, key).items()
            return {name: _tidy(item, kind.value_type, f"{key}.{name}") for name, item in entries}
        case inspect.VarTupleType():
            items = value if isinstance(value, list | tuple) else [value]
            return [_tidy(item, kind.item_type, key) for item in items]
        case inspect.LiteralType():
            return _choice(str(value).strip().lower(), kind.values, key)
        case inspect.StrType():
            return _text(value, kind, key)
        case inspect.AnyType():
            return value
        case inspect.BoolType():
            return _choice(str(value).lower(), ("true", "false"), key) == "true"
    return _number(value, kind, key)


def _mapping(value: object, key: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise _wrong(key or "the settings", value, "keys with values, as in `key: value`")
    for name in value or {}:
        if type(name) not in (str, int):
            raise TokenmillError(f"{key}: YAML reads one of the names as {name}. Put it in quotes.")
    return {str(name): item for name, item in (value or {}).items()}


def _struct(given: dict[str, Any], kind: Any, key: str) -> dict[str, Any]:
    fields = {field.encode_name: field for field in kind.fields}
    prefix = f"{key}." if key else ""
    for name in given:
        if name not in fields:
            raise TokenmillError(f"{prefix}{name}: unknown key. {suggestion(name, fields)}")
    for name, field in fields.items():
        if field.required and given.get(name) is None:
            raise TokenmillError(f"{prefix}{name}: this key is required.")
    return {
        name: _tidy(value, fields[name].type, prefix + name)
        for name, value in given.items()
        if value is not None
    }


def _amount(value: object, kind: str, key: str) -> int:
    number = amount(value, kind)
    if number is None:
        raise _wrong(key, value, f"a {kind} such as {EXAMPLES[kind]}")
    return number


def _choice(value: str, choices: tuple[Any, ...], key: str) -> str:
    if value not in choices:
        raise _wrong(key, value, "one of " + ", ".join(choices))
    return value


def _text(value: object, kind: Any, key: str) -> str:
    if type(value) is int or isinstance(value, Path):
        return str(value)
    if not isinstance(value, str) or len(value) < (kind.min_length or 0):
        raise _wrong(key, value, "some text, in quotes if need be")
    return value


def _number(value: object, kind: Any, key: str) -> float:
    whole = isinstance(kind, inspect.IntType)
    bounds = {"at least": kind.ge, "above": kind.gt, "below": kind.lt}
    limits = " and ".join(f"{word} {at:,}" for word, at in bounds.items() if at is not None)
    error = _wrong(key, value, f"{'a whole number' if whole else 'a number'}, {limits}")
    try:
        number = int(str(value)) if whole else float(str(value))
    except ValueError:
        raise error from None
    above_floor = number >= kind.ge if kind.gt is None else number > kind.gt
    if not (above_floor and number < (kind.lt or 2**63)):
        raise error
    return number


def _wrong(key: str, value: object, expected: str) -> TokenmillError:
    return TokenmillError(f"{key}: expected {expected}, not {repr(value)[:80]}.")
