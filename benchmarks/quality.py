"""What `quality: {preset: fineweb}` adds to the time of the bins.

    python benchmarks/quality.py config/wyrd42.yaml

Rows that fail are not encoded, which would flatter the ratio. So a third contender takes every
measure and has one bound that no row fails.
"""

import argparse
import shutil
from functools import partial

from measure import alternate, load_settings, print_costs, project

QUALITY = {
    "without": {},
    "with preset: fineweb": {"preset": "fineweb"},
    "with every row passing": {"bytes": {"min": 1}},
}


def bins(mill, quality):
    registers = {
        name: keys if keys.get("kind") == "chat" else keys | {"quality": quality}
        for name, keys in mill.settings["registers"].items()
    }
    return mill.run_bins_again(registers=registers)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with project(load_settings(options.settings)) as mill:
        # One tokenizer serves all, since `quality` would change the sample.
        registers = mill.settings["registers"]
        mill.run("tokenizer", registers={n: k | {"budget": "20 MB"} for n, k in registers.items()})
        shutil.copytree(mill.root / "tokenizer", mill.folder / "tokenizer")
        mill.settings["tokenizer"] = {"from": "tokenizer"}
        contenders = {name: partial(bins, mill, quality) for name, quality in QUALITY.items()}
        print_costs(costs := alternate(contenders, options.repeats))
    plain = costs.pop("without")
    for name, cost in costs.items():
        print(f"{name} ÷ without: {cost.wall / plain.wall:.2f} ({cost.cpu / plain.cpu:.2f} in CPU)")


if __name__ == "__main__":
    main()
