"""`verify --deep` for exports: each id must be as frequent there as in the bins or the pack."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tokenmill.results.deep_pack import table_rows
from tokenmill.settings import Settings
from tokenmill.storage.ragged import id_dtype
from tokenmill.tokenizer.definition import Definition

# The suffix of each format's files of ids, and the bytes of their header.
_ID_FILES = {
    "datatrove": ("ds", 0),
    "llmc": ("bin", 1024),
    "megatron": ("bin", 0),
    "npy": ("npy", 0),
}


def wrong_export_ids(root: Path, settings: Settings, bins: Path | None = None) -> Iterator[str]:
    """Give a line for each export in which some id is not as frequent as in its bins or pack."""
    formats = [name for name in settings.export if name in _ID_FILES]
    for split in ("train", "validation") if settings.has_validation else ("train",):
        for register in sorted((bins or root).glob(f"bins/{split}/*")):
            folders = {name: f"export/{name}/{split}/{register.name}" for name in formats}
            yield from _wrong_counts(root, register, folders, 0)
        for key, pack in settings.pack.items():
            folders = {name: f"packed/{key}/export/{name}/{split}" for name in pack.export}
            stats = json.loads((root / f"stats/pack/{key}.json").read_bytes())[split]
            # An export also has the tokens of the rows that the pack dropped for having no label.
            extra = stats.get("unlabelled_tokens", 0)
            yield from _wrong_counts(root, root / "packed" / key / split, folders, extra)


def _wrong_counts(root: Path, table: Path, folders: dict[Any, str], extra: int) -> Iterator[str]:
    """Hold each format's folder against the Parquet files in `table`, which lack `extra` ids."""
    if not folders:
        return
    size = Definition.load(root / "tokenizer").vocab_size
    expected = np.zeros(size + 1, np.int64)  # the last entry counts ids past the vocabulary
    for row in table_rows(sorted(table.glob("*.parquet"))):
        used = row["seq_lengths"].sum() if "seq_lengths" in row else None
        np.add.at(expected, row["input_ids"][:used], 1)
    for name, folder in folders.items():
        (suffix, header), surplus = _ID_FILES[name], -expected
        for path in (root / folder).glob(f"*.{suffix}"):
            with path.open("rb") as file:
                file.seek(header)
                while len(ids := np.fromfile(file, id_dtype(size), 1 << 22)):
                    surplus += np.bincount(ids.astype(np.int64).clip(0, size), minlength=size + 1)
        if surplus.min() < 0 or surplus[size] or surplus.sum() != extra:
            yield f"{folder}: its ids are not those of {Path(*table.parts[-3:])}"
