"""The shuffle's second pass: sort one bucket, and write it as one of the pack's files."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tokenmill.results.checksums import RowGroups
from tokenmill.results.pack import PackFile
from tokenmill.steps.pack import arrange, shuffle
from tokenmill.steps.pack.arrange import Arranged
from tokenmill.steps.pack.plan import PackPlan, for_each_pack
from tokenmill.steps.pack.specs import WriteSpec
from tokenmill.storage import tables
from tokenmill.storage.ragged import Array, Ragged, id_dtype
from tokenmill.tasks import TaskContext, step
from tokenmill.tokenizer.definition import Definition


class WriteResult(Struct):
    file: PackFile
    row_groups: RowGroups
    unlabelled: int  # rows that give no loss


def schema(ids: np.dtype[np.unsignedinteger], *, masks: bool) -> pa.Schema:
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
    assert tokenizer.eos is not None, "there are no bins without one"
    return tokenizer.added[tokenizer.eos]


def pad_id(tokenizer: Definition) -> int:
    """The id that pads a row: the eos if there is no pad token, which only `concat` allows."""
    return eos_id(tokenizer) if tokenizer.pad is None else tokenizer.added[tokenizer.pad]


@step(
    for_each_pack(PackPlan.writers),
    stage="pack",
    version=1,
    wildcards=("pack", "split", "bucket"),
    artefacts=("packed",),
)
def write_pack(context: TaskContext, spec: WriteSpec) -> WriteResult:
    tokenizer = Definition.load(context.root / "tokenizer")
    columns, pad = schema(id_dtype(tokenizer.vocab_size), masks=spec.masks), pad_id(tokenizer)
    path, groups, unlabelled = context.output("rows"), RowGroups(), 0

    def note_group(group: Sequence[Any]) -> None:
        groups.add(dict(zip(columns.names, group, strict=True)))

    with tables.write_table(path, columns, on_group=note_group) as writer:
        for arranged in _arrange(context, spec):
            writer.write(*_columns(arranged, spec.sequence_length, pad))
            unlabelled += _rows_without_label(arranged)
    context.tables[path], content = writer, writer.content.hexdigest()
    return WriteResult(PackFile(path.name, sum(groups.rows), content), groups, unlabelled)


def _rows_without_label(arranged: Arranged) -> int:
    """Count the rows in which every token is masked, or is the first of its piece."""
    pieces, bounds = arranged
    if pieces.masks is None:
        labelled = pieces.ids.lengths > 1
    else:
        starts, masks = pieces.masks.offsets[:-1], pieces.masks.values.copy()
        masks[starts] = 0
        labelled = np.maximum.reduceat(masks, starts)
    return int(np.count_nonzero(np.maximum.reduceat(labelled, bounds[:-1]) == 0))


def _arrange(context: TaskContext, spec: WriteSpec) -> Iterator[Arranged]:
    if spec.mode == "fit":
        return arrange.fit(shuffle.stream(context, spec.bucket), spec.sequence_length)
    sizes = [size.tokens for size in shuffle.sizes(context, spec.bucket)]
    start = sum(sizes[: spec.bucket.number])
    stream = shuffle.stream(context, spec.bucket, lookahead=True)
    return arrange.concat(stream, spec.sequence_length, start, start + sizes[spec.bucket.number])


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
    offsets = np.arange(len(used) + 1) * length
    if len(values) == offsets[-1]:
        return Ragged(values, offsets)
    rows = np.full((len(used), length), pad, values.dtype)
    rows[np.arange(length) < used[:, None]] = values
    return Ragged(rows.ravel(), offsets)
