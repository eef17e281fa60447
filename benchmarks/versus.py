"""Tokenmill against its peers, on the same text and cores. The inputs must be JSON lines.

Our times are whole commands. The trainers get the sample as one plain file, written beforehand.
"""

import argparse
import json
import os
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from measure import alternate, load_settings, measure, print_costs, project

from tokenmill.corpus.discovery import find
from tokenmill.settings import settings_from
from tokenmill.storage.tables import read_table

PEERS = Path(__file__).absolute().with_name("peers")
TRAINERS = ("tokenizers", "rustbpe", "gigatoken", "sentencepiece", "gigabpe")
ENCODERS = ("bare", "datatrove")
COMPILE = "import tokenmill; tokenmill.Tokenizer.train(['Compile the kernels.'], vocab_size=270)"


def write_sample(mill):
    with (mill.folder / "sample.txt").open("wb") as file:
        for path in sorted(mill.root.glob("sample/*.parquet")):
            for (texts,) in read_table(path, ["text"]):
                file.write(b"\n".join([*texts.views(), b""]))
        os.fsync(file.fileno())  # Or the first contender would wait for these writes.
        print(f"The sample has {file.tell() / 1e6:,.0f} MB.")


def write_inputs(mill):
    registers = settings_from(mill.settings).registers.values()
    inputs = [(s.path, each.field) for each in registers for s in find(each.files, "files")]
    (mill.folder / "inputs.json").write_text(json.dumps(inputs))


def encode(python, peer, mill):
    with tempfile.TemporaryDirectory(dir=mill.folder) as out:
        tokenizer = mill.root / "tokenizer/tokenizer.json"
        return measure(
            [python, PEERS / "bins.py", peer, tokenizer, "inputs.json", out], mill.folder
        )


def compare(mills, python, peers, repeats, once):
    """`mills` are the projects of each version, by its name."""
    mill = mills["Tokenmill"]
    mill.run("sample")
    write_sample(mill)
    write_inputs(mill)
    size = settings_from(mill.settings).tokenizer.vocab_size
    training, binning = {}, {}
    for name, each in mills.items():
        training[f"{name}, to the tokenizer"] = partial(each.run_afresh, "tokenizer")
        binning[f"{name}, from there to the bins"] = each.run_bins_again
    for peer in (peer for peer in TRAINERS if peer in peers):
        command = [python, PEERS / "train.py", peer, "sample.txt", size]
        training[peer] = partial(measure, command, mill.folder)
    binning |= {peer: partial(encode, python, peer, mill) for peer in ENCODERS if peer in peers}
    binning |= {f"{name}, the whole run": each.run_afresh for name, each in mills.items()}
    return alternate(training, repeats, once) | alternate(binning, repeats, once)


def print_ratios(costs, version):
    tokenizer, bins, whole = (cost for name, cost in costs.items() if name.startswith(version))
    print(f"| {version} | ratio |\n|---|--:|")
    if trainers := costs.keys() & TRAINERS:
        best = min(trainers, key=lambda peer: costs[peer].wall)
        print(f"| time to the tokenizer / {best}'s | {tokenizer.wall / costs[best].wall:.2f} |")
        print(f"| its memory / {best}'s | {tokenizer.memory / costs[best].memory:.2f} |")
    if "bare" in costs:
        print(f"| time to the bins / the bare script's | {bins.wall / costs['bare'].wall:.2f} |")
    if "datatrove" in costs:
        print(f"| datatrove's time / ours | {costs['datatrove'].wall / bins.wall:.1f} |")
    if {"gigabpe", "bare"} <= costs.keys():
        chain = costs["gigabpe"].wall + costs["bare"].wall
        print(f"| the whole run / gigabpe and then the bare script | {whole.wall / chain:.2f} |")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings")
    parser.add_argument("--python", type=Path, required=True, help="the one that has the peers")
    parser.add_argument("--earlier", type=Path, help="a Python that has an earlier Tokenmill")
    parser.add_argument("--whole", action="store_true", help="sample the whole corpus")
    parser.add_argument("--peers", nargs="*", choices=TRAINERS + ENCODERS)
    parser.add_argument("--once", nargs="*", default=(), help="ends of names, not to be repeated")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    settings = load_settings(options.settings)
    for register in settings["registers"].values() if options.whole else ():
        register["budget"] = "1 PB"
    peers = TRAINERS + ENCODERS if options.peers is None else options.peers
    versions = {"Tokenmill": sys.executable}
    if options.earlier:
        versions["The earlier one"] = options.earlier.absolute()
    with ExitStack() as stack:
        mills = {name: stack.enter_context(project(settings, versions[name])) for name in versions}
        for python in versions.values():
            measure([python, "-c", COMPILE])
        costs = compare(mills, options.python.absolute(), peers, options.repeats, options.once)
    print_costs(costs)
    for name in versions:
        print_ratios(costs, name)


if __name__ == "__main__":
    main()
