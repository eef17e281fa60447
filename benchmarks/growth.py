"""The bins' time and memory as a corpus grows: in bytes, in one file, in files, and in words.

It makes its inputs from the first register of the settings, which must be plain JSON lines, and
needs 25 GB of disk.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from backports import zstd
from measure import alternate, load_settings, print_costs, project

from tokenmill.corpus.discovery import find

GB = 10**9
# No escape or literal of JSON has one of these.
LETTERS = b"ghijkmopvwy"


class Text:
    """The register's lines, over and over."""

    def __init__(self, register):
        self.field = register.get("field", "text")
        self._paths = [Path(source.path) for source in find(register["files"], "files")]

    def blocks(self, size):
        for path in cycle(self._paths):
            with path.open("rb") as file:
                while lines := file.readlines(1 << 23):
                    yield lines
                    if (size := size - sum(map(len, lines))) <= 0:
                        return

    def write_lines(self, path, size):
        with zstd.open(path, "wb", level=1) if path.suffix == ".zst" else path.open("wb") as file:
            for lines in self.blocks(size):
                file.write(b"".join(lines))

    def write_parquet(self, path, size):
        with pq.ParquetWriter(path, pa.schema([(self.field, pa.string())])) as writer:
            for lines in self.blocks(size):
                texts = [json.loads(line)[self.field] for line in lines]
                writer.write_table(pa.table({self.field: texts}))


class Cases:
    def __init__(self, mill, text, repeats):
        self._mill, self._text, self._repeats = mill, text, repeats
        self._corpus = mill.folder / "corpus"

    def measure(self, case):
        self._corpus.mkdir()
        costs = getattr(self, case)()
        shutil.rmtree(self._corpus)
        return costs

    def bytes(self):
        """Each GB has some letters swapped in a way of its own, so that none copies another."""
        registers, field = {}, self._text.field.encode()
        for number in range(1, 11):
            swapped = bytes.maketrans(LETTERS, LETTERS[number:] + LETTERS[:number])
            with (path := self._corpus / f"{number}.jsonl").open("wb") as file:
                file.writelines(
                    b"".join(lines).translate(swapped) for lines in self._text.blocks(GB)
                )
            registers[f"r{number}"] = {
                "files": str(path),
                "field": field.translate(swapped).decode(),
            }
        sizes = {
            f"{size} GB, dedup: {dedup}": partial(
                self._bins, registers=dict(islice(registers.items(), size)), dedup=dedup
            )
            for dedup in ("none", "near")
            for size in (1, 10)
        }
        return alternate(sizes, self._repeats)

    def one_file(self):
        costs = {}
        for name in ("a.jsonl", "a.parquet", "a.jsonl.zst"):
            write = self._text.write_parquet if "parquet" in name else self._text.write_lines
            write(self._corpus / name, 5 * GB)
            cost = self._bins()
            costs[f"5 GB in {name}, {self._shards()} shards"] = cost
            (self._corpus / name).unlink()
        return costs

    def files(self):
        lines = (line for block in self._text.blocks(GB) for line in block)
        for number, line in enumerate(islice(lines, 50_000)):
            (self._corpus / f"{number:05}.jsonl").write_bytes(line)
        cost = self._bins()
        return {f"50,000 files, {self._shards()} shards": cost}

    def plan(self):
        for number in range(5000):
            with (self._corpus / f"{number:04}.jsonl").open("wb") as file:
                file.truncate(256 * 10**6)  # A hole: planning reads only its size.
        costs = {"5,000 shards, each listed in a dry run": self._bins("--dry-run", target="all")}
        print(f"5,000 shards: the first job starts after {self._until_first_job():.1f} s.")
        return costs

    def words(self):
        random = np.random.default_rng(0)
        with (self._corpus / "a.jsonl").open("w") as file:
            for _ in range(25_600):
                letters = random.integers(ord("a"), ord("z") + 1, (1000, 10), np.uint8)
                letters[:, 0] = ord(" ")
                print(json.dumps({self._text.field: letters.tobytes().decode()}), file=file)
        return {"256 MB of distinct words": self._bins()}

    def _bins(self, *flags, target="bins", **keys):
        keys.setdefault("registers", {"r": {"files": str(self._corpus), "field": self._text.field}})
        tokenizer = {"from": str(self._mill.folder / "tokenizer")}
        return self._mill.run_afresh(target, *flags, tokenizer=tokenizer, **keys)

    def _until_first_job(self):
        command = [sys.executable, "-m", "tokenmill", "run", "settings.yaml", "--verbose"]
        options = {"cwd": self._mill.folder, "stderr": subprocess.PIPE, "start_new_session": True}
        start = time.perf_counter()
        with subprocess.Popen(command, **options) as run:
            next(line for line in run.stderr if line.startswith(b"Execute"))
            os.killpg(run.pid, signal.SIGKILL)
        return time.perf_counter() - start

    def _shards(self):
        return len(list(self._mill.root.glob("bins/train/*/*")))


def main():
    cases = ["bytes", "one_file", "files", "plan", "words"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings")
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--repeats", type=int, default=3, help="of the case `bytes`")
    options = parser.parse_args()
    register = next(iter(load_settings(options.settings)["registers"].values()))
    with project({"name": "growth", "registers": {"r": register | {"budget": "200 MB"}}}) as mill:
        mill.run("tokenizer")
        shutil.copytree(mill.root / "tokenizer", mill.folder / "tokenizer")
        runner = Cases(mill, Text(register), options.repeats)
        for case in options.cases:
            print_costs(runner.measure(case))


if __name__ == "__main__":
    main()
