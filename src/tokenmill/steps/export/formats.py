"""The trainers' formats of ids: a writer for each, and the table that names them."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import IO, ClassVar

import numpy as np

from tokenmill.settings.types import Format
from tokenmill.storage.ragged import Ragged, offsets_of

_STEP = 1 << 20  # index entries at a time


class Writer:
    """Writes ids to the first of its files. A format adds its header or index to that."""

    suffixes: ClassVar[tuple[str, ...]]  # of `files`, in order
    id_bits: ClassVar[int] = 32  # at most
    max_tokens: ClassVar[int] = 2**63  # in one file
    if_empty: ClassVar[str] = ""  # the warning for a file with no tokens, if its trainer minds

    def __init__(self, files: Sequence[IO[bytes]], width: int) -> None:
        """`width` is the bytes of an id."""
        self.files, self.width = files, width
        self.documents = self.tokens = 0

    @staticmethod
    def clear_cache(prefix: Path) -> None:
        """Remove what the trainer derived from the files that are about to be replaced."""

    def write(self, ids: Ragged) -> None:
        """Append whole documents."""
        self.index(ids)
        # No id reaches 2^31, so these bytes are also Megatron's int32.
        self.files[0].write(ids.values.astype(f"<u{self.width}", copy=False).data)
        self.documents += ids.rows
        self.tokens += len(ids.values)

    def index(self, ids: Ragged) -> None:
        """Add documents to the format's index, before their ids are written."""

    def finish(self) -> None:
        """Write what is known only at the end."""


class Datatrove(Writer):
    """`.ds.index`: where each document ends. `.ds.metadata`: the tokenizer, and the tokens."""

    suffixes = (".ds", ".ds.index", ".ds.metadata")

    def index(self, ids: Ragged) -> None:
        """Append the token at which each document ends."""
        self.files[1].write((self.tokens + ids.offsets[1:]).astype("<u8").data)

    def finish(self) -> None:
        """Write the metadata file."""
        # nanotron loads the tokenizer by this name. The last line is only for people.
        lines = f"tokenizer|{self.width}\n{self.tokens}\n{self.tokens:,} tokens"
        self.files[2].write(lines.encode())


class Llmc(Writer):
    """A header of 256 int32, with a magic number, a version and the count, and then the ids."""

    suffixes = (".bin",)
    id_bits = 16
    max_tokens = 2**31 - 1
    if_empty = "llm.c stops at such a file. Leave it out of the pattern that you give llm.c."
    HEADER = struct.Struct("<3i1012x")

    def __init__(self, files: Sequence[IO[bytes]], width: int) -> None:
        super().__init__(files, width)
        files[0].seek(self.HEADER.size)

    def finish(self) -> None:
        """Fill in the header, now that the count is known."""
        self.files[0].seek(0)
        self.files[0].write(self.HEADER.pack(20240520, 1, self.tokens))


class Megatron(Writer):
    """`.idx`: a header, each document's length, its byte offset, and the numbers 0 to N."""

    suffixes = (".bin", ".idx")
    HEADER = struct.Struct("<9sQBQQ")

    def __init__(self, files: Sequence[IO[bytes]], width: int) -> None:
        super().__init__(files, width)
        files[1].seek(self.HEADER.size)

    @staticmethod
    def clear_cache(prefix: Path) -> None:
        """Remove Megatron's cached indices. It finds them by path, whatever the files now hold."""
        for folder in prefix.glob("cache/*Dataset_indices"):
            for path in folder.glob(f"*-{folder.name.removesuffix('_indices')}-*"):
                path.unlink(missing_ok=True)

    def index(self, ids: Ragged) -> None:
        """Append the documents' lengths."""
        self.files[1].write(ids.lengths.astype("<i4").data)

    def finish(self) -> None:
        """Fill in the header, and derive the offsets from the lengths that were written."""
        index, count, before = self.files[1], self.documents, 0
        index.seek(0)
        dtype = 8 if self.width == 2 else 4
        index.write(self.HEADER.pack(b"MMIDIDX\0\0", 1, dtype, count, count + 1))
        for start in range(0, count, _STEP):
            index.seek(self.HEADER.size + 4 * start)
            lengths = np.frombuffer(index.read(4 * min(_STEP, count - start)), "<i4")
            offsets = before + offsets_of(lengths)
            before = int(offsets[-1])
            index.seek(0, 2)
            index.write((offsets[:-1] * self.width).astype("<i8").data)
        for start in range(0, count + 1, _STEP):
            index.write(np.arange(start, min(start + _STEP, count + 1), dtype="<i8").data)


class Npy(Writer):
    """OLMo-core's `.npy` files have no header, whatever their suffix suggests."""

    suffixes = (".npy",)


FORMATS: dict[Format, type[Writer]] = {
    "datatrove": Datatrove,
    "llmc": Llmc,
    "megatron": Megatron,
    "npy": Npy,
}
SUFFIXES = {name: writer.suffixes for name, writer in FORMATS.items()}
