"""The globs of `files` and `exclude`, which mean the same on disk, in S3 and on the Hub."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, takewhile

from tokenmill.errors import TokenmillError

_WILDCARD = re.compile(r"[*?[]")
_ESCAPED = re.compile(r"\[([*?[])\]")

# How many of the pattern's parts a path so far can have matched. Empty if it cannot match.
States = frozenset[int]


def split_fixed(parts: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split a pattern's parts into the plain names before its first wildcard, and the rest."""
    fixed = list(takewhile(lambda part: not _WILDCARD.search(_ESCAPED.sub("", part)), parts))
    return [_ESCAPED.sub(r"\1", part) for part in fixed], list(parts[len(fixed) :])


class Glob:
    """Matches a path one name at a time, so that a walk can tell which folders to enter.

    `*` stays within a name, `**` crosses folders, and a folder that matches stands for all that
    is in it. A wildcard does not match a leading dot.
    """

    def __init__(self, parts: Sequence[str]) -> None:
        self._parts = [*parts[:-1], "*", "**"] if list(parts[-1:]) == ["**"] else [*parts, "**"]
        self._patterns = [
            re.compile(("" if part[:1] == "." else r"(?!\.)") + fnmatch.translate(part))
            for part in self._parts
        ]
        self.start = self._past_stars([0])

    def step(self, states: States, name: str) -> States:
        """Return the states after one more name of a path."""
        return self._past_stars(
            at + (self._parts[at] != "**")
            for at in states
            if at < len(self._parts) and self._patterns[at].match(name)
        )

    def accepts(self, states: States) -> bool:
        """Tell whether a path that led to these states matches."""
        return len(self._parts) in states

    def matches(self, names: Iterable[str]) -> bool:
        """Tell whether the path with these names matches."""
        states = self.start
        for name in names:
            states = self.step(states, name)
        return self.accepts(states)

    def _past_stars(self, states: Iterable[int]) -> States:
        """Add the states that follow when a `**` matches nothing."""
        found = set()
        for at in states:
            found.add(at)
            while at < len(self._parts) and self._parts[at] == "**":
                found.add(at := at + 1)
        return frozenset(found)


class Excludes:
    """A register's `exclude`, for the files below `base`.

    A pattern without a slash matches a name at any depth. One with a slash starts at `base`, or is
    written like `files`, which means that it starts at `origin`.
    """

    def __init__(self, patterns: Sequence[str], base: str = "", origin: str = "") -> None:
        self._above = "".join(f"{name}/" for name in path_parts(base))
        from_base, from_root = [], []
        for pattern in patterns:
            # `pathspec` reads .gitignore's syntax, which escapes with a backslash.
            parts = path_parts(_ESCAPED.sub(r"\\\1", re.sub(r"[\\ ]", r"\\\g<0>", pattern)))
            if len(parts) > 1 and parts[-1] == "**":
                parts.pop()  # the folder itself, so that it is not even entered
            anywhere = "/" not in pattern.rstrip("/")
            from_base.append(["**", *parts] if anywhere else parts)
            # The folders above `base` are no part of a recipe, so `**` must not match those.
            if not anywhere and parts[:1] != ["**"]:
                start = [] if pattern.startswith("/") else path_parts(origin)
                while parts[:1] == [".."]:
                    start, parts = start[:-1], parts[1:]
                from_root.append([re.sub(r"\W", r"\\\g<0>", name) for name in start] + parts)
        self._from_base, self._from_root = _matcher(from_base), _matcher(from_root)

    def __contains__(self, name: str) -> bool:
        """Tell whether this path below `base`, or a folder that it lies in, is left out."""
        paths = accumulate(name.split("/"), "{}/{}".format)
        return any(self._from_base(path) or self._from_root(self._above + path) for path in paths)


def _matcher(patterns: list[list[str]]) -> Callable[[str], bool]:
    if not patterns:
        return lambda path: False
    from pathspec import PathSpec

    # Its `**` does not cross a newline, so NUL, which no name has, stands in for that.
    lines = ["/" + "/".join(parts).replace("\n", "\0") for parts in patterns if parts]
    try:
        spec = PathSpec.from_lines("gitignore", lines)
    except re.error as error:
        raise TokenmillError(f"`exclude`: a glob is invalid ({error.msg}).") from None
    return lambda path: spec.match_file(path.replace("\n", "\0"))


def path_parts(path: str) -> list[str]:
    """Split a path into its names."""
    return [part for part in path.split("/") if part not in ("", ".")]
