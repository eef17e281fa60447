"""What a file's name says about it. The planner imports this, so it stays light."""

import os
import re
from collections.abc import Callable
from pathlib import PurePath
from typing import Literal, NamedTuple

Compression = Literal["gz", "zst", "bz2", "xz"]


class Format(NamedTuple):
    """A kind of input file."""

    reader: str  # its module in `corpus.readers`
    suffixes: str
    ratio: int = 1  # the usual ratio of decompressed size to stored size


# Shard boundaries follow from the ratios here and below, so changing one changes the bins.
FORMATS = {
    "json": Format("json_file", "json jsonl ndjson jsonlines ldjson jl"),
    "csv": Format("delimited", "csv"),
    "tsv": Format("delimited", "tsv tab"),
    "parquet": Format("parquet", "parquet parq pq", ratio=2),
    "arrow": Format("tables", "arrow arrows feather ipc"),
    "wet": Format("wet", "wet warc"),
    "tar": Format("archive", "tar"),
    "zip": Format("archive", "zip", ratio=3),
    "text": Format("plain", ""),  # any other suffix
}
ARCHIVES = ("tar", "zip")
_BY_SUFFIX = {suffix: name for name, form in FORMATS.items() for suffix in form.suffixes.split()}
_COMPRESSIONS: dict[str, Compression] = {
    "gz": "gz",
    "gzip": "gz",
    "tgz": "gz",
    "zst": "zst",
    "zstd": "zst",
    "bz2": "bz2",
    "tbz2": "bz2",
    "xz": "xz",
    "txz": "xz",
}
_RATIOS = {"gz": 3, "zst": 3, "bz2": 4, "xz": 4}
_CACHE = re.compile(r"cache-.*\.arrow")


def compression_of(name: str) -> Compression | None:
    """Return the compression that the name's last suffix stands for, if any."""
    return _COMPRESSIONS.get(PurePath(name).suffix[1:].lower())


def suffix_of(name: str) -> str:
    """Return the suffix before that of the compression, in lower case and without its dot."""
    path = PurePath(name)
    return PurePath(path.stem if compression_of(name) else path).suffix[1:].lower()


def format_of(name: str, given: str | None = None) -> str:
    """Return the file's key in `FORMATS`. A `given` one holds for an archive's members instead."""
    if name.lower().endswith((".tgz", ".tbz2", ".txz")):
        return "tar"
    by_name = _BY_SUFFIX.get(suffix_of(name), "text")
    return given if given and by_name not in ARCHIVES else by_name


def estimated_size(name: str, size: int) -> int:
    """Guess the decompressed size without opening the file."""
    compression = compression_of(name)
    return size * (_RATIOS[compression] if compression else FORMATS[format_of(name)].ratio)


def is_data(path: str, exists: Callable[[str], bool] = os.path.exists) -> bool:
    """Tell rows from the files that `datasets` keeps beside them in a `save_to_disk` folder."""
    name = path.rpartition("/")[2]
    if name == "state.json" or _CACHE.fullmatch(name):
        # In other folders these are ordinary names.
        return not exists(path.removesuffix(name) + "dataset_info.json")
    return name not in ("dataset_info.json", "dataset_dict.json")
