"""Each kind of tokenizer on one sample: compression, training time and memory, encoding speed.

    python benchmarks/kinds.py SETTINGS.yaml [--cores 2] [--kinds bpe superword ...]

It draws the settings' sample and sets one text in twenty aside. Each kind is trained on the
rest in a process of its own, counting included. Compression is measured on what was set aside.
Encoding is that of the bins, on one core.
"""

import argparse
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import xxhash

from tokenmill.settings import settings_from, tokenizer_settings
from tokenmill.settings.parse import load_yaml
from tokenmill.settings.types import MB
from tokenmill.storage.ragged import Ragged
from tokenmill.storage.tables import read_table
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder
from tokenmill.tokenizer.training.run import train_texts

KINDS = {
    "bpe": {},
    **{name: {"strategy": name} for name in ("frequency", "entropy", "context", "likelihood")},
    **{name: {"model": name} for name in ("maxmatch", "wordpiece", "unigram", "superword")},
    "qwen3.5": {"pretokenizer": "qwen3.5"},
    "o200k": {"pretokenizer": "o200k"},
}
HELD_OUT_BYTES = 1 * MB  # of each register, at most
ENCODING_SECONDS = 3


def texts(settings, registers, *, held_out):
    files = (Path("results", settings.name, "sample", f"{name}.parquet") for name in registers)
    for (batch,) in (group for file in files for group in read_table(file, ["text"])):
        hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, batch.views()), np.uint64)
        yield batch.take(np.flatnonzero((hashes % 20 == 0) == held_out))


def train(settings, kind, cores, limit=None):
    """The tokenizer, the seconds that it took, and the process's peak memory in bytes."""
    keys = tokenizer_settings({"vocab_size": settings.tokenizer.vocab_size, **KINDS[kind]})

    def batches():
        every = texts(settings, sorted(settings.sampled), held_out=False)
        return [next(every).slice(0, limit)] if limit else every

    start = time.perf_counter()
    trained = train_texts(batches, keys, "fast", cores)
    seconds = time.perf_counter() - start
    return trained, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def apart(*arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(train, *arguments).result()


def held_out(settings, register):
    """An equal share of the limit from the start of each text."""
    rows = [row for batch in texts(settings, [register], held_out=True) for row in batch.views()]
    share = max(HELD_OUT_BYTES // max(len(rows), 1), 2000)
    return Ragged.from_texts([str(row[:share], "utf-8", "ignore") for row in rows])


def encoding_speed(encoder, settings):
    """Megabytes a second."""
    encoder.load()
    size = seconds = 0
    for batch in texts(settings, sorted(settings.sampled), held_out=False):
        start = time.perf_counter()
        encoder.encode(batch)
        encoder.check()
        size, seconds = size + len(batch.values), seconds + time.perf_counter() - start
        if seconds > ENCODING_SECONDS:
            break
    return size / MB / seconds


def show(header, rows):
    for row in (header, ["---"] + ["--:"] * (len(header) - 1), *rows):
        print("|", " | ".join(row), "|")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings", type=Path)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    options = parser.parse_args()
    settings = settings_from(load_yaml(options.settings))
    run = ["run", options.settings, "sample", "--cores", str(options.cores)]
    subprocess.run([sys.executable, "-m", "tokenmill", *run], check=True, stdout=sys.stderr)
    tests = {name: held_out(settings, name) for name in settings.sampled}
    tests = {name: rows for name, rows in tests.items() if rows.rows}
    costs, sizes, base = [], [], None
    for kind in dict.fromkeys(["bpe", *options.kinds]):
        apart(settings, kind, 1, 1)  # Compiles the kernels.
        trained, seconds, peak = apart(settings, kind, options.cores)
        encoder, base = Encoder(Definition(trained)), base or seconds
        ratios = [len(rows.values) / len(encoder.encode(rows).values) for rows in tests.values()]
        sizes.append([kind, *(f"{ratio:.2f}" for ratio in ratios)])
        cost = f"{seconds:.1f}", f"{seconds / base:.1f}", f"{peak / 1e9:.2f}"
        costs.append([kind, *cost, encoder.engine, f"{encoding_speed(encoder, settings):.1f}"])
        print(*costs[-1], file=sys.stderr)
    show(["bytes a token", *tests], sizes)
    show(["kind", "training, s", "÷ bpe", "peak GB", "encoder", "MB/s"], costs)


if __name__ == "__main__":
    main()
