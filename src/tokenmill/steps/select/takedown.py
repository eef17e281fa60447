"""Finding the rows that the lists under `takedown` name."""

import json
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.readers.fields import as_text
from tokenmill.corpus.source import Selection
from tokenmill.corpus.where import listed_values
from tokenmill.settings import Settings
from tokenmill.storage.ragged import Array

# By field: how many values its list has, and the hashes of those that named a row.
Found = dict[str, tuple[int, list[int]]]


def unfiltered(register: str, settings: Settings) -> Selection:
    """Choose every readable row: the copies of a named row must go even if a filter drops that."""
    fields = tuple(settings.takedown)
    options = Selection.of(register, settings).options
    return Selection(register, replace(options, where=(), keep=fields, on_bad_row="skip"))


class Lists:
    """The lists of values, given by field as the paths of their files."""

    def __init__(self, paths: Mapping[str, str]) -> None:
        self._listed = {field: listed_values(path) for field, path in paths.items()}
        self._found: dict[str, set[str]] = {field: set() for field in paths}

    def name(self, batch: DocumentBatch) -> Array:
        """Tell which of the documents have a listed value."""
        named = np.zeros(len(batch.rows), bool)
        for field, listed in self._listed.items():
            for index, value in enumerate(batch.kept[field].to_pylist()):
                if value and (found := listed.intersection(_items(value))):
                    named[index] = True
                    self._found[field] |= found
        return named

    def found(self) -> Found:
        """Say which values have named a row so far, without spelling any."""
        return {
            field: (len(self._listed[field]), sorted(xxh3_64_intdigest(v.encode()) for v in values))
            for field, values in self._found.items()
        }


def _items(value: str) -> list[str]:
    """Return a kept value, and its items if it is a list, which is kept as JSON."""
    items = [value]
    if value.startswith("["):
        with suppress(ValueError, RecursionError):
            items += json.loads(value)
    return [(as_text(item) or "").strip() for item in items]
