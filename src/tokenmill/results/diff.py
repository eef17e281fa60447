"""What differs between two manifests: the causes in the recipe, then their effects by stage."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import filterfalse, groupby
from typing import Any

from msgspec.structs import asdict

from tokenmill.results.manifest import Artefact, Manifest, stage_of

_DESCRIBES = re.compile(r"stats/|removed\.parquet|packed/[^/]+/(pack|checksums|history)\.json")


def differences(old: Manifest, new: Manifest) -> list[str]:
    """Return a line for each difference. Artefacts come last, in the order of their stages."""
    paths = sorted(old.artefacts.keys() ^ new.artefacts.keys() | _changed(old, new))
    before, after = ({"tokenmill": each.version, **each.versions} for each in (old, new))
    lines = recipe_changes(old, new)
    lines += [*_values("version of", before, after), *count_changes(old, new)]
    for _, some in groupby(sorted(paths, key=stage_of), stage_of):
        lines += some_of([f"artefact {p}: {_fate(p, old.artefacts, new.artefacts)}" for p in some])
    return lines


def recipe_changes(old: Manifest, new: Manifest) -> list[str]:
    """Return a line for each setting, input and imported file that differs."""
    return [
        *setting_changes(old.settings, new.settings),
        *input_changes(old, new),
        *import_changes(old.imported, new.imported),
    ]


def setting_changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Return a line for each recorded setting that differs."""
    return list(_values("setting", old, new))


def input_changes(old: Manifest, new: Manifest) -> list[str]:
    """Return a line for each corpus file that was added, removed or changed."""

    before, after = (
        {
            f"{source} of register {register}": entry
            for register, sources in manifest.inputs.items()
            for source, entry in sources.items()
        }
        for manifest in (old, new)
    )
    unknown = {name for name in before.keys() & after.keys() if not before[name].is_hashed}
    hashes = (
        {name: some[name].sha256 for name in some.keys() - unknown} for some in (before, after)
    )
    return list(_files("input", *hashes))


def import_changes(old: dict[str, dict[str, str]], new: dict[str, dict[str, str]]) -> list[str]:
    """Return a line for each entry of the manifest's `imported` that differs."""

    def hashes(imported: dict[str, dict[str, str]]) -> dict[str, str]:
        return {f"{n} of {folder}": h for folder, some in imported.items() for n, h in some.items()}

    return list(_files("imported file", hashes(old), hashes(new)))


def count_changes(old: Manifest, new: Manifest) -> Iterator[str]:
    """Yield a line for each row count that differs in an input that both have."""
    for register, sources in new.inputs.items():
        for source, entry in sources.items():
            before = old.inputs.get(register, {}).get(source)
            if before and before.rows != entry.rows:
                counts = asdict(before.rows), asdict(entry.rows)
                yield from _values(f"rows of {source} in register {register},", *counts)


def changed_artefacts(old: Manifest, new: Manifest) -> set[str]:
    """Return the shared artefacts that differ.

    Between versions, the files that only describe the rows do not count. Their formats may change,
    and any change in the rows shows in the bins and packs.
    """
    changed = _changed(old, new)
    return changed if old.version == new.version else set(filterfalse(_DESCRIBES.match, changed))


def _changed(old: Manifest, new: Manifest) -> set[str]:
    """Parquet files count by content if another version of Tokenmill or pyarrow wrote them."""
    writers = {(each.version, each.versions.get("pyarrow")) for each in (old, new)}

    def identity(artefact: Artefact) -> str:
        return (artefact.content_sha256 if len(writers) > 1 else None) or artefact.sha256

    shared = old.artefacts.keys() & new.artefacts.keys()
    return {p for p in shared if identity(old.artefacts[p]) != identity(new.artefacts[p])}


def missing_artefacts(old: Manifest, new: Manifest) -> set[str]:
    """Return the artefacts that only `old` has, unless the other's version does not make them.

    Versions differ in their statistics and small files. Every version makes the same Parquet
    files and tokenizers of a recipe.
    """
    missing = old.artefacts.keys() - new.artefacts.keys()
    if old.version == new.version:
        return missing
    return {path for path in missing if path.endswith((".parquet", "/tokenizer.json"))}


def some_of(lines: list[str], most: int = 10) -> list[str]:
    """Cut a long list of lines short."""
    return lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most:,} more"]


def _values(
    what: str, old: Mapping[str, Any], new: Mapping[str, Any], at: str = ""
) -> Iterator[str]:
    for key in sorted(old.keys() | new.keys()):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _values(what, before, after, f"{at}{key}.")
        elif (key in old) != (key in new):
            yield f"{what} {at}{key}: {_fate(key, old, new)}"
        elif before != after:
            shown = (json.dumps(value, ensure_ascii=False) for value in (before, after))
            yield f"{what} {at}{key}: " + " -> ".join(shown)


def _files(what: str, old: dict[str, str], new: dict[str, str]) -> Iterator[str]:
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield f"{what} {name}: {_fate(name, old, new)}"


def _fate(name: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    return "added" if name not in old else "removed" if name not in new else "changed"
