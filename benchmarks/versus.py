"""Tokenmill against its peers, on the same text and cores. The inputs must be JSON lines.

Our times are whole commands. The trainers get the sample as one plain file, written beforehand.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

from measure import alternate, load_settings, measure, print_costs, project

from tokenmill import Tokenizer
from tokenmill.corpus.discovery import find
from tokenmill.settings import settings_from
from tokenmill.storage.tables import read_table

PEERS = Path(__file__).absolute().with_name("peers")
TRAINERS = ("tokenizers", "rustbpe", "gigatoken", "gigabpe")
ENCODERS = ("bare", "datatrove")


def write_sample(mill):
    with (mill.folder / "sample.txt").open("wb") as file:
        for path in sorted(mill.root.glob("sample/*.parquet")):
            for (texts,) in read_table(path, ["text"]):
                file.write(b"\n".join([*texts.views(), b""]))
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


def compare(mill, python, peers, repeats, once):
    Tokenizer.train(["This compiles the kernels."], vocab_size=270, min_frequency=1)
    mill.run("sample")
    write_sample(mill)
    write_inputs(mill)
    size = settings_from(mill.settings).tokenizer.vocab_size
    training = {"Tokenmill, to the tokenizer": partial(mill.run_afresh, "tokenizer")}
    for peer in (peer for peer in TRAINERS if peer in peers):
        command = [python, PEERS / "train.py", peer, "sample.txt", size]
        training[peer] = partial(measure, command, mill.folder)
    binning = {"Tokenmill, from there to the bins": mill.run_bins_again}
    binning |= {peer: partial(encode, python, peer, mill) for peer in ENCODERS if peer in peers}
    binning["Tokenmill, the whole run"] = mill.run_afresh
    return alternate(training, repeats, once) | alternate(binning, repeats, once)


def print_ratios(costs):
    tokenizer, bins, whole = (cost for name, cost in costs.items() if name.startswith("Tokenmill"))
    print("| | ratio |\n|---|--:|")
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings")
    parser.add_argument("--python", type=Path, required=True, help="the one that has the peers")
    parser.add_argument("--whole", action="store_true", help="sample the whole corpus")
    parser.add_argument("--peers", nargs="*", choices=TRAINERS + ENCODERS)
    parser.add_argument("--once", nargs="*", default=(), help="slow peers, not to be repeated")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    settings = load_settings(options.settings)
    for register in settings["registers"].values() if options.whole else ():
        register["budget"] = "1 PB"
    peers = TRAINERS + ENCODERS if options.peers is None else options.peers
    with project(settings) as mill:
        costs = compare(mill, options.python.absolute(), peers, options.repeats, options.once)
    print_costs(costs)
    print_ratios(costs)


if __name__ == "__main__":
    main()
