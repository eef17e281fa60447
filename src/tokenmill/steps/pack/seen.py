"""Listing the documents that a model has seen before a pack, from the rows of the one before it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from tokenmill.errors import TokenmillError
from tokenmill.results.history import (
    SEEN,
    SEEN_SCHEMA,
    History,
    KnownSource,
    load_history,
    read_seen,
)
from tokenmill.results.pack import SplitReader
from tokenmill.steps.pack.plan import PackPlan, for_each_pack
from tokenmill.steps.pack.specs import SeenSpec, TrainedRegister
from tokenmill.storage import tables
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tasks import TaskContext, step
from tokenmill.tokenizer.definition import Definition

_COLUMNS = ["source_ids", "source_rows", "source_offsets", "seq_lengths"]
BLOCK_TOKENS = 1 << 22  # the rows of so many are read at a time; part of the format


def known_sources(context: TaskContext, trained: dict[str, TrainedRegister]) -> list[KnownSource]:
    """Return the sources of a pack's training split, with the hashes that the run found."""
    return [
        KnownSource(name, source, context.upstream[task].sha256[source], register.reading)
        for name, register in trained.items()
        for source, task in register.hashed_by.items()
    ]


@step(for_each_pack(PackPlan.listers), stage="pack", version=1)
def list_seen(context: TaskContext, spec: SeenSpec) -> History:
    """Write what came before the earlier pack, and what its first rows hold.

    The history that this returns lacks only the hash of the new pack.
    """
    key = f"pack.{context.task.wildcards['pack']}.after"
    folder = Path(spec.stored) if spec.stored else context.inputs("earlier")[0].parent
    history, older = load_history(folder)
    split = SplitReader(folder, _COLUMNS)
    split.pack.read("tokenizer/tokenizer.json")
    ours = Definition.load(context.inputs("tokenizer")[0].parent)
    if Definition.load(folder / "tokenizer").json != ours.json:
        raise TokenmillError(
            f"{key}: {folder} was made with another tokenizer, and a model cannot change its own."
            f"\nSet `tokenizer: {{from: {folder / 'tokenizer'}}}`."
        )
    if (rows := split.rows if spec.rows is None else spec.rows) > split.rows:
        raise TokenmillError(
            f"{key}.rows: {folder} has only {split.rows:,} training rows. Give the steps times "
            "the rows of a step, or leave `rows` out to go on from its end."
        )
    sources = _renamed(key, history.sources, known_sources(context, spec.trained), spec.resting)
    parts = [read_seen(folder / SEEN)] if history.seen_sha256 else []
    if parts and not _is_intact(folder / SEEN, history.seen_sha256):
        raise TokenmillError(f"{folder / SEEN} is missing or damaged. Copy the pack again.")
    for earlier in (SplitReader(path, _COLUMNS) for path in older):
        parts.append(_seen_in(earlier, earlier.rows, history.sources))
    parts.append(_seen_in(split, rows, history.sources))
    with tables.write_table(context.output("seen"), SEEN_SCHEMA) as writer:
        for ids, source_rows in (batch for part in parts for batch in part):
            numbers, counts = np.unique(ids, return_counts=True)
            by_source = source_rows[np.lexsort((source_rows, ids))]
            writer.write(Ragged(by_source, offsets_of(counts)), numbers.astype(np.int32))
    context.tables[context.output("seen")] = writer
    return History("", sources, writer.content.hexdigest())


def _is_intact(path: Path, content_sha256: str | None) -> bool:
    try:
        return tables.content_sha256(path) == content_sha256
    except (pa.ArrowException, OSError, ValueError):
        return False


def _renamed(
    key: str, earlier: list[KnownSource], now: list[KnownSource], resting: list[str]
) -> list[KnownSource]:
    """Return the earlier sources under today's names and in their places, and then the new ones.

    A further folder in a register's globs renames its sources, so a file is also known by its hash.
    """
    current = {(each.register, each.source): each for each in now}
    named = {(each.register, each.source) for each in earlier}
    new = [each for name, each in current.items() if name not in named]
    by_content = defaultdict(list)
    for each in reversed(new):
        by_content[each.sha256, each.reading].append(each)
    sources = []
    for old in earlier:
        found = current.get((old.register, old.source))
        if found and found != old:
            changed = "its bytes" if found.sha256 != old.sha256 else "the keys that read it"
            raise TokenmillError(
                f"{key}: the rows of {old.source} in register {old.register} may have moved, "
                f"since {changed} have changed.\nUndo that. Put new text into new files, and "
                "leave rows out with `takedown` or `where`."
            )
        same = [] if found or old.register in resting else by_content[old.sha256, old.reading]
        sources.append(same.pop() if same else old)
    return list(dict.fromkeys(sources + new))


def _seen_in(
    split: SplitReader, rows: int, sources: list[KnownSource]
) -> Iterator[tuple[Array, Array]]:
    """Yield a document's source id and row for each time that the first `rows` rows have it."""
    places = {(each.register, each.source): place for place, each in enumerate(sources)}
    own = msgspec.json.decode(split.pack.read("sources.json"))
    numbers = np.array([places.get((each["register"], each["source"]), -1) for each in own])
    length, files = split.description.sequence_length, split.description.splits["train"]
    last_file = max(s for s in accumulate((file.rows for file in files), initial=0) if s <= rows)
    before, ahead = np.full((3, 1), -1), Counter[tuple[int, int]]()
    for start in range(0, rows, block := BLOCK_TOKENS // length):
        columns = split.read(start, min(start + block, rows))
        ids, source_rows, offsets, lengths = (columns[name].values for name in _COLUMNS)
        ids = numbers[ids]
        if split.description.mode == "concat":
            # Not by the offset alone: a document's start may have been in a row with no label.
            ends = np.hstack([before, [ids, source_rows, offsets + lengths]])
            (last_id, last_row, last_end), before = ends[:, :-1], ends[:, -1:]
            first = (ids != last_id) | (source_rows != last_row) | (offsets < last_end)
        else:
            # A long document's remainder may lie in an earlier row of the file than its start.
            first, whole = offsets == 0, lengths == length
            counts = columns["seq_lengths"].lengths
            row = start + np.repeat(np.arange(len(counts)), counts)
            for sign, chosen in ((1, ~first & ~whole), (-1, first & whole)):
                for at in np.flatnonzero(chosen & (row >= last_file)):
                    ahead[ids[at], source_rows[at]] += sign
        yield ids[first], source_rows[first]
    ids, source_rows = np.array(list(ahead.elements()), np.int64).reshape(-1, 2).T
    yield ids, source_rows


def count_seen(path: Path, numbers: Array, documents: Array) -> Array:
    """Return how often `seen.parquet` lists each of these documents, as `document_keys` names them.

    `numbers` turns the file's source ids into the pack's, or into -1.
    """
    order = np.argsort(documents)
    ordered, times = documents[order], np.zeros(len(documents), np.uint16)
    for ids, rows in read_seen(path) if len(documents) else ():
        wanted = document_keys(numbers[ids], rows)
        found = np.searchsorted(ordered, wanted).clip(max=len(ordered) - 1)
        np.add.at(times, order[found[ordered[found] == wanted]], 1)
    return times


def document_keys(sources: Array, rows: Array) -> Array:
    """Name each document by one number, from that of its source and its row."""
    return np.asarray(sources.astype(np.int64) << 40 | rows)
