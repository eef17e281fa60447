"""Shuffling against datatrove's merger, each job's memory, and the loader's speed.

    python benchmarks/packing.py SETTINGS.yaml [--cores 2]

It runs the settings' bins under the name `<name>-packing`, with packs of its own, and then
times their jobs again one stage at a time. Needs datatrove.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import yaml

PACKS = {
    "concat": {"sequence_length": 2048, "export": ["datatrove"]},
    "fit": {"sequence_length": 2048, "mode": "fit"},
}
# Each prints the seconds of its work, without its imports.
MERGER = """
import sys, time
from datatrove.pipeline.tokens.merger import DocumentTokenizerMerger
start = time.perf_counter()
DocumentTokenizerMerger(sys.argv[1], sys.argv[2], "merged", seed=42, progress=False).run()
print(time.perf_counter() - start)
"""
LOADER = """
import sys, time
from tokenmill import Packed
start = time.perf_counter()
tokens = sum(batch["input_ids"].size for batch in Packed(sys.argv[1], batch_size=8))
print(tokens / (time.perf_counter() - start))
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak: int  # bytes, of the largest process
    output: str = ""


def run(*arguments):
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak, output)


def run_jobs(root, stages, cores):
    """Each job as the workflow runs it, start-up and hashing included, but not Snakemake."""
    start, costs = time.perf_counter(), []
    for stage in stages:
        receipts = (root / ".work/done" / stage).rglob("*.json")
        with ThreadPoolExecutor(cores) as pool:
            costs += pool.map(lambda path: run("-m", "tokenmill.run.job", 1, "", path), receipts)
    wall = time.perf_counter() - start
    return Cost(wall, sum(cost.cpu for cost in costs), max(cost.peak for cost in costs))


def run_merger(root):
    """On the registers' exports: the same documents, already in its own format.

    It interleaves its inputs and keeps the order within each, so it does less than a shuffle.
    """
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        inputs = Path(scratch, "in")
        inputs.mkdir()
        for path in (root / "export/datatrove").glob("*/*/*"):
            os.link(path, inputs / "-".join(path.parts[-3:]))
        return run("-c", MERGER, inputs, Path(scratch, "out"))


def prepare(settings_file, cores):
    settings = yaml.safe_load(settings_file.read_text("utf-8"))
    name = f"{settings['name']}-packing"
    settings |= {"name": name, "pack": PACKS, "export": ["datatrove"], "locked": False}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", encoding="utf-8") as file:
        yaml.safe_dump(settings, file)
        file.flush()
        run("-m", "tokenmill", "run", file.name, "pack", "export", "--cores", cores)
    return Path("results", name)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings", type=Path)
    parser.add_argument("--cores", type=int, default=2)
    options = parser.parse_args()
    root = prepare(options.settings, options.cores)

    merger = run_merger(root)
    costs = {"datatrove's merger, from `.ds`": merger}
    for label, stages in {
        "shuffle to `.ds`, from Parquet": ["pack_scatter/concat", "export_pack/concat"],
        "shuffle to a `concat` pack": ["pack_scatter/concat", "pack_rows/concat"],
        "shuffle to a `fit` pack": ["pack_scatter/fit", "pack_rows/fit"],
    }.items():
        costs[label] = run_jobs(root, stages, options.cores)
    print("| | seconds | CPU seconds | largest process, MB | merger's time / this |")
    print("|---|--:|--:|--:|--:|")
    for label, cost in costs.items():
        figures = f"{cost.wall:.2f} | {cost.cpu:.2f} | {cost.peak / 1e6:.0f}"
        print(f"| {label} | {figures} | {merger.wall / cost.wall:.2f} |")
    print(f"\nThe merger without its imports: {float(merger.output):.2f} seconds.\n")

    print("| pack | tokens | padding | loader, M tokens a second |\n|---|--:|--:|--:|")
    for name in PACKS:
        stats = json.loads((root / f"stats/pack/{name}.json").read_bytes())["train"]
        speed = float(run("-c", LOADER, root / "packed" / name).output) / 1e6
        print(f"| {name} | {stats['tokens']:,} | {stats['padding_share']:.4%} | {speed:.0f} |")


if __name__ == "__main__":
    main()
