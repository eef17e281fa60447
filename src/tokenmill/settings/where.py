"""A register's `where`, checked and brought into one spelling: `{field: {test: operand}}`."""

import datetime
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tokenmill.errors import TokenmillError
from tokenmill.settings.parse import suggestion

Value = bool | int | float | str

_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_NUMBER = re.compile(r"\s*[+-]?(?:(\d{1,400})|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*", re.ASCII)


def parse_number(text: str) -> int | float | None:
    """Return the number that the text spells, if any. Whole numbers stay exact."""
    match = _NUMBER.fullmatch(text)
    return None if match is None else int(text) if match[1] else float(text)


def as_date(text: str) -> str | None:
    """Return the date, such as 2024-12-31, with which the text starts, if any."""
    try:
        return datetime.date.fromisoformat(text[:10]).isoformat() if _DATE.match(text) else None
    except ValueError:  # such as 2024-31-12
        return None


def checked_where(where: Mapping[str, Any], key: str) -> dict[str, dict[str, Any]]:
    """Check each test, and return them sorted. `key` names the setting in errors."""
    return {field: _tests(given, f"{key}.{field}") for field, given in sorted(where.items())}


def _tests(given: object, key: str) -> dict[str, Any]:
    tests = given if isinstance(given, Mapping) and given else {"in": given}
    for name in tests:
        if name not in _OPERANDS:
            raise TokenmillError(
                f"{key}.{name}: unknown test. {suggestion(str(name), _OPERANDS)} "
                "Name a nested field with a dot, as in `meta.url`."
            )
    checked = {name: _OPERANDS[name](tests[name], key) for name in sorted(tests)}
    if checked.keys() >= {"min", "max"}:
        low, high = checked["min"], checked["max"]
        if isinstance(low, str) != isinstance(high, str) or low > high:
            raise TokenmillError(f"{key}: nothing is at least {low} and at most {high}.")
    return checked


def _values(given: object, key: str) -> list[Value]:
    items = given if isinstance(given, list | tuple) and given else [given]
    return sorted((_value(item, key) for item in items), key=repr)


def _value(given: object, key: str) -> Value:
    if type(given) is datetime.date:
        return given.isoformat()
    if isinstance(given, int | str) or (isinstance(given, float) and math.isfinite(given)):
        return given
    raise TokenmillError(
        f"{key}: expected text, a number, true or false, or a list of them, "
        f"not {'null' if given is None else repr(given)[:80]}."
    )


def _bound(given: object, key: str) -> Value:
    value = _value(given, key) if isinstance(given, datetime.date | int | float | str) else ""
    if isinstance(value, str) and as_date(value) == value:
        return value
    # YAML reads 1e-3 as text.
    number = parse_number(str(value))
    if number is None or abs(number) == math.inf:
        raise TokenmillError(
            f"{key}: `min` and `max` take a number, or a date such as 2024-12-31, "
            f"not {repr(given)[:80]}."
        )
    return number


def _file(given: object, key: str) -> str:
    if not given or not isinstance(given, str | Path):
        raise TokenmillError(
            f"{key}: `not_in` takes the name of a file with a value a line. For a list, use `not`."
        )
    return str(given)


_OPERANDS: dict[str, Callable[[object, str], Any]] = {
    "in": _values,
    "not": _values,
    "min": _bound,
    "max": _bound,
    "not_in": _file,
}
