"""Which content a file had under which stamp, so that only files with a new stamp are hashed."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tokenmill.corpus.source import Source
from tokenmill.corpus.stamps import source_sha256
from tokenmill.runner.record import digest
from tokenmill.store import WORK, Store, is_work

DIGESTS = f"{WORK}/digests.txt"


class Digests:
    """Kept as lines of key and digest. A lost or torn line only costs hashing that file again."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, str] = {}
        self._used: set[str] = set()
        if store.stamp(DIGESTS):
            lines = store.fetch(DIGESTS).read_text("utf-8", "replace").split("\n")
            self._known = dict(line.split("\t")[:2] for line in lines if line.endswith("\t."))

    def of_source(self, stamp: str) -> str | None:
        return self._get(f"source {stamp}")

    def learn_source(self, stamp: str, sha256: str) -> None:
        self._known[f"source {stamp}"] = sha256

    def hash_sources(self, sources: Iterable[Source]) -> None:
        unknown = {s.stamp: s for s in sources if self.of_source(s.stamp) is None}
        if unknown:
            with ThreadPoolExecutor() as pool:
                hashes = pool.map(source_sha256, unknown.values())
                for stamp, found in zip(unknown, hashes, strict=True):
                    self.learn_source(stamp, found)

    def of_output(self, path: str, stamp: str) -> str:
        key = _output_key(path, stamp)
        if self._get(key) is None:
            self._known[key] = digest(path, self._store.fetch(path))
        return self._known[key]

    def learn_output(self, path: str, stamp: str, found: str) -> None:
        """Also appends to the file, so that what finished before a kill is not hashed again."""
        key = _output_key(path, stamp)
        self._known[key] = found
        self._used.add(key)
        with suppress(OSError), self._store.file(DIGESTS).open("a", encoding="utf-8") as file:
            file.write(f"{key}\t{found}\t.\n")

    def save(self) -> None:
        """Keeps only what this run asked for, so that the file does not grow for ever."""
        lines = (f"{key}\t{self._known[key]}\t.\n" for key in self._used & self._known.keys())
        self._store.write(DIGESTS, "".join(lines).encode())

    def _get(self, key: str) -> str | None:
        self._used.add(key)
        return self._known.get(key)


def _output_key(path: str, stamp: str) -> str:
    return f"{'work' if is_work(path) else 'artefact'} {stamp}"
