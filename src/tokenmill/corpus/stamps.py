"""Identifying an input file by its sha256, and more cheaply by its stamp."""

from pathlib import Path

from tokenmill.corpus.remote import files, is_remote
from tokenmill.corpus.source import Source
from tokenmill.storage.files import sha256_file, stamp


def local_source(name: str, path: Path) -> Source:
    """Describe a file on disk as it is now."""
    status = path.stat()
    return Source(name, str(path), status.st_size, stamp(status))


def is_local(source: Source) -> bool:
    """Tell whether the file is on disk, and not on the Hub or in S3."""
    return not is_remote(source.path)


def source_sha256(source: Source) -> str:
    """Return the file's sha256. A remote file may have to be downloaded for it."""
    return sha256_file(Path(source.path)) if is_local(source) else files.sha256(source)


def has_changed(source: Source) -> bool:
    """Tell whether a local file is no longer as it was planned."""
    file = Path(source.path)
    if not is_local(source):
        return False
    # The stamp ends with the inode, which differs between machines on a mount such as gcsfuse.
    planned = source.stamp.rpartition(":")[0]
    return not file.exists() or stamp(file.stat()).rpartition(":")[0] != planned


def modified_ns(source: Source) -> int:
    """Return the modification time that a local file's stamp records."""
    return int(source.stamp.split(":")[1])
