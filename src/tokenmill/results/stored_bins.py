"""The bins of a finished result, such as `bins.from` names, as its manifest describes them."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from tokenmill.corpus.source import Source
from tokenmill.errors import TokenmillError
from tokenmill.layout import Shard, stem, unpacked_size
from tokenmill.results.manifest import Manifest
from tokenmill.settings import Settings, settings_from
from tokenmill.settings.model import BinSettings, settings_on
from tokenmill.settings.parse import parse
from tokenmill.settings.types import SPLITS

_PART = re.compile(r"-\d{5,}-of-\d{5,}$")  # ends the names of a cut file's shards
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_TEXT_PER_BIN_BYTE = 3  # for manifests of releases 1 and 2, which lack the inputs' sizes


def recipe_settings(given: Mapping[str, Any]) -> Settings:
    """Check a recipe's settings. With `bins.from`, most of them come from that result."""
    bins = parse(given.get("bins"), BinSettings, "bins")
    if not bins.folder:
        return settings_from(given)
    try:
        stored = msgspec.convert(stored_manifest(bins.folder).settings, Settings)
    except msgspec.ValidationError as error:
        raise TokenmillError(f"bins.from: its manifest's settings are damaged ({error}).") from None
    if stored.bins.origin:
        raise TokenmillError(
            f"bins.from: {bins.folder} has no bins of its own. Name the result that it used."
        )
    return settings_on(stored, given)


def stored_manifest(folder: Path) -> Manifest:
    """Read the manifest of the result that `bins.from` names."""
    if not folder.is_dir():
        raise TokenmillError(f"bins.from: there is no folder {folder}. Name a result on disk.")
    return Manifest.load(folder)


def tokenizer_files(manifest: Manifest) -> list[str]:
    """Return the artefacts of the tokenizer that packs and exports read."""
    return [path for name in _TOKENIZER if (path := f"tokenizer/{name}") in manifest.artefacts]


def bin_files(shard: Shard) -> dict[str, str]:
    """Return the paths of a shard's bins in its result, by split."""
    folder = shard.wildcards["folder"]
    return {split: f"{folder}/{split}/{shard.register}/{shard.name}.parquet" for split in SPLITS}


def stored_shards(manifest: Manifest, register: str) -> list[Shard]:
    """Return a register's shards. Each is named after its first source, and has the next ones."""
    chat = manifest.settings["registers"][register]["kind"] == "chat"
    folder = f"{'chat' if chat else 'bins'}/train/{register}/"
    parts = defaultdict(list)
    for name in sorted(Path(path).stem for path in manifest.artefacts if path.startswith(folder)):
        parts[_PART.sub("", name)].append(name)
    groups: list[list[Source]] = []
    for name in sorted(manifest.inputs[register], key=str.encode):
        source = Source(name, "", manifest.inputs[register][name].bytes or 0, "")
        if stem(source) in parts or not groups:
            groups.append([])
        groups[-1].append(source)
    shards = []
    for group in groups:
        for name in (names := parts[stem(group[0])]):
            shard = Shard(register, name, tuple(group), 0, chat, is_stored=True)
            size = sum(map(unpacked_size, group)) // len(names)
            if manifest.inputs[register][group[0].name].bytes is None:
                files = filter(None, map(manifest.artefacts.get, bin_files(shard).values()))
                size = _TEXT_PER_BIN_BYTE * sum(file.bytes for file in files)
            shards.append(shard._replace(size=size))
    return shards
