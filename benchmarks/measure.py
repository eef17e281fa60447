"""Timing whole commands, and running the workflow in a scratch folder. Linux only."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import yaml

from tokenmill.runner.job import Job, main
from tokenmill.runner.plan import Plan
from tokenmill.store import Store

# Not /tmp, which is often small or held in memory.
SCRATCH = Path(__file__).parent.parent / "results"
# About what Snakemake and the command add to a job.
COMMAND_SECONDS = 0.07
CORES = len(os.sched_getaffinity(0))


class Cost(NamedTuple):
    """`cpu` and `largest` miss processes that nobody waits for, such as datatrove's workers."""

    wall: float
    cpu: float
    memory: int  # the most that all its processes held at once, sampled
    largest: int  # the peak of its largest process
    output: str = ""


def measure(command, folder=None, cores=CORES):
    """The command may use only the first `cores` processors."""
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    command = ["taskset", "--cpu-list", allowed, *map(str, command)]
    ended, held = threading.Event(), [0]
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        threading.Thread(target=_watch, args=(process.pid, ended, held)).start()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        ended.set()
        log.seek(0)
        output = log.read()
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{output[-3000:]}")
    largest = usage.ru_maxrss * 1024
    return Cost(wall, usage.ru_utime + usage.ru_stime, max(*held, largest), largest, output)


def _watch(pid, ended, held):
    while not ended.wait(0.1):
        with suppress(OSError):
            held.append(_resident(pid))


def _resident(pid):
    size = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return size + sum(_resident(child) for path in lists for child in path.read_text().split())


def alternate(contenders, repeats, once=()):
    """Each one's median cost. The order turns round, so that a drifting machine favours none."""
    costs = {name: [] for name in contenders}
    for repeat in range(repeats):
        for name in list(contenders)[:: -1 if repeat % 2 else 1]:
            if not (repeat and name.endswith(tuple(once))):
                costs[name].append(contenders[name]())
                print(f"{name}: {costs[name][-1].wall:.1f} s", file=sys.stderr)
    return {
        name: Cost(*(statistics.median(run[field] for run in runs) for field in range(4)))
        for name, runs in costs.items()
    }


def print_costs(costs):
    print("\n| | seconds | CPU seconds | memory, MB | largest process, MB |\n|---|--:|--:|--:|--:|")
    for name, cost in costs.items():
        memory = f"{cost.memory / 1e6:,.0f} | {cost.largest / 1e6:,.0f}"
        print(f"| {name} | {cost.wall:.1f} | {cost.cpu:.1f} | {memory} |")
    print(flush=True)


def load_settings(path):
    """With absolute globs, so that they work from a scratch folder."""
    from tokenmill.corpus import demo

    settings = yaml.safe_load(Path(path).read_bytes())
    for register in settings["registers"].values():
        if files := register.get("files"):
            files = [files] if isinstance(files, str) else files
            demo.provide(files)
            register["files"] = [str(Path(pattern).absolute()) for pattern in files]
    return settings


class Project:
    def __init__(self, folder, settings, python):
        self.folder, self.settings, self._python = folder, settings, python
        self.root = folder / "results" / settings["name"]
        self.work = folder / "results/.work" / settings["name"]

    def run(self, *flags, cores=CORES, **changes):
        (self.folder / "settings.yaml").write_text(yaml.safe_dump(self.settings | changes))
        command = [self._python, "-m", "tokenmill", "run", "settings.yaml", *flags]
        return measure([*command, "--cores", cores], self.folder, cores)

    def tasks(self):
        """The tasks of the last run, by id."""
        return msgspec.json.decode((self.work / "plan.json").read_bytes(), type=Plan).tasks

    def run_job(self, task, threads=1, cores=CORES):
        """One job as a run on one machine starts it: in a fork, which has done the imports."""
        record = Store(self.root.relative_to(self.folder)).file(task.record)
        with chdir(self.folder):
            job = Job.of_command(threads, str(record))
            job.preload()
            start = time.perf_counter()
            if not (fork := os.fork()):
                os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
                os._exit(main(job))
        _, status, usage = os.wait4(fork, 0)
        if status:
            sys.exit(f"{task.id} failed.")
        largest, cpu = usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime
        return Cost(time.perf_counter() - start + COMMAND_SECONDS, cpu, largest, largest)

    def run_afresh(self, *flags, **options):
        for folder in ("results", "manifests", ".snakemake"):
            shutil.rmtree(self.folder / folder, ignore_errors=True)
        return self.run(*flags, **options)

    def run_bins_again(self, **options):
        """From the tokenizer to the bins."""
        self.forget("bins", "chat", "tokenize", "cut_input", "hash_input")
        return self.run("bins", **options)

    def forget(self, *rules):
        """Remove these rules' records, and the result's folders of these names."""
        for rule in rules:
            for folder in (self.root / rule, self.work / "done" / rule):
                shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def project(settings, python=sys.executable):
    """`python` may have another version of Tokenmill."""
    SCRATCH.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SCRATCH, prefix=".bench-") as folder:
        yield Project(Path(folder).absolute(), settings, python)
