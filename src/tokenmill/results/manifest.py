"""The manifest: what went into a result, and the hash of everything that came out."""

import hashlib
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from tokenmill.errors import TokenmillError
from tokenmill.results.migration import from_format_1
from tokenmill.storage.files import canonical_json

FORMAT = 2
MANIFEST = "manifest.json"
REPORT = "report.html"
CARD = "README.md"
SETTINGS = "settings.yaml"
# The files of a result that are no artefacts.
UNLISTED = {MANIFEST, REPORT, CARD, SETTINGS}
# In a list of differences, the causes come before what is made from them.
_STAGE_ORDER = ("removed.parquet", "sample", "tokenizer", "compare", "bins", "chat", "packed")


class RowCounts(Struct):
    """What became of an input's rows: `read` is the sum of the others."""

    read: int = 0
    written: int = 0
    empty: int = 0
    rejected: int = 0
    filtered: int = 0
    duplicate: int = 0
    near_duplicate: int = 0
    contaminated: int = 0
    taken_down: int = 0
    unlearned: int = 0  # conversations with nothing to learn
    evaluation: int = 0  # rows of a register that gets no bins


class Input(Struct, omit_defaults=True):
    """One corpus file: its hash, and the fates of its rows."""

    sha256: str
    rows: RowCounts
    failed: dict[str, int] = {}  # the `filtered` rows, by the first test that each one failed
    bytes: int | None = None  # as stored; releases 1 and 2 did not record it

    @property
    def is_hashed(self) -> bool:
        """False where release 2 recorded the stars with which the Hub hides a gated file's hash."""
        return "*" not in self.sha256


class Artefact(Struct, omit_defaults=True):
    """One file of the result."""

    sha256: str
    bytes: int
    content_sha256: str | None = None  # for Parquet


class Manifest(Struct, kw_only=True):
    """The content of `manifest.json` and of a lock, as docs/formats.md describes it."""

    format: int = FORMAT
    version: str  # of Tokenmill
    settings: dict[str, Any]
    versions: dict[str, str]
    inputs: dict[str, dict[str, Input]]  # by register and source
    # The sha256 of each file that a setting names, by tokenizer folder or by the setting's place.
    imported: dict[str, dict[str, str]]
    sample_sha256: str | None
    artefacts: dict[str, Artefact]
    paths_sha256: str | None = None  # format 1 has none

    def encode(self) -> bytes:
        """Return the bytes of the file."""
        return canonical_json(msgspec.to_builtins(self))

    @classmethod
    def load(cls, path: Path) -> "Manifest":
        """Read a manifest from its file, or from the folder of a result."""
        file = path / MANIFEST if path.is_dir() else path
        try:
            content = msgspec.json.decode(file.read_bytes())
            found = msgspec.convert(content, _Header).format
            if found > FORMAT:
                raise TokenmillError(f"{file}: a newer Tokenmill wrote this. Upgrade to read it.")
            if found == 1:
                content = from_format_1(content)
            manifest = msgspec.convert(content, cls)
            msgspec.convert(manifest.settings, _Named)
            return manifest
        except FileNotFoundError:
            raise TokenmillError(
                f"{file}: no such file. A result has a manifest once a full run has ended well."
            ) from None
        except (msgspec.DecodeError, UnicodeError, RecursionError, KeyError, TypeError) as error:
            raise TokenmillError(f"{file}: not a manifest ({error}). Restore it.") from None


class _Header(Struct):
    format: int


class _Named(Struct):
    name: Annotated[str, Meta(pattern=r"^\w[\w.-]*$")]


def sample_sha256(artefacts: dict[str, Artefact]) -> str | None:
    """Return one hash for the content of all the sample's files, if there are any."""
    paths = sorted(path for path in artefacts if path.startswith("sample/"))
    lines = "".join(f"{path} {artefacts[path].content_sha256}\n" for path in paths)
    return hashlib.sha256(lines.encode()).hexdigest() if paths else None


def paths_sha256(artefacts: dict[str, Artefact]) -> str:
    """Hash the artefacts' paths, so that a file cannot go unnoticed together with its entry."""
    return hashlib.sha256("".join(f"{path}\n" for path in sorted(artefacts)).encode()).hexdigest()


def this_version() -> str:
    """Return the version of the Tokenmill that is running."""
    return version("tokenmill")


def lock_path(name: str) -> Path:
    """Return where the lock of a run lies, from the working directory."""
    return Path("manifests", f"{name}.json")


def stage_of(path: str) -> int:
    """Rank an artefact by how early it is made."""
    top = path.partition("/")[0]
    return _STAGE_ORDER.index(top) if top in _STAGE_ORDER else len(_STAGE_ORDER)
