"""What the keys that select rows cost. The inputs must be JSON lines.

    selecting.py bins SETTINGS [--steps near]     the time of the bins with each key ÷ without
    selecting.py clean SETTINGS --python PEERS    filters, near-duplicates and ids: CPU time a MB
    selecting.py memory [--documents 20000000]    the largest job of each rule, with `dedup: near`

The benchmark for `decontaminate` has 20,000 rows of 60 of the corpus's words, shuffled, and every
hundredth row is a true passage.
"""

import argparse
import json
import random
import shutil
import tempfile
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

import pyarrow.parquet as pq
from measure import alternate, load_settings, measure, print_costs, project
from versus import PEERS
from xxhash import xxh3_128_digest

from tokenmill.corpus.discovery import find
from tokenmill.corpus.readers.read import read
from tokenmill.corpus.source import ReadOptions
from tokenmill.settings import settings_from

SELECTING = ("scan_shard", "find_duplicates", "list_removed")
FINEWEB = {"quality": {"preset": "fineweb"}}


def texts(settings):
    for name, register in settings.registers.items():
        if register.kind == "text":
            for source in find(register.files, name, register.exclude):
                for batch in read(source, ReadOptions.of(register, settings)):
                    yield from batch.texts.texts()


def write_benchmark(path, settings):
    rng, long = random.Random(0), (t.split() for t in texts(settings) if t.count(" ") > 60)
    passages = (words[at : at + 60] for words in long for at in range(0, len(words) - 60, 60))
    with path.open("w", encoding="utf-8") as file:
        for number, words in enumerate(islice(passages, 20_000)):
            row = rng.sample(words, len(words)) if number % 100 else words
            print(json.dumps({"text": " ".join(row)}), file=file)


def ours(mill, target, changes):
    mill.forget(*SELECTING, "bins", "chat", "tokenize", "cut_input", "hash_input")
    return mill.run(target, **changes)


@contextmanager
def with_fixed_tokenizer(settings):
    """So that a removed row changes nothing but its own bin."""
    with project(settings) as mill:
        small = {name: keys | {"budget": "20 MB"} for name, keys in settings["registers"].items()}
        mill.run("tokenizer", registers=small)
        shutil.copytree(mill.root / "tokenizer", mill.folder / "tokenizer")
        mill.settings["tokenizer"] = {"from": "tokenizer"}
        yield mill


def changes_for(mill, options):
    """The settings of each chosen step. Each has run once, so its kernels are compiled."""
    registers = mill.settings["registers"]
    prose = options.registers or [n for n, keys in registers.items() if keys.get("kind") != "chat"]
    benchmark = {"benchmark": {"files": "benchmark.jsonl", "use": "evaluation"}}
    steps = {
        "exact": {"dedup": "exact"},
        "near": {"dedup": "near"},
        "quality": {"registers": registers | {name: registers[name] | FINEWEB for name in prose}},
        "decontaminate": {
            "decontaminate": {"against": "benchmark"},
            "registers": registers | benchmark,
        },
    }
    if "decontaminate" in options.steps:
        write_benchmark(mill.folder / "benchmark.jsonl", settings_from(mill.settings))
    for step in options.steps:
        # Rows that go are not encoded, so a ratio is only fair beside these counts.
        print(f"{step}:\n{ours(mill, 'select', steps[step]).output.rpartition('register  ')[2]}")
    return {step: steps[step] for step in options.steps}


def against_plain_bins(options):
    with with_fixed_tokenizer(load_settings(options.settings)) as mill:
        steps = {"": {}} | {f" with {s}": keys for s, keys in changes_for(mill, options).items()}
        contenders = {f"bins{step}": partial(ours, mill, "bins", steps[step]) for step in steps}
        print_costs(costs := alternate(contenders, options.repeats))
    plain = costs.pop("bins")
    for name, cost in costs.items():
        print(f"{name} ÷ without: {cost.wall / plain.wall:.2f} ({cost.cpu / plain.cpu:.2f} in CPU)")


def write_texts(path, chosen):
    """Return the MB of text."""
    size = 0
    with path.open("w", encoding="utf-8") as file:
        for text in chosen:
            print(json.dumps({"text": text}, ensure_ascii=False), file=file)
            size += len(text.encode())
    return size / 1e6


def our_cleaning(mill, path):
    register = {"files": str(path), "language": "en"} | FINEWEB
    return ours(mill, "bins", {"dedup": "near", "registers": {"text": register}})


def their_cleaning(mill, python, path):
    (mill.folder / "inputs.json").write_text(json.dumps([[str(path), "text"]]))
    # On one core it starts no workers, whose time would not be counted.
    with tempfile.TemporaryDirectory(dir=mill.folder) as out:
        command = [python.absolute(), PEERS / "selecting.py", "inputs.json", out]
        return measure(command, mill.folder, cores=1)


def cleaning(options):
    """Name English `--registers`. Each tool's time on three documents counts as its start-up."""
    given = load_settings(options.settings)
    given["registers"] = {n: given["registers"][n] for n in options.registers or given["registers"]}
    settings = settings_from(given)
    with with_fixed_tokenizer(given) as mill:
        whole, sample, few = (mill.folder / f"{name}.jsonl" for name in ("whole", "sample", "few"))
        our_mb = write_texts(whole, texts(settings))
        their_mb = write_texts(sample, islice(texts(settings), 0, None, options.every))
        write_texts(few, islice(texts(settings), 3))
        our_cleaning(mill, few)  # compiles the kernels
        peers = {
            "datatrove": partial(their_cleaning, mill, options.python, sample),
            "its start-up": partial(their_cleaning, mill, options.python, few),
        }
        own = {
            "Tokenmill": partial(our_cleaning, mill, whole),
            "our start-up": partial(our_cleaning, mill, few),
        }
        print_costs(costs := alternate(own | peers, options.repeats, once=peers))
    our_cpu, our_start, their_cpu, their_start = (cost.cpu for cost in costs.values())
    their_rate = (their_cpu - their_start) / their_mb
    print(f"datatrove, after start-up: {their_rate:.2f} CPU seconds a MB, on {their_mb:.1f} MB")
    for when, cpu in (("after", our_cpu - our_start), ("with", our_cpu)):
        rate = f"{cpu / our_mb:.3f} on {our_mb:,.0f} MB"
        print(f"ours, {when} start-up: {rate}; datatrove's ÷ ours: {their_rate * our_mb / cpu:.0f}")


def short_documents(count):
    """Of each twenty, one is like a million others, one shares a template, and six have a twin."""
    rng = random.Random(0)
    alike, template = ([f"{rng.getrandbits(16):x}" for _ in range(size)] for size in (40, 24))
    for number in range(count):
        if number % 20 < 2:
            start, own = (alike, 1) if number % 20 else (template, 7)
            yield " ".join([*start, *(f"{rng.getrandbits(32):x}" for _ in range(own))])
        else:
            # A twin is half the corpus away, and differs in its last character.
            seed = number % (count // 40 * 20) if number % 20 < 8 else number
            yield xxh3_128_digest(b"%d" % seed).hex(" ", 2) + ".!"[seed == number]


def memory(options):
    settings = {"name": "memory", "dedup": "near", "tokenizer": {"vocab_size": 300}}
    with project(settings | {"registers": {"r": {"files": "*.jsonl", "budget": "1 MB"}}}) as mill:
        documents = short_documents(options.documents)
        for number in range(10):
            with (mill.folder / f"{number}.jsonl").open("w") as file:
                rows = islice(documents, options.documents // 10)
                file.writelines(f'{{"text": "{text}"}}\n' for text in rows)
        mill.run("write_removed", "--omit-from", "scan_shard")  # only saves the plan
        costs = {}
        for task in (task for task in mill.tasks().values() if task.stage == "select"):
            costs.setdefault(task.rule, []).append((mill.run_job(task), task.mem_mb))
        removed = pq.read_metadata(mill.root / "removed.parquet").num_rows
    print("| rule | jobs | CPU seconds | largest, MB | planned, MB |\n|---|--:|--:|--:|--:|")
    for rule, jobs in costs.items():
        cpu, largest = sum(c.cpu for c, _ in jobs), max(c.largest for c, _ in jobs) / 1e6
        print(f"| {rule} | {len(jobs)} | {cpu:.0f} | {largest:,.0f} | {jobs[0][1]:,} |")
    print(f"\n{removed:,} of {options.documents:,} documents were removed.")


def main():
    modes = {
        "bins": against_plain_bins,
        "clean": cleaning,
        "memory": memory,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("mode", choices=modes)
    parser.add_argument("settings", nargs="?")
    steps = ["exact", "near", "quality", "decontaminate"]
    parser.add_argument("--steps", nargs="*", default=steps, choices=steps)
    parser.add_argument("--registers", nargs="*", help="those for `quality`; by default all text")
    parser.add_argument("--python", type=Path, help="the one that has datatrove")
    parser.add_argument("--every", type=int, default=20, help="datatrove cleans every nth document")
    parser.add_argument("--documents", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="datatrove runs once")
    options = parser.parse_args()
    modes[options.mode](options)


if __name__ == "__main__":
    main()
