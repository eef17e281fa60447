"""What a second core gives, and an estimate for 32: measured jobs, replayed on their real graph.

Each job that the run would have on so many cores is timed alone, on one thread, and on two if it
can use more. Those two times give its serial share, and Amdahl's law its time on more threads.
That share is a small difference of large times, so the longest chain's jobs are timed repeatedly.
A second, more hopeful estimate takes as serial only the time in which one of two cores stood idle.
"""

import argparse
import heapq
from collections import defaultdict
from contextlib import chdir
from functools import partial
from statistics import mean, median
from typing import NamedTuple

from measure import alternate, load_settings, print_costs, project

from tokenmill.runner.plan import plan_tasks, use_spare_cores
from tokenmill.steps.resolve import resolve
from tokenmill.store import Store

MANY = 32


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


def measured_and_replayed(mill, cores):
    """A whole run before the jobs and one after them, since the machine's speed drifts."""
    before = mill.run_afresh(cores=cores).wall
    chain = replay(jobs_on(mill, cores), cores, Timings(mill).by_times)
    return mean([before, mill.run_afresh(cores=cores).wall]), sum(chain.values()) + mill.run().wall


def estimate(mill, repeats):
    checks = {cores: measured_and_replayed(mill, cores) for cores in (2, 1)}
    print("| cores | measured, seconds | replayed |\n|--:|--:|--:|")
    for cores, (measured, replayed) in sorted(checks.items()):
        print(f"| {cores} | {measured:.1f} | {replayed:.1f} |", flush=True)
    idle, jobs, timings = mill.run().wall, list(jobs_on(mill, MANY)), Timings(mill)
    chains = {"by times": settled_chain(jobs, timings, repeats)}
    chains["by idling"] = replay(jobs, MANY, timings.by_idling)
    for method, chain in chains.items():
        print(f"\n| the longest chain on {MANY} cores, {method} | threads | seconds |")
        print(f"|---|--:|--:|\n| Snakemake | | {idle:.1f} |")
        for job, seconds in chain.items():
            print(f"| {job.name} | {job.threads} | {seconds:.1f} |")
        whole = idle + sum(chain.values())
        print(f"\nEstimated: {whole:.1f} seconds, a speed-up of {checks[1][0] / whole:.1f}.")


def one_shard(mill, repeats):
    """The job of the largest shard."""
    shards = (job for job in jobs_on(mill, 1000) if job.name.startswith("tokenize/bins"))
    job = max(shards, key=lambda job: job.priority)
    costs = alternate({f"threads: {n}": partial(run_job, mill, job, n) for n in (1, 2)}, repeats)
    print_costs(costs)
    one, two = costs.values()
    print(f"{job.name}: {one.wall / two.wall:.2f} times as fast on two cores.")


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
