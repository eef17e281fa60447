"""A first guess at which members of an archive to read, and how."""

import glob
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from tokenmill.cli.init.guess import Choice, Choices, guess
from tokenmill.cli.init.names import ABOUT, ending_of, use_of
from tokenmill.corpus.formats import ARCHIVES, format_of
from tokenmill.corpus.readers.archive import members
from tokenmill.corpus.readers.streams import IsTar
from tokenmill.corpus.source import Source
from tokenmill.errors import TokenmillError

_MEMBERS = 200  # to look at
_MOST_BYTES = 200 * 10**6  # to step over meanwhile


def guess_any(source: Source, chosen: Choices) -> Choice | None:
    """Guess how to read a file or an archive, or return None if it has no rows."""
    if format_of(source.path) not in ARCHIVES:
        with suppress(IsTar):
            return guess(source, chosen)
    sizes: Counter[Choice | None] = Counter()
    names: dict[Choice | None, list[Path]] = defaultdict(list)
    for member in islice(members(source.path), _MEMBERS):
        name, choice = Path(member.name), None
        with suppress(TokenmillError, UnicodeError):
            choice = None if ABOUT.fullmatch(name.name) else guess_any(member, chosen)
        sizes[choice] += member.size
        names[choice].append(name)
        if sizes.total() > _MOST_BYTES:
            break
    if not (best := max(filter(None, sizes), key=sizes.__getitem__, default=None)):
        return None
    if len(set(map(use_of, names[best]))) > 1:
        raise TokenmillError(f"{source.path}: it holds several splits. Extract it.")
    # A test split may follow where we stopped looking.
    has_more = sizes.total() > _MOST_BYTES or sum(map(len, names.values())) == _MEMBERS
    only_train = has_more and all("train" in str(name) for name in names[best])
    if len(names) == 1 and not only_train:
        return best
    start = "*train*" if only_train else "*"
    globs = sorted({start + glob.escape(ending_of(name)) for name in names[best]})
    return best._replace(options=replace(best.options, members=(*globs, *best.options.members)))
