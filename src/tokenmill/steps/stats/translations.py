"""Reading whole groups of translations from a register, in bounded memory."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from tokenmill.corpus.documents import DocumentStream
from tokenmill.corpus.source import Source
from tokenmill.steps.stats.plan import Translations

# Part of the format of stats/language_costs.json.
KEPT_BYTES = 32_000_000


class Row(NamedTuple):
    """One translation. Rows of the same `group` say the same thing."""

    language: str
    group: bytes
    text: bytes


def whole_groups(rows: Iterable[Row]) -> list[list[Row]]:
    """Return the groups with the lowest hashes that fit in `KEPT_BYTES`, and at least one."""
    groups: dict[tuple[int, bytes], list[Row]] = {}
    worst_first: list[tuple[int, bytes]] = []
    dropped, size = None, 0
    for row in rows:
        key = (-xxh3_64_intdigest(row.group), row.group)
        if dropped and key <= dropped:
            continue
        if key not in groups:
            heapq.heappush(worst_first, key)
        groups.setdefault(key, []).append(row)
        size += len(row.text)
        while size > KEPT_BYTES and len(groups) > 1:
            dropped = heapq.heappop(worst_first)
            size -= sum(len(each.text) for each in groups.pop(dropped))
    return list(groups.values())


def labelled_rows(
    register: Translations, sources: Iterable[Source], removed: Iterable[Path]
) -> Iterator[Row]:
    """Yield the documents that have both a language and a group, and are in no `removed` list."""
    labels = register.selection.keep
    for _, batch, _ in DocumentStream(register.selection, sources, removed=removed):
        texts = list(map(bytes, batch.texts.views()))
        if batch.turns is not None:
            texts = [b"\n".join(texts[a:b]) for a, b in pairwise(batch.turns.tolist())]
        languages, groups = (batch.kept[label].to_pylist() for label in labels)
        for language, group, text in zip(languages, groups, texts, strict=True):
            if language and group:
                yield Row(language, group.encode(), text)
