"""What a file's name says about it. The planner imports this, so it stays light."""

import re
from pathlib import Path, PurePath
from typing import Literal

Format = Literal["json", "csv", "tsv", "parquet", "arrow", "text"]
Compression = Literal["gz", "zst", "bz2", "xz"]

_FORMATS: dict[str, Format] = {
    **dict.fromkeys(("json", "jsonl", "ndjson", "jsonlines", "ldjson", "jl"), "json"),
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("arrow", "arrows", "feather", "ipc"), "arrow"),
    **dict.fromkeys(("tsv", "tab"), "tsv"),
    "csv": "csv",
}
_COMPRESSIONS: dict[str, Compression] = {
    "gz": "gz",
    "gzip": "gz",
    "zst": "zst",
    "zstd": "zst",
    "bz2": "bz2",
    "xz": "xz",
}
# Shard boundaries follow from these ratios, so changing one changes the bins.
_RATIOS = {"gz": 3, "zst": 3, "bz2": 4, "xz": 4, "parquet": 2}
_CACHE = re.compile(r"cache-.*\.arrow")


def compression_of(name: str) -> Compression | None:
    return _COMPRESSIONS.get(PurePath(name).suffix[1:].lower())


def suffix_of(name: str) -> str:
    """The suffix before that of the compression, in lower case and without its dot."""
    path = PurePath(name)
    return PurePath(path.stem if compression_of(name) else path).suffix[1:].lower()


def format_of(name: str) -> Format:
    return _FORMATS.get(suffix_of(name), "text")


def estimated_size(name: str, size: int) -> int:
    """The unpacked size, guessed without opening the file."""
    return size * _RATIOS.get(compression_of(name) or format_of(name), 1)


def is_data(path: str) -> bool:
    """False for the files that `datasets` keeps beside the rows in a `save_to_disk` folder."""
    name = path.rpartition("/")[2]
    if name in ("state.json", "dataset_info.json") or _CACHE.fullmatch(name):
        # In other folders these are ordinary names. For a remote file, the name is all there is.
        return Path(path).exists() and not Path(path).with_name("dataset_info.json").exists()
    return name != "dataset_dict.json"
