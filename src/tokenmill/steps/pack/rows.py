"""The shuffle's second pass: sort one bucket, cut it into rows, and write them as one file."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tokenmill.results.pack import PackFile, RowGroups
from tokenmill.steps.pack import shuffle
from tokenmill.steps.pack.plan import PackPlan, for_each_pack
from tokenmill.steps.pack.shuffle import TaggedIds
from tokenmill.steps.pack.specs import PackRowSpec
from tokenmill.storage import tables
from tokenmill.storage.ragged import Array, Ragged, id_dtype, offsets_of
from tokenmill.tasks import TaskContext, step
from tokenmill.tokenizer.definition import Definition

# `fit` reorders only within a window, which ends with the document that reaches a limit.
# These are part of the format.
WINDOW_TOKENS = 1 << 23
WINDOW_ROWS = 1 << 16
WINDOW_DOCUMENTS = 1 << 18


class Arranged(NamedTuple):
    """Row `i` holds pieces `bounds[i]` to `bounds[i + 1]`, and then padding."""

    pieces: TaggedIds
    bounds: Array

    def select(self, rows: Array) -> "Arranged":
        """Return the rows for which `rows` is true."""
        counts = np.diff(self.bounds)
        chosen = np.flatnonzero(np.repeat(rows, counts))
        return Arranged(self.pieces.take(chosen), offsets_of(counts[rows]))


def concat(stream: Iterable[TaggedIds], length: int, start: int, stop: int) -> Iterator[Arranged]:
    """Cut the rows that begin in tokens `start` to `stop`. `stream` begins at token `start`."""
    skip = -start % length
    wanted = max(0, stop + -stop % length - start - skip)
    held: list[TaggedIds] = []
    for batch in stream:
        skipped, batch = batch.cut_at(skip)
        skip -= skipped.tokens
        batch, _ = batch.cut_at(wanted)
        wanted -= batch.tokens
        batch = TaggedIds.concatenate([*held, batch])
        whole, rest = batch.cut_at(batch.tokens // length * length)
        held = [rest]
        if whole.rows:
            yield _cut_into_rows(whole, length)
    if held and held[0].rows:
        yield _cut_into_rows(held[0], length)


def _cut_into_rows(documents: TaggedIds, length: int) -> Arranged:
    starts = np.arange(0, documents.tokens, length)
    pieces = documents.cut(starts)
    return Arranged(pieces, np.append(np.searchsorted(pieces.ids.offsets, starts), pieces.rows))


def fit(stream: Iterable[TaggedIds], length: int) -> Iterator[Arranged]:
    """Fill rows by best fit, longest piece first. A row takes the position of its first piece."""
    for window in _windows(stream, min(WINDOW_TOKENS, WINDOW_ROWS * length)):
        pieces = _cut_long(window, length)
        # Epoch by epoch, or the repeats of a document would be laid side by side.
        order = np.lexsort((-pieces.ids.lengths, pieces.tags["epoch"]))
        openers = np.empty(pieces.rows, np.int64)
        openers[order] = order[best_fit(pieces.ids.lengths[order].tolist(), length)]
        counts = np.bincount(openers)
        order = order[np.argsort(openers[order], kind="stable")]
        yield Arranged(pieces.take(order), offsets_of(counts[counts > 0]))


def _windows(stream: Iterable[TaggedIds], tokens: int) -> Iterator[TaggedIds]:
    held: list[TaggedIds] = []
    tokens_left, rows_left = tokens, WINDOW_DOCUMENTS
    for batch in stream:
        while batch.rows:
            stop = min(int(np.searchsorted(batch.ids.offsets, tokens_left)), rows_left, batch.rows)
            held.append(batch.slice(0, stop))
            batch = batch.slice(stop, batch.rows)
            tokens_left -= held[-1].tokens
            rows_left -= stop
            if tokens_left <= 0 or not rows_left:
                window, held = TaggedIds.concatenate(held), []
                tokens_left, rows_left = tokens, WINDOW_DOCUMENTS
                yield window
    if held:
        yield TaggedIds.concatenate(held)


def _cut_long(documents: TaggedIds, length: int) -> TaggedIds:
    """A document longer than a row becomes whole rows and a remainder."""
    cuts = (documents.ids.lengths - 1) // length
    nth = np.arange(cuts.sum()) - np.repeat(offsets_of(cuts)[:-1], cuts) + 1
    return documents.cut(np.repeat(documents.ids.offsets[:-1], cuts) + nth * length)


def best_fit(sizes: list[int], length: int) -> list[int]:
    """Put each piece in the fullest row that has room; name each row by its first piece."""
    rooms: list[int] = []  # sorted, each once
    rows: dict[int, list[int]] = {}  # by the room that they have left
    chosen = []
    for piece, size in enumerate(sizes):
        at = bisect_left(rooms, size)
        if at == len(rooms):
            row, room = piece, length
        else:
            room = rooms[at]
            row = rows[room].pop()
            if not rows[room]:
                del rooms[at], rows[room]
        chosen.append(row)
        if room := room - size:
            if room not in rows:
                insort(rooms, room)
            rows.setdefault(room, []).append(row)
    return chosen


class WriteResult(Struct):
    """What `write_pack` tells the task that describes the pack."""

    file: PackFile
    row_groups: RowGroups
    # The rows that were not written because they have no label, and their tokens by source.
    unlabelled_rows: int
    unlabelled_tokens: list[tuple[int, int]]


def schema(ids: np.dtype[np.unsignedinteger], *, masks: bool) -> pa.Schema:
    """Return the columns of a pack's Parquet files."""
    columns = {
        "input_ids": pa.from_numpy_dtype(ids),
        **({"assistant_masks": pa.uint8()} if masks else {}),
        "seq_lengths": pa.int32(),
        "source_ids": pa.int32(),
        "source_rows": pa.int64(),
        "source_offsets": pa.int64(),
    }
    return pa.schema([(name, pa.list_(kind)) for name, kind in columns.items()])


def eos_id(tokenizer: Definition) -> int:
    """Return the id that ends a plain document, which is not an instruct model's end of turn."""
    assert tokenizer.document_end is not None, "there are no bins without one"
    return tokenizer.added[tokenizer.document_end]


def pad_id(tokenizer: Definition) -> int:
    """Return the id that pads a row: the eos if there is no pad token."""
    return eos_id(tokenizer) if tokenizer.pad is None else tokenizer.added[tokenizer.pad]


@step(for_each_pack(PackPlan.writers), stage="pack", version=2)
def write_pack(context: TaskContext, spec: PackRowSpec) -> WriteResult:
    """Write one bucket's rows. Rows with no label are counted and left out."""
    tokenizer = Definition.load(context.inputs("tokenizer")[0].parent)
    columns, pad = schema(id_dtype(tokenizer.vocab_size), masks=spec.masks), pad_id(tokenizer)
    path, groups = context.output("rows"), RowGroups()
    dropped_rows, dropped_tokens = 0, Counter[int]()

    def note_group(group: Sequence[Any]) -> None:
        groups.add(dict(zip(columns.names, group, strict=True)))

    with tables.write_table(path, columns, on_group=note_group) as writer:
        for arranged in _arrange(context, spec):
            if not (labelled := _has_label(arranged)).all():
                dropped = arranged.select(~labelled).pieces
                sources = dropped.tags["source"]
                for source in np.unique(sources).tolist():
                    dropped_tokens[source] += int(dropped.ids.lengths[sources == source].sum())
                dropped_rows += int(np.count_nonzero(~labelled))
                arranged = arranged.select(labelled)
            writer.write(*_columns(arranged, spec.sequence_length, pad))
    context.tables[path], content = writer, writer.content.hexdigest()
    file = PackFile(path.name, sum(groups.rows), content)
    return WriteResult(file, groups, dropped_rows, sorted(dropped_tokens.items()))


def _has_label(arranged: Arranged) -> Array:
    """Tell whether each row has a token that is neither masked nor the first of its piece.

    A batch of rows without one gives a loss of NaN.
    """
    pieces, bounds = arranged
    if pieces.masks is None:
        labelled = pieces.ids.lengths > 1
    else:
        starts, masks = pieces.masks.offsets[:-1], pieces.masks.values.copy()
        masks[starts] = 0
        labelled = np.maximum.reduceat(masks, starts)
    return np.asarray(np.maximum.reduceat(labelled, bounds[:-1]) > 0)


def _arrange(context: TaskContext, spec: PackRowSpec) -> Iterator[Arranged]:
    if spec.mode == "fit":
        return fit(shuffle.stream(context), spec.sequence_length)
    number, sizes = shuffle.bucket_sizes(context)
    start, stop = offsets_of(sizes[:, 1])[number : number + 2].tolist()
    return concat(shuffle.stream(context, lookahead=True), spec.sequence_length, start, stop)


def _columns(arranged: Arranged, length: int, pad: int) -> list[Ragged]:
    pieces, bounds = arranged
    used = np.diff(pieces.ids.offsets[bounds])
    columns = [_padded(pieces.ids.values, used, length, pad)]
    if pieces.masks is not None:
        columns.append(_padded(pieces.masks.values, used, length, 0))
    origins = [pieces.tags[name].copy() for name in ("source", "row", "offset")]
    lengths = pieces.ids.lengths.astype(np.int32)
    return columns + [Ragged(values, bounds) for values in (lengths, *origins)]


def _padded(values: Array, used: Array, length: int, pad: int) -> Ragged:
    rows = np.full((len(used), length), pad, values.dtype)
    rows[np.arange(length) < used[:, None]] = values
    return Ragged(rows.ravel(), np.arange(len(used) + 1) * length)
