"""Checking a result against its lock. Nothing here writes: the verdict says what to write."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from tokenmill.errors import TokenmillError, printable
from tokenmill.results import diff
from tokenmill.results.manifest import Manifest, lock_path, stage_of, this_version


class Verdict(NamedTuple):
    """What a run says about its lock, and the lock to write if it changes."""

    message: str
    reproduced: bool = False
    failed: bool = False
    new_lock: Manifest | None = None


def load_lock(name: str) -> Manifest | None:
    """Read the lock of the run with this name, if there is one."""
    return Manifest.load(lock_path(name)) if lock_path(name).exists() else None


def judge(lock: Manifest | None, result: Manifest, *, locked: bool) -> Verdict:
    """Compare a result with its lock."""
    name = result.settings["name"]
    path = lock_path(name)
    if lock is None:
        return Verdict(f"new lock {path}: commit it to check later runs", new_lock=result)
    if lock.version != result.version:
        return _judge_across_versions(lock, result, locked=locked)
    if changes := diff.recipe_changes(lock, result):
        if locked:
            return Verdict(_refusal(lock, changes), failed=True)
        return Verdict(f"another recipe, so {path} is rewritten{_listed(changes)}", new_lock=result)
    unshared = lock.artefacts.keys() ^ result.artefacts.keys()
    if wrong := diff.changed_artefacts(lock, result) | unshared:
        causes = diff.differences(replace(lock, artefacts={}), replace(result, artefacts={}))
        message = f"The same recipe did not reproduce {path}. {_first_difference(wrong)}"
        return Verdict(f"{message}{_listed(causes)}\n{_how_to_accept(name)}", failed=True)
    message = f"reproduced {len(lock.artefacts):,} artefacts of {path}"
    if lock.versions.get("pyarrow") != result.versions.get("pyarrow"):
        message += " (Parquet files by content, because pyarrow's version differs)"
    return Verdict(message, reproduced=True)


def _judge_across_versions(lock: Manifest, result: Manifest, *, locked: bool) -> Verdict:
    """Only content counts here, because a default may have changed between the versions."""
    name = result.settings["name"]
    path = lock_path(name)
    wrong = diff.changed_artefacts(lock, result) | diff.missing_artefacts(lock, result)
    inputs = diff.input_changes(lock, result)
    if wrong or inputs:
        return Verdict(
            f"{path} is from Tokenmill {lock.version}, and this run of {result.version} did not "
            f"reproduce it. {_first_difference(wrong) if wrong else 'The inputs differ.'}"
            f"{_listed(inputs)}\nCHANGELOG.md lists the results that have been corrected since. "
            f"{_how_to_accept(name)}",
            failed=True,
        )
    shared = len(lock.artefacts.keys() & result.artefacts.keys())
    message = f"reproduced {shared:,} artefacts of {path}, from Tokenmill {lock.version}"
    if locked:
        return Verdict(message, reproduced=True)
    return Verdict(f"{message}; it is now of {result.version}", reproduced=True, new_lock=result)


def require_recipe(
    lock: Manifest,
    settings: dict[str, Any],
    given: Mapping[str, Any],
    sources: dict[str, list[str]],
    imported: dict[str, dict[str, str]],
) -> None:
    """Refuse another recipe, as far as that shows before any input is hashed.

    `settings` are as a manifest records them, and `given` as the user wrote them.
    """
    old = lock.settings
    if lock.version != this_version():
        old, settings = _given_keys(old, given), _given_keys(settings, given)
        imported = {
            place: {file: files[file] for file in files.keys() & lock.imported.get(place, {})}
            for place, files in imported.items()
        }
    changes = diff.setting_changes(old, settings) + diff.import_changes(lock.imported, imported)
    for register, names in sources.items():
        known = lock.inputs.get(register, {})
        for name in sorted(known.keys() ^ set(names)):
            fate = "removed" if name in known else "added"
            changes.append(f"input {name} of register {register}: {fate}")
    if changes:
        raise TokenmillError(_refusal(lock, changes))


def _given_keys(recorded: Any, given: Any) -> Any:
    """Drop the settings that the user left to their defaults."""
    if not (isinstance(recorded, dict) and isinstance(given, Mapping)):
        return recorded
    return {key: _given_keys(recorded[key], given[key]) for key in given if key in recorded}


def _first_difference(paths: set[str]) -> str:
    first = min(paths, key=lambda path: (stage_of(path), path))
    return (
        f"The earliest stage that differs is `{first.partition('/')[0]}`, at {first}; "
        f"{len(paths):,} artefacts differ in all."
    )


def _how_to_accept(name: str) -> str:
    return (
        f"See `tokenmill diff {lock_path(name)} results/{name}`. "
        f"If this result is the right one, run `tokenmill lock --accept results/{name}`."
    )


def _refusal(lock: Manifest, changes: list[str]) -> str:
    message = (
        f"The recipe is not the one in {lock_path(lock.settings['name'])}. "
        f"Undo this, or set `locked: false`:{_listed(changes)}"
    )
    if lock.version != this_version():
        message += (
            f"\nThe lock is from Tokenmill {lock.version}: see CHANGELOG.md. To replace it, run "
            "unlocked and then use `tokenmill lock --accept`."
        )
    return message


def _listed(lines: list[str]) -> str:
    return "".join(f"\n  {printable(line)}" for line in diff.some_of(lines))
