"""A register's `where`: which rows pass, by the values of their fields."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from tokenmill.corpus.readers import faults
from tokenmill.corpus.readers.fields import as_number, as_text
from tokenmill.corpus.source import Condition
from tokenmill.errors import TokenmillError
from tokenmill.settings.where import Value, as_date
from tokenmill.storage.files import stamp

# Whether a value passes, or None if the test cannot compare a value of that kind.
Test = Callable[[object], bool | None]

# YAML reads all of these as booleans, so `language: no` has to match Norwegian.
_BOOLEAN_WORDS = {True: ("true", "yes", "on"), False: ("false", "no", "off")}


class RowFilter:
    """All of a register's conditions, for the rows of the file at `path`."""

    def __init__(self, conditions: Sequence[Condition], path: str) -> None:
        self._tests = [(each.field, _test_of(each, path)) for each in conditions]
        self._names = [f"where.{each.field}.{each.test}" for each in conditions]

    def failure(self, row: Mapping[str, object]) -> str | None:
        """Name the first test that the row fails, if any.

        It is a bad row if its fate depends on a value that cannot be compared.
        """
        verdicts = [test(row.get(field)) for field, test in self._tests]
        if False in verdicts:
            return self._names[verdicts.index(False)]
        if None in verdicts:
            field, _ = self._tests[verdicts.index(None)]
            if isinstance(fault := row[field], faults.Fault):
                raise faults.BadRow(fault, f"({field})")
            raise faults.BadRow(faults.INCOMPARABLE, f"({field} is {as_text(row[field])!r:.60})")
        return None

    def failures(self, columns: Mapping[str, Sequence[object]]) -> list[str | None] | None:
        """Test many rows. Return None if some may be bad, so that each needs `failure`."""
        verdicts = [list(map(test, columns[field])) for field, test in self._tests]
        if any(None in found for found in verdicts):
            return None
        rows = zip(*verdicts, strict=True)
        return [None if all(row) else self._names[row.index(False)] for row in rows]


def _test_of(condition: Condition, path: str) -> Test:
    """Make a condition's test. A list matches if one of its items does."""
    matches = _MATCHERS[condition.test](*condition.operands)
    negated = condition.test in ("not", "not_in")

    def test(value: object) -> bool | None:
        if isinstance(value, dict | faults.Fault):
            return None
        if not isinstance(value, list):
            return not matches(value) if negated else matches(value)
        # Arrow gives the entries of a map as tuples.
        if nested := [item for item in value if isinstance(item, list | dict | tuple)]:
            last = len(nested[0]) - 1 if isinstance(nested[0], list) and nested[0] else "KEY"
            raise TokenmillError(
                f"{path}: `where.{condition.field}` tests nested lists or objects, such as "
                f"{as_text(value)!s:.60}.\nName one item, as in `{condition.field}.0.{last}`."
            )
        verdicts = list(map(matches, value))
        return None if None in verdicts and not any(verdicts) else any(verdicts) != negated

    return test


def _one_of(*operands: Value) -> Test:
    texts = {each for each in operands if isinstance(each, str)}
    words = {word for each in operands if isinstance(each, bool) for word in _BOOLEAN_WORDS[each]}
    numbers = {each for each in operands if not isinstance(each, str | bool)}

    def test(value: object) -> bool:
        text = as_text(value)
        return text in texts or bool(
            (numbers and as_number(value) in numbers)
            or (words and text and text.strip().lower() in words)
        )

    return test


def _within(compare: Callable[[Any, Any], bool], bound: Value) -> Test:
    convert = _as_date if isinstance(bound, str) else as_number

    def test(value: object) -> bool | None:
        if (found := convert(value)) is not None:
            return compare(found, bound)
        is_missing = (as_text(value) or "").strip().lower() in ("", "nan")
        return False if is_missing else None

    return test


def _as_date(value: object) -> str | None:
    return as_date((as_text(value) or "").lstrip())


def _listed_in(path: str) -> Test:
    listed = listed_values(path)
    return lambda value: (as_text(value) or "").strip() in listed


def listed_values(path: str) -> frozenset[str]:
    """Return the values in a file that `not_in` or `takedown` names."""
    try:
        return _lines(path, stamp(Path(path).expanduser().stat()))
    except OSError as error:
        raise TokenmillError(f"{path}: this list cannot be read ({error.strerror}).") from None


@lru_cache(8)
def _lines(path: str, _stamp: str) -> frozenset[str]:
    """Read a file's stripped lines. They are cached, as a job may read many inputs."""
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            # Lists that were joined with `cat` have byte-order marks inside.
            return frozenset(filter(None, (line.lstrip("\ufeff").strip() for line in file)))
    except UnicodeDecodeError:
        raise TokenmillError(f"{path}: this list is not UTF-8 text. Save it as UTF-8.") from None


# For each test, what makes a matcher of single values from the operands in the settings.
_MATCHERS: dict[str, Callable[..., Test]] = {
    "in": _one_of,
    "not": _one_of,
    "min": partial(_within, operator.ge),
    "max": partial(_within, operator.le),
    "not_in": _listed_in,
}
