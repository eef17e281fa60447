"""A result's `settings.yaml`: the settings as they were given, fit to be shared.

Hub revisions are pinned. A path is relative to the working directory, or else a placeholder.
"""

import glob
import os
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec
import yaml

from tokenmill.corpus.remote import is_remote
from tokenmill.results.editable import SIGNATURE
from tokenmill.settings import Settings
from tokenmill.settings.packs import stored_pack

PLACEHOLDER = "<folder of "


def settings_file(given: Mapping[str, Any], pinned: Settings) -> str:
    """Return the text of the file."""
    keys = msgspec.to_builtins(dict(given), enc_hook=str, str_keys=True)
    # These say how one run went about it, not what it made.
    for key in ("locked", "engine"):
        keys.pop(key, None)
    if pinned.bins.origin:
        _hide_paths(keys["bins"], ["from"], "the result with the bins")
    for name, register in () if pinned.bins.origin else pinned.registers.items():
        own = keys["registers"][name]
        if register.dataset:
            own["revision"] = register.revision
        else:
            _hide_paths(own, ["files", "exclude"], f"register {name}")
        for field, tests in register.where.items():
            if "not_in" in tests:
                _hide_paths(own["where"][field], ["not_in"], f"the list for {name}.{field}")
    for field in () if pinned.bins.origin else pinned.takedown:
        _hide_paths(keys["takedown"], [field], f"the take-down list for {field}")
    tokenizers = {None: keys.get("tokenizer"), **(keys.get("compare") or {})}
    for compared, own in tokenizers.items():
        if not (own and own.get("from")):
            continue
        if compared in pinned.tokenizers and (commit := pinned.tokenizers[compared].revision):
            own["revision"] = commit
        _hide_paths(own, ["from"], f"tokenizer {compared}" if compared else "the tokenizer")
    if isinstance(keys.get("chat"), str):
        _hide_paths(keys, ["chat"], "the chat template")
    for name, own in (keys.get("pack") or {}).items():
        if stored_pack(name, pinned.pack):
            own["after"] = msgspec.to_builtins(pinned.pack[name].after)
            _hide_paths(own["after"], ["pack"], f"the pack before {name}")
    text = yaml.safe_dump(keys, sort_keys=False, default_flow_style=None, width=100)
    note = "Relative paths start at the folder that you run it in."
    if PLACEHOLDER in text:
        note += f" Fill in each {PLACEHOLDER}...>."
    return f"# {SIGNATURE}\n# {note}\n{text}"


def _hide_paths(holder: dict[str, Any], keys: list[str], what: str) -> None:
    """Rewrite the paths under these keys. The first key decides which folder stands for `what`."""
    paths = {key: _as_list(holder[key]) for key in keys if holder.get(key)}
    outside = [_fixed_folder(path) for path in paths[keys[0]] if _is_outside(path)]
    # Sources are named from the folder that all globs share, so one placeholder stands for that.
    folders = map(_fixed_folder, paths[keys[0]]) if outside else [Path.cwd()]
    base, prefix = os.path.commonpath(list(folders)), f"{PLACEHOLDER}{what}>" if outside else ""

    for key, some in paths.items():
        shown = []
        for path in some:
            # An `exclude` such as "*.png" is no path from the working directory.
            if not (_is_rooted(path) or (outside and key == keys[0])):
                shown.append(path)
            elif _absolute(path).is_relative_to(base):
                shown.append(str(Path(prefix, _absolute(path).relative_to(base))))
        holder[key] = shown[0] if len(shown) == 1 else shown


def _as_list(value: Any) -> list[str]:
    return list(map(str, value if isinstance(value, list) else [value]))


def _absolute(path: str) -> Path:
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 - links must stay


def _is_rooted(path: str) -> bool:
    return path.startswith(("/", "~")) or ".." in Path(path).parts


def _is_outside(path: str) -> bool:
    return not is_remote(path) and not _absolute(path).is_relative_to(Path.cwd())


def _fixed_folder(path: str) -> Path:
    """Return the deepest folder that all of a glob's files lie in."""
    full = _absolute(path)
    if full.is_dir():
        return full
    return Path(*takewhile(lambda part: not glob.has_magic(part), full.parent.parts))
