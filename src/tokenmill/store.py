"""Where a result and its work folder lie: on disk, or in S3."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tokenmill.corpus.remote import S3
from tokenmill.errors import TokenmillError
from tokenmill.storage.files import files_below, stamp, write_bytes

# The work folder of `results/<name>` is `results/.work/<name>`. It holds text of the corpus and
# paths of this machine, so it lies outside the folder that users share.
WORK = ".work"
PLAN = f"{WORK}/plan.json"
RECORDS = f"{WORK}/done/"


def is_work(path: str) -> bool:
    """Tell whether a store's path names a file of the work folder."""
    return path.startswith(f"{WORK}/")


def work_folder(root: Path) -> Path:
    """Return the work folder of the result in `root`."""
    return root.parent / WORK / root.name


class Folder:
    """A folder on disk. Paths are relative to it."""

    def __init__(self, local: Path) -> None:
        self.local, self.address = local, str(local)

    def listing(self) -> dict[str, str]:
        """Return every file with its stamp."""
        return {path: found for path in files_below(self.local) if (found := self.stamp(path))}

    def stamp(self, path: str) -> str:
        """Return a text that changes whenever the file may have, or "" if there is no file."""
        try:
            return stamp(os.stat(f"{self.local}/{path}"))  # noqa: PTH116 - a Path is slow
        except OSError:
            return ""

    def fetch(self, path: str) -> Path:
        """Return a local file with the content."""
        return self.local / path

    def publish(self, path: str) -> None:
        """Store the file that has been written below `local`."""

    def remove(self, path: str, *, with_empty_folders: bool = False) -> None:
        """Remove the file. Folders must stay while jobs run, as one may be about to use them."""
        (self.local / path).unlink(missing_ok=True)
        with suppress(OSError):
            for folder in list(Path(path).parents)[:-1] if with_empty_folders else ():
                (self.local / folder).rmdir()


class S3Folder(Folder):
    """A prefix in S3. `local` is where Snakemake keeps its copies of the objects."""

    def __init__(self, local: Path, address: str) -> None:
        self.local, self.address = local, address
        self._bucket, _, self._prefix = f"{address}/".removeprefix(S3).partition("/")
        self._etags: dict[str, str] = {}  # as last listed

    def listing(self, below: str = "") -> dict[str, str]:
        """Return every object with this prefix, and its ETag."""
        from tokenmill.corpus.remote import s3

        items = s3.listing(self._bucket, self._prefix + below) or ()
        found = {item.key.removeprefix(self._prefix): item.etag for item in items}
        self._etags |= found
        return found

    def stamp(self, path: str) -> str:
        """Return the object's ETag, or "" if there is no object."""
        return self.listing(path).get(path, "")

    def fetch(self, path: str) -> Path:
        """Download the object, unless the local copy has its content."""
        file = self.local / path
        # A run reads every record several times, and a small object's ETag is its MD5.
        if file.is_file() and file.stat().st_size < 1 << 20:
            md5 = hashlib.md5(file.read_bytes(), usedforsecurity=False).hexdigest()
            if self._etags.get(path) == f'"{md5}"':
                return file
        file.parent.mkdir(parents=True, exist_ok=True)
        with self._client(path) as client:
            client.download_file(self._bucket, self._prefix + path, str(file))
        return file

    def publish(self, path: str) -> None:
        """Upload the local file."""
        with self._client(path) as client:
            client.upload_file(str(self.local / path), self._bucket, self._prefix + path)

    def remove(self, path: str, *, with_empty_folders: bool = False) -> None:
        """Remove the object and its local copy."""
        with self._client(path) as client:
            client.delete_object(Bucket=self._bucket, Key=self._prefix + path)
        super().remove(path, with_empty_folders=with_empty_folders)

    def require_bucket(self) -> None:
        """Refuse a bucket that is missing, or that the user may not list as a whole."""
        from tokenmill.corpus.remote import s3

        try:
            s3.client().head_bucket(Bucket=self._bucket)
        except s3.ERRORS as error:
            if s3.status_of(error) not in (403, 404):
                raise s3.failure(self.address, error) from None
            raise TokenmillError(
                f"{S3}{self._bucket}: results need a bucket that exists, with the right "
                "`s3:ListBucket` on all of it.\nCreate it, grant that, or keep results on disk."
            ) from None

    @contextmanager
    def _client(self, path: str) -> Iterator[Any]:
        from tokenmill.corpus.remote import s3

        try:
            yield s3.client()
        except s3.ERRORS as error:
            raise s3.failure(f"{self.address}/{path}", error) from None


class Store:
    """A result and its work folder. A path that starts with `.work/` names a file of the latter.

    `address` is that of a result in S3, and `root` then holds its local copies.
    """

    def __init__(self, root: Path, address: str = "") -> None:
        self.root, self.in_s3 = root, address.startswith(S3)
        self.result, self.work = Folder(root), Folder(work_folder(root))
        if self.in_s3:
            parent, _, name = address.rpartition("/")
            self.result = S3Folder(root, address)
            self.work = S3Folder(work_folder(root), f"{parent}/{WORK}/{name}")

    def file(self, path: str) -> Path:
        """Return where the file lies on this machine."""
        folder, below = self._split(path)
        return folder.local / below

    def address(self, path: str) -> str:
        """Return where a user finds the file."""
        folder, below = self._split(path)
        return f"{folder.address}/{below}"

    def listing(self) -> dict[str, str]:
        """Return every file with its stamp."""
        own = {path: found for path, found in self.result.listing().items() if not is_work(path)}
        return own | {f"{WORK}/{path}": found for path, found in self.work.listing().items()}

    def stamp(self, path: str) -> str:
        """Return a text that changes whenever the file may have, or "" if there is no file."""
        folder, below = self._split(path)
        return folder.stamp(below)

    def fetch(self, path: str) -> Path:
        """Return a local file with the content."""
        folder, below = self._split(path)
        return folder.fetch(below)

    def read(self, path: str) -> bytes | None:
        """Return the content of a small file, or None if there is none."""
        return self.fetch(path).read_bytes() if self.stamp(path) else None

    def write(self, path: str, data: bytes) -> None:
        """Write a small file that is no job's output, so Snakemake would not upload it."""
        folder, below = self._split(path)
        write_bytes(folder.local / below, data)
        folder.publish(below)

    def remove(self, path: str, *, with_empty_folders: bool = False) -> None:
        """Remove a file, if it is there."""
        folder, below = self._split(path)
        folder.remove(below, with_empty_folders=with_empty_folders)

    def place_work_folder(self) -> None:
        """If the result is a link to another disk, put the work folder there too, behind a link."""
        work = self.work.local
        if not self.root.is_symlink():
            return
        real = work.resolve() if work.is_symlink() else work_folder(self.root.resolve())
        if real == work.resolve() and real.is_dir():
            return
        try:
            real.mkdir(parents=True, exist_ok=True)
            if not work.is_symlink():
                if work.is_dir():
                    shutil.copytree(work, real, symlinks=True, dirs_exist_ok=True)
                    shutil.rmtree(work)
                work.parent.mkdir(exist_ok=True)
                work.symlink_to(real)
        except OSError as error:
            raise TokenmillError(
                f"{real}: the work folder cannot be made beside the result ({error.strerror}).\n"
                f"Make {work} a link to a folder with room."
            ) from None

    def require_bucket_access(self) -> None:
        """Snakemake's S3 plugin takes a bucket that it may not ask about for a missing one."""
        if isinstance(self.result, S3Folder):
            self.result.require_bucket()

    def _split(self, path: str) -> tuple[Folder, str]:
        return (self.work, path[len(WORK) + 1 :]) if is_work(path) else (self.result, path)
