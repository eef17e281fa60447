"""What a second core gives, what stays serial, and what that would allow on 32 cores."""

import argparse
import json
import os
import subprocess
from functools import partial
from itertools import pairwise

from measure import alternate, load_settings, print_costs, project

MANY = 32


def count_again(mill, cores):
    mill.forget("count")
    (receipt,) = (name for name in plan(mill) if name.startswith("count/"))
    return mill.run(mill.root.relative_to(mill.folder) / f".work/done/{receipt}.json", cores=cores)


def plan(mill):
    return json.loads((mill.root / ".work/plan.json").read_bytes())["tasks"]


def created(path):
    """Not the modification time, which Snakemake sets alike for all the tasks of one job."""
    return float(subprocess.check_output(["stat", "--format=%.3W", path]))


def job_seconds(mill):
    """After a run on one core, each task lasted from the receipt before it to its own."""
    ends = sorted((created(mill.root / f".work/done/{name}.json"), name) for name in plan(mill))
    ends.insert(0, (created(mill.root / ".work/plan.json"), None))
    return {name: end - start for (start, _), (end, name) in pairwise(ends)}


def longest_chain(tasks, seconds):
    """The jobs that must follow one another however many cores there are."""
    chains = {}
    for name, task in tasks.items():
        before = [chains[need] for need in task.get("needs", ())]
        chain = max(before, key=lambda chain: sum(chain.values()), default={})
        chains[name] = chain | {name: seconds[name]}
    return max(chains.values(), key=lambda chain: sum(chain.values()))


def estimate(tasks, seconds, whole, saved):
    """`saved` is what a second core took off counting, so half of the part that is parallel."""
    outside = whole - sum(seconds.values())
    shortened = {
        name: time - 2 * saved * (1 - 1 / MANY) if name.startswith("count/") else time
        for name, time in seconds.items()
    }
    chain = {"Snakemake's start and end": outside} | longest_chain(tasks, shortened)
    print(f"| the longest chain on {MANY} cores, estimated | seconds |\n|---|--:|")
    for name, time in chain.items():
        print(f"| {name} | {time:.1f} |")
    total = max(sum(chain.values()), outside + sum(seconds.values()) / MANY)
    print(
        f"\nOne core: {whole:.1f} s. {MANY} cores: {total:.1f} s, {whole / total:.1f} times less."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with project(load_settings(options.settings)) as mill:
        os.environ["NUMBA_CACHE_DIR"] = str(mill.folder / "kernels")
        costs = {"to the tokenizer, compiling": mill.run_afresh("tokenizer")}
        costs["to the tokenizer, compiled"] = mill.run_afresh("tokenizer")
        costs["the whole run, 1 core"] = whole = mill.run_afresh(cores=1)
        tasks, seconds = plan(mill), job_seconds(mill)
        steps = {"bins": mill.run_bins_again, "counting": partial(count_again, mill)}
        for step, run in steps.items():
            pair = {f"{step}, --cores {n}": partial(run, cores=n) for n in (1, 2)}
            costs |= alternate(pair, options.repeats)
    print_costs(costs)
    for step in steps:
        one, two = (costs[f"{step}, --cores {n}"].wall for n in (1, 2))
        print(f"{step}: {one / two:.2f} times as fast on two cores.\n")
    estimate(tasks, seconds, whole.wall, one - two)


if __name__ == "__main__":
    main()
