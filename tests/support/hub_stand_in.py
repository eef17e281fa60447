"""As much of the Hugging Face Hub as `datasets` needs to stream a data set, on loopback."""

import hashlib
import json
import os
import re
import time
from urllib.parse import unquote, urlsplit

from support.stand_in import Handler, Server

_API = re.compile(r"/api/(?:datasets|models)/([^/]+/[^/]+)(?:/(revision|tree)/([^/]+)(?:/(.*))?)?")
_FILE = re.compile(r"(?:/datasets)?/([^/]+/[^/]+)/(resolve)/([^/]+)/(.*)")


class Hub(Server):
    def __init__(self, home):
        super().__init__(_Handler)
        self.revisions = {}  # (data set, branch or commit): (commit, files)
        self.forbidden = set()  # files that can be listed and not fetched
        self.hides_hashes = False  # as for a gated data set
        self.redirects = False  # whether a file comes from a second address, as large ones do
        # The libraries read these on import, so only a new process can use the stand-in.
        self.env = {
            "HF_ENDPOINT": self.address,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            # Otherwise `datasets` reports each load to a fixed address outside.
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def commit(self, dataset, files):
        """Make these files the main branch."""
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.revisions[dataset, "main"] = self.revisions[dataset, commit] = commit, files
        return commit


# In a process that has entered: the seconds of each wait, none of which was really waited.
waits = []


def last_wait():
    return waits[-1]


def serving(home):
    return Hub(home).running()


def enter(env):
    """The first thing for a new process to do."""
    os.environ.update(env)
    time.sleep = waits.append


class _Handler(Handler):
    def answer(self):
        route = urlsplit(self.path).path
        match = _API.fullmatch(route) or _FILE.fullmatch(route)
        if not match or (match[1], "main") not in self.server.revisions:
            return self._missing("RepoNotFound")
        dataset, verb, revision, path = (unquote(part or "") for part in match.groups())
        if not (found := self.server.revisions.get((dataset, revision or "main"))):
            return self._missing("RevisionNotFound")
        commit, files = found
        if verb == "resolve":
            return self._file(commit, files, path)
        if verb != "tree":
            return self.send(200, json.dumps({"id": dataset, "sha": commit}).encode())
        if not (entries := _tree(files, path, "recursive=true" in self.path.lower())):
            return self._missing("EntryNotFound")
        listing = json.dumps(entries)
        if self.server.hides_hashes:
            listing = re.sub('(?<="oid": ")[0-9a-f]+', lambda found: "*" * len(found[0]), listing)
        self.send(200, listing.encode())

    def _file(self, commit, files, path):
        if path not in files:
            return self._missing("EntryNotFound")
        if path in self.server.forbidden:
            return self.send(403, b"")
        if self.server.redirects and not self.path.endswith("?cdn"):
            return self.send(302, b"", {"Location": f"{self.path}?cdn"})
        data, status = files[path], 200
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(data).hexdigest()}"'}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start, stop = int(span[1]), min(int(span[2] or len(data)) + 1, len(data))
            if start >= stop:
                return self.send(416, b"")
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            data, status = data[start:stop], 206
        self.send(status, data, headers, path)

    def _missing(self, code):
        self.send(404, b"", {"X-Error-Code": code})


def _tree(files, folder, recursive):
    prefix, entries = folder and folder + "/", {}
    for path, data in files.items():
        if path.startswith(prefix):
            steps = path.removeprefix(prefix).split("/")
            for depth in range(1, len(steps) + 1 if recursive else 2):
                name = prefix + "/".join(steps[:depth])
                entries[name] = _entry(name, data if name == path else None)
    return list(entries.values())


def _entry(path, data):
    if data is None:
        return {"type": "directory", "path": path, "oid": "0" * 40}
    entry = {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
    if path.endswith((".parquet", ".zst", ".gz", ".arrow")):
        oid = hashlib.sha256(data).hexdigest()
        entry["lfs"] = {"oid": oid, "size": len(data), "pointerSize": 130}
    return entry
