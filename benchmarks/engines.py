"""A whole run on the fast engine against one on the reference: same manifest, how much quicker?"""

import argparse
import sys

from measure import load_settings, print_costs, project


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings")
    parser.add_argument("--target", default="all", help="`tokenizer` compares only that")
    options = parser.parse_args()
    compared = "manifest.json" if options.target == "all" else "tokenizer/tokenizer.json"
    costs, contents = {}, set()
    with project(load_settings(options.settings)) as mill:
        for engine in ("fast", "reference"):
            costs[engine] = mill.run_afresh(options.target, engine=engine)
            contents.add((mill.root / compared).read_bytes())
    print_costs(costs)
    print(f"reference / fast: {costs['reference'].wall / costs['fast'].wall:.1f}")
    if len(contents) > 1:
        sys.exit(f"The engines give different bytes in {compared}.")
    print(f"Both give the same {compared}.")


if __name__ == "__main__":
    main()
