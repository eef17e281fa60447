"""What a second core gives, and an estimate for 32: measured jobs, replayed on their real graph.

Each job that the run would have on so many cores is timed alone, on one thread, and on two if it
can use more. Those two times give its serial share, and Amdahl's law its time on more threads.
That share is a small difference of large times, so the longest chain's jobs are timed repeatedly.
A second, more hopeful estimate takes as serial only the time in which one of two cores stood idle.
"""

import argparse
import heapq
import sys
from collections import defaultdict
from contextlib import chdir
from statistics import median
from typing import NamedTuple

from measure import load_settings, measure, project

from tokenmill.runner.plan import plan_tasks, use_spare_cores
from tokenmill.steps.resolve import resolve
from tokenmill.store import Store

MANY = 32
JIT = "tokenmill.tokenizer.kernels.jit"


class Job(NamedTuple):
    name: str
    after: frozenset
    threads: int
    priority: float


def jobs_on(mill, cores):
    """The jobs of the last run, with the threads that the workflow gives them on so many cores."""
    with chdir(mill.folder):
        fitted = plan_tasks(resolve(mill.settings, None))
    use_spare_cores(fitted.values(), cores)
    for name, task in mill.tasks().items():
        yield Job(name, frozenset(task.after), min(fitted[name].threads, cores), task.seconds)


def run_job(mill, job, threads):
    """As in a first run, with no old outputs to replace."""
    task = mill.tasks()[job.name]
    for path in task.paths:
        Store(mill.root).remove(path)
    return mill.run_job(task, threads, cores=threads)


class Timings:
    def __init__(self, mill):
        self._mill, self._costs = mill, defaultdict(list)

    def medians(self, job, repeats=1):
        """Seconds on one thread and on two, and CPU seconds on two, of so many runs or more."""
        costs = {count: self._costs[job.name, count] for count in (1, 2)[: job.threads]}
        for _ in range(repeats - min(map(len, costs.values()))):
            for count, found in costs.items():
                found.append(run_job(self._mill, job, count))
        one, two = (median(cost.wall for cost in costs[count]) for count in (1, len(costs)))
        return one, two, median(cost.cpu for cost in costs[len(costs)])

    def by_times(self, job):
        one, two, _ = self.medians(job)
        parallel = min(max(2 * (one - two), 0), one)
        return one - parallel + parallel / job.threads

    def by_idling(self, job):
        one, two, cpu = self.medians(job)
        serial = min(2 * two - cpu, two)
        return one if job.threads == 1 else serial + 2 * (two - serial) / job.threads


def replay(jobs, cores, seconds):
    """As Snakemake's greedy scheduler would run them. Returns the chain that ends last."""
    waiting = sorted(jobs, key=lambda job: -job.priority)
    running, done, chain, free, now = [], set(), {}, cores, 0
    while waiting or running:
        for job in list(waiting):
            if job.after <= done and job.threads <= free:
                waiting.remove(job)
                free -= job.threads
                took = seconds(job)
                heapq.heappush(running, (now + took, job.name, job, chain | {job: took}))
        now, _, job, chain = heapq.heappop(running)
        free += job.threads
        done.add(job.name)
    return chain


def settled_chain(jobs, timings, repeats):
    """The longest chain on many cores, once each of its jobs has been timed so often."""
    repeated = set()
    while new := (chain := replay(jobs, MANY, timings.by_times)).keys() - repeated:
        for job in new:
            timings.medians(job, repeats)
        repeated |= new
    return chain


def outside_the_jobs(mill):
    """The seconds of a run that has only its last job to do, and those of starting Numba."""
    (mill.work / "done/settle_lock.json").unlink()
    starts = [measure([sys.executable, "-c", f"import {name}"]).wall for name in (JIT, "pyarrow")]
    return mill.run().wall + starts[0] - starts[1]


def estimate(mill, repeats):
    measured, timings = mill.run_afresh(cores=2).wall, Timings(mill)
    outside, jobs = outside_the_jobs(mill), list(jobs_on(mill, MANY))
    chains = {"by times": settled_chain(jobs, timings, repeats)}
    chains["by idling"] = replay(jobs, MANY, timings.by_idling)
    one, two = (
        outside + sum(replay(jobs_on(mill, cores), cores, timings.by_times).values())
        for cores in (1, 2)
    )
    print(
        f"Replayed: {one:.1f} s on one core, and {two:.1f} on two. Measured on two: {measured:.1f}."
    )
    for method, chain in chains.items():
        print(f"\n| the longest chain on {MANY} cores, {method} | threads | seconds |")
        print(f"|---|--:|--:|\n| Snakemake and the imports | | {outside:.1f} |")
        for job, seconds in chain.items():
            print(f"| {job.name} | {job.threads} | {seconds:.1f} |")
        whole = outside + sum(chain.values())
        print(f"\nEstimated: {whole:.1f} seconds, a speed-up of {one / whole:.1f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with project(load_settings(options.settings)) as mill:
        estimate(mill, options.repeats)


if __name__ == "__main__":
    main()
