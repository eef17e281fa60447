"""The sample's Parquet files as batches of text, for threads that each unpack their own."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pyarrow.parquet as pq

from tokenmill.storage.ragged import Ragged
from tokenmill.storage.tables import read_group
from tokenmill.tasks import TaskContext
from tokenmill.tokenizer.training import marks


class Sample:
    """Some registers' samples. It notes their combining marks as they are read, to save a pass."""

    def __init__(self, context: TaskContext, registers: Sequence[str], normalizer: str) -> None:
        files = {path.stem: path for path in context.inputs("sample")}
        self._paths = {register: files[register] for register in registers if register in files}
        self._normalizer = normalizer
        self._seen: dict[str, dict[int, tuple[int, int]]] = {name: {} for name in registers}

    def readers(self) -> Iterator[Callable[[], Ragged]]:
        for register, path in self._paths.items():
            footer = pq.read_metadata(path)
            for group in range(footer.num_row_groups):
                yield partial(self._read, register, footer, group)

    def batches(self) -> Iterator[Ragged]:
        return (read() for read in self.readers())

    def mark_shares(self) -> dict[str, float]:
        """For each register that was read, the share of its bytes that marks take."""
        return {
            register: sum(marked for marked, _ in groups.values()) / size
            for register, groups in self._seen.items()
            if (size := sum(size for _, size in groups.values()))
        }

    def _read(self, register: str, footer: pq.FileMetaData, group: int) -> Ragged:
        with pq.ParquetFile(self._paths[register], metadata=footer) as file:
            (batch,) = read_group(file, group, ["text"])
        assert isinstance(batch, Ragged)
        self._seen[register][group] = marks.marked_bytes(batch, self._normalizer), len(batch.values)
        return batch
