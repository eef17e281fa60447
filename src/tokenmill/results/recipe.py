"""The settings as a manifest records them: each one that can change an artefact, and no path."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from tokenmill.settings import Settings
from tokenmill.settings.tokenizer import kind_of
from tokenmill.storage.files import sha256_file

LOCAL = "(local)"  # stands for a local file, whose hash is under the manifest's `imported`
# Where a setting under one of these keys names a folder, this file hashes the rest of it.
_FILE_IN_FOLDER = {"pack": "pack.json", "bins": "manifest.json"}


def recipe(settings: Settings) -> dict[str, Any]:
    """Return the manifest's `settings`, with every default written out."""
    recorded = _as_json(settings)
    for key in ("engine", "locked", "report"):
        del recorded[key]
    # These two only choose the inputs, which the manifest lists one by one.
    for register in recorded["registers"].values():
        del register["files"], register["exclude"]
    for tokenizer in (recorded["tokenizer"], *recorded["compare"].values()):
        if tokenizer["from"] not in (None, LOCAL) and kind_of(tokenizer["from"]) != "hub":
            tokenizer["from"] = LOCAL
    for _, holder, key in _file_settings(recorded):
        holder[key] = LOCAL
    return recorded


def named_files(settings: Settings) -> dict[str, dict[str, Path]]:
    """Return the files that settings name, other than corpus and tokenizers, by place and key."""
    return {
        place: {key: Path(holder[key], _FILE_IN_FOLDER.get(place.split(".")[0], "")).expanduser()}
        for place, holder, key in _file_settings(_as_json(settings))
    }


def local_file_hashes(settings: Settings) -> dict[str, dict[str, str]]:
    """Return the entries of the manifest's `imported` for the `named_files`."""
    return {
        place: {key: sha256_file(path) for key, path in files.items()}
        for place, files in named_files(settings).items()
    }


def _file_settings(recorded: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield each setting that names a file: its place, the mapping that holds it, and its key."""
    for name, pack in recorded["pack"].items():
        if isinstance(pack["after"], dict) and pack["after"]["pack"] not in recorded["pack"]:
            yield f"pack.{name}.after", pack["after"], "pack"
    if recorded["bins"]["from"]:
        yield "bins", recorded["bins"], "from"
        return  # The other files went into those bins.
    if isinstance(recorded["chat"], str) and recorded["chat"] != "model":
        yield "settings", recorded, "chat"
    for field in recorded["takedown"]:
        yield f"takedown.{field}", recorded["takedown"], field
    for name, register in recorded["registers"].items():
        for field, tests in register["where"].items():
            if "not_in" in tests:
                yield f"registers.{name}.where.{field}", tests, "not_in"


def _as_json(settings: Settings) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(settings), type=dict[str, Any])
