"""What a second core gives, and an estimate for 32: measured jobs, replayed on their real graph.

Each job that the run would have on so many cores is timed alone, on one thread, and on two if it
can use more. Those two times give its serial share, and Amdahl's law its time on more threads.
That share is a small difference of large times, so the longest chain's jobs are timed repeatedly.
"""

import argparse
import heapq
import statistics
import sys
from collections import defaultdict
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

from measure import HUGE_PAGES, alternate, load_settings, measure, print_costs, project

from tokenmill.runner.plan import make_plan
from tokenmill.runner.run import Run
from tokenmill.runner.store import Store
from tokenmill.steps.catalogue import all_steps
from tokenmill.steps.resolve import resolve
from tokenmill.tasks import record_path

MANY = 32


class Job(NamedTuple):
    tasks: tuple
    after: frozenset
    threads: int
    priority: float
    outputs: tuple


def jobs_on(mill, cores):
    """The jobs of a first run, batched and given threads as the workflow does it."""
    with chdir(mill.folder):
        layout = resolve(mill.settings, Path("nowhere"), True)
        run = Run(layout, make_plan(layout, all_steps()), Store(Path("nowhere")))
        run.fit_to_cores(cores, cluster=False)
    batched = {name for batch in run.plan.batches for name in batch}
    for names in [*run.plan.batches, *([name] for name in run.plan.tasks if name not in batched)]:
        tasks = [run.plan.tasks[name] for name in names]
        after = frozenset(name for task in tasks for name in task.after)
        threads = min(max(task.threads for task in tasks), cores)
        outputs = tuple(path for task in tasks for path in task.paths)
        yield Job(tuple(names), after, threads, sum(task.seconds for task in tasks), outputs)


def run_job(mill, job, threads):
    """As in a first run, with no old outputs to replace."""
    for path in job.outputs:
        (mill.root / path).unlink()
    records = [mill.root.relative_to(mill.folder) / record_path(name) for name in job.tasks]
    command = ["env", HUGE_PAGES, sys.executable, "-P", "-m", "tokenmill.runner.job", threads]
    return measure([*command, *records], mill.folder, threads)


class Timings:
    def __init__(self, mill):
        self._mill, self._walls = mill, defaultdict(list)

    def seconds(self, job, repeats=1):
        """On the job's threads, from the medians of at least so many alternating runs."""
        walls = {count: self._walls[job.tasks, count] for count in (1, 2)[: job.threads]}
        for _ in range(repeats - min(map(len, walls.values()))):
            for count, found in walls.items():
                found.append(run_job(self._mill, job, count).wall)
        one, two = (statistics.median(walls[count]) for count in (1, len(walls)))
        parallel = min(max(2 * (one - two), 0), one)
        return one - parallel + parallel / job.threads


def replay(jobs, cores, timings):
    """As Snakemake's greedy scheduler would run them. Returns the chain that ends last."""
    waiting = sorted(jobs, key=lambda job: -job.priority)
    running, done, chain, free, now = [], set(), {}, cores, 0
    while waiting or running:
        for job in list(waiting):
            if job.after <= done and job.threads <= free:
                waiting.remove(job)
                free -= job.threads
                took = timings.seconds(job)
                heapq.heappush(running, (now + took, job.tasks, job, chain | {job: took}))
        now, _, job, chain = heapq.heappop(running)
        free += job.threads
        done.update(job.tasks)
    return chain


def settled_chain(jobs, timings, repeats):
    """The longest chain on many cores, once each of its jobs has been timed so often."""
    repeated = set()
    while new := (chain := replay(jobs, MANY, timings)).keys() - repeated:
        for job in new:
            timings.seconds(job, repeats)
        repeated |= new
    return chain


def estimate(mill, repeats):
    measured = {cores: mill.run_afresh(cores=cores).wall for cores in (1, 2)}
    idle, timings = mill.run().wall, Timings(mill)
    chains = {cores: replay(jobs_on(mill, cores), cores, timings) for cores in (1, 2)}
    chains[MANY] = settled_chain(list(jobs_on(mill, MANY)), timings, repeats)
    replayed = {cores: idle + sum(chain.values()) for cores, chain in chains.items()}
    print("| cores | replayed, seconds | measured |\n|--:|--:|--:|")
    for cores, seconds in replayed.items():
        real = f"{measured[cores]:.1f}" if cores in measured else ""
        print(f"| {cores} | {seconds:.1f} | {real} |")
    print(f"\n| the longest chain on {MANY} cores, estimated | threads | seconds |\n|---|--:|--:|")
    print(f"| Snakemake | | {idle:.1f} |")
    for job, seconds in chains[MANY].items():
        print(f"| {job.tasks[0]} | {job.threads} | {seconds:.1f} |")
    print(f"\nEstimated speed-up: {measured[1] / replayed[MANY]:.1f}.", flush=True)


def one_shard(mill, repeats):
    """The job of the largest shard."""
    shards = (job for job in jobs_on(mill, 1000) if job.tasks[0].startswith("tokenize/bins"))
    job = max(shards, key=lambda job: job.priority)
    costs = alternate({f"threads: {n}": partial(run_job, mill, job, n) for n in (1, 2)}, repeats)
    print_costs(costs)
    one, two = costs.values()
    print(f"{job.tasks[0]}: {one.wall / two.wall:.2f} times as fast on two cores.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--shard", action="store_true", help="only time the largest shard")
    options = parser.parse_args()
    with project(load_settings(options.settings)) as mill:
        if options.shard:
            mill.run("bins")
            one_shard(mill, options.repeats)
        else:
            estimate(mill, options.repeats)


if __name__ == "__main__":
    main()
