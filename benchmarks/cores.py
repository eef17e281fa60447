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
from functools import partial
from pathlib import Path
from statistics import mean, median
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
        self._mill, self._costs = mill, defaultdict(list)

    def medians(self, job, repeats=1):
        """Seconds on one thread and on two, and CPU seconds on two, of so many runs or more."""
        costs = {count: self._costs[job.tasks, count] for count in (1, 2)[: job.threads]}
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
                heapq.heappush(running, (now + took, job.tasks, job, chain | {job: took}))
        now, _, job, chain = heapq.heappop(running)
        free += job.threads
        done.update(job.tasks)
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
            print(f"| {job.tasks[0]} | {job.threads} | {seconds:.1f} |")
        whole = idle + sum(chain.values())
        print(f"\nEstimated: {whole:.1f} seconds, a speed-up of {checks[1][0] / whole:.1f}.")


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
