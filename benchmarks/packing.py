"""Shuffling against datatrove's merger, each job's memory, and the loader's speed.

It makes the settings' bins with packs of its own, and times their jobs again. Needs datatrove.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from measure import CORES, Cost, alternate, load_settings, measure, print_costs, project

from tokenmill.runner.plan import all_steps

PACKS = {
    "concat": {"sequence_length": 2048, "export": ["datatrove"]},
    "fit": {"sequence_length": 2048, "mode": "fit"},
}
MERGER = """
import sys
from datatrove.pipeline.tokens.merger import DocumentTokenizerMerger
DocumentTokenizerMerger(sys.argv[1], sys.argv[2], "merged", seed=42, progress=False).run()
"""
LOADER = """
import sys, time
from tokenmill import Packed
start = time.perf_counter()
tokens = sum(batch["input_ids"].size for batch in Packed(sys.argv[1], batch_size=8))
print(tokens / (time.perf_counter() - start))
"""


def run_jobs(mill, *stages):
    """The jobs whose ids start so, one stage after another."""
    tasks, start, costs = mill.tasks(), time.perf_counter(), []
    for stage in stages:
        if not (own := [task for name, task in tasks.items() if name.startswith(stage)]):
            sys.exit(f"There is no task of {stage}.")
        with ProcessPoolExecutor(CORES) as pool:
            costs += pool.map(mill.run_job, own)
    largest = max(cost.largest for cost in costs)
    return Cost(time.perf_counter() - start, sum(cost.cpu for cost in costs), largest, largest)


def run_merger(root):
    """On the registers' exports: the same documents, already in its own format.

    It interleaves its inputs and keeps the order within each, so it does less than a shuffle.
    """
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        inputs = Path(scratch, "in")
        inputs.mkdir()
        for path in (root / "export/datatrove").glob("*/*/*"):
            os.link(path, inputs / "-".join(path.parts[-3:]))
        return measure([sys.executable, "-c", MERGER, inputs, Path(scratch, "out")])


def print_packs(root):
    print("| pack | tokens | padding | loader, M tokens a second |\n|---|--:|--:|--:|")
    for name in PACKS:
        stats = json.loads((root / f"stats/pack/{name}.json").read_bytes())["train"]
        loader = measure([sys.executable, "-c", LOADER, root / "packed" / name], cores=1)
        figures = f"{stats['tokens']:,} | {stats['padding_share']:.4%}"
        print(f"| {name} | {figures} | {float(loader.output) / 1e6:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings")
    settings = load_settings(parser.parse_args().settings)
    with project(settings | {"pack": PACKS, "export": ["datatrove"]}) as mill:
        mill.run("pack", "export")
        all_steps()  # A run, too, imports the steps once.
        jobs = partial(partial, run_jobs, mill)
        contenders = {
            "datatrove's merger, from `.ds`": partial(run_merger, mill.root),
            "Tokenmill, from Parquet to `.ds`": jobs("scatter_pack_concat", "export_pack_concat"),
            "to a `concat` pack": jobs("scatter_pack_concat", "write_pack/concat"),
            "to a `fit` pack": jobs("scatter_pack_fit", "write_pack/fit"),
        }
        print_costs(alternate(contenders, 7))
        print_packs(mill.root)


if __name__ == "__main__":
    main()
