"""Finding and reading a data set's files on the Hugging Face Hub, at one commit.

`datasets` says which files make up a split, and our own readers parse them. So a data set gives the
same rows as a downloaded copy of its files. A commit's files never change, so each list is kept in
the Hub's cache, where an offline run finds it too.
"""

import csv
import dataclasses
import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from huggingface_hub import HfApi, HfFileSystem, constants, get_session, hf_hub_url
from huggingface_hub.errors import EntryNotFoundError
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, httpx  # type: ignore[attr-defined]
from msgspec.structs import replace

from tokenmill.corpus.discovery import all_excluded, no_match, refuse_mixed_splits
from tokenmill.corpus.formats import ARCHIVES, format_of, is_data, suffix_of
from tokenmill.corpus.globs import Excludes, Glob, path_parts, split_fixed
from tokenmill.corpus.remote import HUB
from tokenmill.corpus.remote.files import SHA256_STAMP
from tokenmill.corpus.remote.transfer import Response
from tokenmill.corpus.source import Source
from tokenmill.errors import TokenmillError
from tokenmill.settings import Register
from tokenmill.storage.files import write_bytes
from tokenmill.storage.hub_retries import retried, transient_failure
from tokenmill.storage.retries import TIMEOUT, Result, TransientError

_OFFLINE = "Unset HF_HUB_OFFLINE for this run"

_PATH = re.compile(rf"{HUB}([^@]+)@([^/]+)/(.+)", re.DOTALL)
# These change no row's text: they are about other columns' types, about speed, or about bad rows,
# where `on_bad_row` decides. Any option that is not known here is refused.
_HARMLESS = frozenset(
    """name version data_dir data_files description features columns usecols index_col
    chunksize batch_size block_size use_threads memory_map engine verbose fragment_scan_options
    true_values false_values na_values keep_default_na na_filter thousands decimal float_precision
    date_format mangle_dupe_cols skip_blank_lines newlines_in_values on_mixed_types
    encoding_errors on_bad_lines on_bad_files error_bad_lines warn_bad_lines""".split()  # noqa: SIM905
)
_DOWNLOAD = "Download the data set, and name its files under `files`"


def _path_of(dataset: str, commit: str, name: str) -> str:
    return f"{HUB}{dataset}@{commit}/{name}"


@contextmanager
def request(path: str, stamp: str | None, span: str | None) -> Iterator[Response]:
    """Make one request for a file, and none to the API. The commit in `path` fixes its bytes."""
    if constants.HF_HUB_OFFLINE:
        raise TokenmillError(f"{path}: it has to be read, and the Hub is set offline.\n{_OFFLINE}.")
    dataset, commit, name = _PATH.findall(path)[0]
    url = hf_hub_url(dataset, name, repo_type="dataset", revision=commit)
    headers = (
        build_hf_headers() | {"Accept-Encoding": "identity"} | ({"Range": span} if span else {})
    )
    try:
        with get_session().stream(
            "GET", url, headers=headers, timeout=TIMEOUT, follow_redirects=True
        ) as answer:
            if failure := transient_failure(answer):
                raise failure
            if not answer.is_success:
                raise TokenmillError(
                    f"{path}: cannot be read from the Hub ({answer.status_code} "
                    f"{answer.reason_phrase}).\n"
                    "For a gated data set, accept its terms and run `hf auth login`."
                )
            found = answer.headers
            yield Response.of(
                found.get("Content-Range"), found.get("Content-Length"), answer.iter_raw()
            )
    except httpx.TransportError as error:
        raise TransientError(error) from None


class _Listing(msgspec.Struct):
    commit: str
    sources: list[Source]
    settings: dict[str, Any]  # the register's keys that the data set's card sets
    dataset_dicts: list[str] = []  # the files that mark a folder as a saved `DatasetDict`


def find(register: Register, key: str) -> tuple[Register, list[Source]]:
    """Return the register, with its commit and its card's settings, and its files."""
    listing, excludes = _listing(register, key), Excludes(register.exclude)
    sources = [source for source in listing.sources if source.name not in excludes]
    if not sources:
        raise all_excluded(key)
    for glob in map(Glob, map(path_parts, register.files)):
        names = (source.name for source in sources if glob.matches(source.name.split("/")))
        refuse_mixed_splits(names, key, listing.dataset_dicts.__contains__)
    plain = Register()
    unset = {k: v for k, v in listing.settings.items() if getattr(register, k) == getattr(plain, k)}
    return replace(register, revision=listing.commit, **unset), sources


def _listing(register: Register, key: str) -> _Listing:
    dataset, revision = str(register.dataset), register.revision or "main"
    if constants.HF_HUB_OFFLINE or re.fullmatch("[0-9a-f]{40}", revision):
        if listing := _cached(register, revision):
            return listing
        if constants.HF_HUB_OFFLINE:
            raise TokenmillError(f"{dataset}: its files have not been listed here.\n{_OFFLINE}.")
    # A renamed data set answers under its new id.
    info = _ask(
        dataset, lambda: HfApi().dataset_info(dataset, revision=register.revision), first=True
    )
    commit, list_files = str(info.sha), _by_globs if register.files else _by_split
    listing = _cached(register, commit) or _ask(
        dataset, lambda: list_files(info.id, commit, register, key)
    )
    listing.sources.sort(key=lambda source: source.name)
    for name in {revision, commit}:
        with suppress(OSError):  # the cache may be read-only
            write_bytes(_cache_path(register, name), msgspec.json.encode(listing))
    return listing


def _cached(register: Register, revision: str) -> _Listing | None:
    """Return the cached listing, unless it lacks hashes that the Hub may now give."""
    try:
        listing = msgspec.json.decode(_cache_path(register, revision).read_bytes(), type=_Listing)
    except (OSError, msgspec.DecodeError):
        return None
    usable = (
        _is_hash(source.stamp) or (constants.HF_HUB_OFFLINE and source.stamp.startswith("commit:"))
        for source in listing.sources
    )
    return listing if all(usable) else None


def _cache_path(register: Register, revision: str) -> Path:
    asked = constants.ENDPOINT, register.dataset, revision, register.subset, register.split
    name = hashlib.sha256(msgspec.json.encode([*asked, register.files])).hexdigest()
    return Path(constants.HF_ASSETS_CACHE, "tokenmill", "listings-1", f"{name}.json")


def _by_globs(dataset: str, commit: str, register: Register, key: str) -> _Listing:
    found: dict[str, Source] = {}
    trees: dict[tuple[str, bool], list[Any]] = {}
    for pattern in register.files:
        parts = path_parts(pattern)
        fixed, rest = split_fixed(parts)
        # A path without a wildcard may be a file, which only its folder lists.
        places = [("/".join(fixed), True), *([] if rest else [("/".join(fixed[:-1]), False)])]
        glob, matches = Glob(parts), []
        for place in places:
            if place not in trees:
                trees[place] = _tree(dataset, commit, *place)
            exists = {file.path for file in trees[place]}.__contains__
            files = (file for file in trees[place] if is_data(file.path, exists))
            if matches := [file for file in files if glob.matches(file.path.split("/"))]:
                break
        if not matches:
            raise no_match(pattern, key, f"Paths start at the top of {dataset}.")
        for file in matches:
            found[file.path] = _source(dataset, commit, file.path, vars(file))
    paths = (file.path for tree in trees.values() for file in tree)
    marks = {path for path in paths if path.endswith("dataset_dict.json")}
    return _Listing(commit, list(found.values()), {}, sorted(marks))


def _tree(dataset: str, commit: str, folder: str, recursive: bool) -> list[Any]:
    entries = HfApi().list_repo_tree(
        dataset, folder or None, recursive=recursive, revision=commit, repo_type="dataset"
    )
    try:
        return [entry for entry in entries if isinstance(entry, RepoFile)]
    except EntryNotFoundError:
        return []


def _by_split(dataset: str, commit: str, register: Register, key: str) -> _Listing:
    config = _builder_config(dataset, register.subset, commit)
    splits = {str(name): files for name, files in config.data_files.items()}
    paths = set()
    for split in map(str.strip, register.split.split("+")):
        if split not in splits:
            raise TokenmillError(
                f"{dataset}: no split {split!r}.\nSet `split` to one of: {', '.join(splits)}."
            )
        paths.update(splits[split])
    top, sources = _path_of(dataset, commit, ""), []
    for path in paths:
        if not path.startswith(top):
            raise TokenmillError(f"{dataset}: no commit pins its file {path}.\n{_DOWNLOAD}.")
        if format_of(path) in ("text", *ARCHIVES) and suffix_of(path) != "txt":
            raise TokenmillError(f"{path}: this format cannot be streamed.\n{_DOWNLOAD}.")
        # This is answered from the listing that `datasets` has just fetched.
        sources.append(_source(dataset, commit, path.removeprefix(top), HfFileSystem().info(path)))
    return _Listing(commit, sources, _settings_of_card(dataset, config))


def _builder_config(dataset: str, subset: str | None, commit: str) -> Any:
    import datasets

    datasets.disable_progress_bars()
    try:
        # With the prefix, a local folder of the same name cannot stand in for the data set.
        return datasets.load_dataset_builder(HUB + dataset, subset, revision=commit).config
    except RuntimeError as error:
        if "Dataset scripts" not in str(error):
            raise
        raise TokenmillError(
            f"{dataset}: it has a loading script, which neither Tokenmill nor `datasets` runs.\n"
            "Name its data files under `files`, beside `dataset`; if the Hub has converted it, "
            "also set `revision: refs/convert/parquet`."
        ) from None


def _source(dataset: str, commit: str, name: str, entry: dict[str, Any]) -> Source:
    """Stamp a file with its own hash, so that a commit to another file leaves it alone."""
    stamp = f"sha256:{entry['lfs'].sha256}" if entry.get("lfs") else f"git:{entry['blob_id']}"
    # The Hub lists a gated data set's hashes as asterisks. Such a file is hashed when it is read.
    if not _is_hash(stamp):
        stamp = f"commit:{commit}/{quote(name)}"
    return Source(name, _path_of(dataset, commit, name), entry["size"], stamp)


def _is_hash(stamp: str) -> bool:
    return bool(SHA256_STAMP.fullmatch(stamp) or re.fullmatch("git:[0-9a-f]{40,64}", stamp))


def _ask(dataset: str, question: Callable[[], Result], *, first: bool = False) -> Result:
    try:
        return retried(dataset, question, first=first)
    except TokenmillError:
        raise
    # The errors of `datasets`, the Hub client and its HTTP library share no narrower base.
    except Exception as error:
        cause = " ".join(re.sub(r"\(Request ID: .*?\)", "", str(error)).split())[:300]
        raise TokenmillError(
            f"{dataset}: cannot be read from the Hub ({cause}).\n"
            "Check `dataset`, `subset` and `revision`, and `hf auth login`."
        ) from None


def _settings_of_card(dataset: str, config: Any) -> dict[str, Any]:
    """Turn the options of a data set's card into a register's keys, or refuse them."""
    plain = type(config)()
    settings: dict[str, Any] = {}
    for option in (field.name for field in dataclasses.fields(config)):
        value = getattr(config, option)
        if option in _HARMLESS or value == getattr(plain, option):
            continue
        if (keys := _as_settings(option, value)) is None:
            raise TokenmillError(
                f"{dataset}: its card sets `{option}` to {value!r}, which is not supported.\n"
                "Load it with `datasets`, call `save_to_disk`, and name that folder under `files`."
            )
        settings |= keys
    return settings


def _as_settings(option: str, value: object) -> dict[str, Any] | None:
    match option, value:
        case "sep" | "delimiter", "," | ";" | "\t" | "|":
            return {}  # the reader finds these in the header
        case "encoding", str(name):
            return {} if name.lower().replace("-", "") in ("utf8", "utf8sig") else {option: name}
        case "quoting", csv.QUOTE_NONE:
            return {"quoting": "none"}
        case "skiprows", int():
            return {"skip_lines": value}
        case "field", str():
            return {"records": value}
    return None
