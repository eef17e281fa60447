"""Checking a manifest against itself: its sums, and that it lists all that its recipe makes."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
import pyarrow.parquet as pq
from msgspec.structs import asdict

from tokenmill.corpus.removed import REMOVED
from tokenmill.results.checksums import SMALL_FILES
from tokenmill.results.manifest import TIKTOKEN_FILES, Manifest, sample_sha256
from tokenmill.results.pack import DESCRIPTION, PackFolder
from tokenmill.settings import Settings, TokenizerSettings
from tokenmill.settings.types import SPLITS, Format

Suffixes = Mapping[Format, Sequence[str]]  # of the files that go together in each export
_STATS = ("corpus", "fertility", "vocabulary")


def inconsistencies(root: Path, manifest: Manifest, suffixes: Suffixes) -> Iterator[str]:
    """A line for each flaw. The files that the manifest lists must have been found intact."""
    try:
        settings = msgspec.convert(manifest.settings, Settings)
    except msgspec.ValidationError as error:
        yield f"wrong in the manifest: `settings` ({error})"
        return
    expected = {*_tokenizers(settings), *_shards(manifest), *_exports(settings, manifest, suffixes)}
    expected |= {f"stats/{name}.json" for name in _STATS}
    expected |= {f"sample/{register}.parquet" for register in settings.sampled}
    expected |= {"rejected.jsonl"} if settings.on_bad_row == "skip" else set()
    duplicates = (e.rows.duplicate for some in manifest.inputs.values() for e in some.values())
    expected |= {REMOVED} if settings.selects or any(duplicates) else set()
    for name in settings.pack:
        expected |= set(_pack(root, settings, name, suffixes))
    for path in sorted(expected - manifest.artefacts.keys()):
        yield f"missing: {path}, from the manifest too"
    if manifest.sample_sha256 != sample_sha256(manifest.artefacts):
        yield "wrong in the manifest: `sample_sha256`"
    for register in sorted(settings.registers.keys() | manifest.inputs.keys()):
        yield from _row_counts(root, manifest, register)


def _row_counts(root: Path, manifest: Manifest, register: str) -> Iterator[str]:
    inputs = manifest.inputs.get(register, {})
    if not inputs:
        yield f"wrong in the manifest: register {register} has no inputs"
    for source, entry in inputs.items():
        fates = asdict(entry.rows)
        if fates.pop("read") != sum(fates.values()):
            yield f"wrong in the manifest: the rows of {source} in {register} do not add up"
    folders = tuple(f"{top}/{split}/{register}/" for top in ("bins", "chat") for split in SPLITS)
    bins = [root / path for path in manifest.artefacts if path.startswith(folders)]
    found = sum(pq.read_metadata(path).num_rows for path in bins)
    if found != (written := sum(entry.rows.written for entry in inputs.values())):
        yield f"register {register} has {found:,} rows in bins, and the manifest says {written:,}"


def _tokenizers(settings: Settings) -> Iterator[str]:
    for name, tokenizer in settings.tokenizers.items():
        folder = "tokenizer" if name is None else f"compare/{name}"
        yield from (f"{folder}/{file}" for file in _tokenizer_files(tokenizer))


def _tokenizer_files(tokenizer: TokenizerSettings) -> Iterator[str]:
    yield from ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
    if tokenizer.origin is None and tokenizer.model == "bpe":
        yield from ("vocab.json", "merges.txt")


def _shards(manifest: Manifest) -> Iterator[str]:
    """Each shard has a file in both splits."""
    for path in manifest.artefacts:
        match path.split("/", 2):
            case ["bins" | "chat" as top, _, shard]:
                yield from (f"{top}/{split}/{shard}" for split in SPLITS)


def _pack(root: Path, settings: Settings, name: str, suffixes: Suffixes) -> Iterator[str]:
    folder = f"packed/{name}"
    yield f"stats/pack/{name}.json"
    yield from (f"{folder}/{file}" for file in SMALL_FILES)
    pack = settings.pack[name]
    chats = {key for key, register in settings.registers.items() if register.kind == "chat"}
    if pack.mode == "fit" and chats & pack.mix.keys():
        yield f"stats/pack/{name}.left_out.jsonl"
    if not (root / folder / DESCRIPTION).is_file():
        return
    for split, files in PackFolder(root / folder).description.splits.items():
        yield from (f"{folder}/{split}/{file.name}" for file in files)
        stems = {file.name.removesuffix(".parquet") for file in files}
        for format in pack.export:
            yield from _export_files(f"{folder}/export/{format}/{split}", stems, suffixes[format])


def _exports(settings: Settings, manifest: Manifest, suffixes: Suffixes) -> Iterator[str]:
    """Each of the registers' files is there in every format and split."""
    formats = [format for format in suffixes if format in settings.export]
    if "tiktoken" in settings.export:
        yield from TIKTOKEN_FILES
    stems = {
        f"{name}/00000"
        for name, register in settings.registers.items()
        if register.kind == "text" and register.use == "train"
    }
    splits = SPLITS if settings.has_validation else SPLITS[:1]
    for path in manifest.artefacts:
        match path.split("/"):
            case ["export", format, "train", register, file] if format in formats:
                stems.add(f"{register}/{file.partition('.')[0]}")
    for format in formats:
        for split in splits:
            yield from _export_files(f"export/{format}/{split}", stems, suffixes[format])


def _export_files(folder: str, stems: set[str], suffixes: Sequence[str]) -> Iterator[str]:
    yield from (f"{folder}/{stem}{suffix}" for stem in stems for suffix in suffixes)
    if folder.split("/")[-2] == "megatron":
        yield f"{folder}/blend.txt"
