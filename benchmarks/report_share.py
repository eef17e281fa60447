"""How much the figures and the report add to a run without `compare`.

It times their jobs one by one, and replays the statistics that the bins' jobs keep. The replay
overstates a little, since its order is the worst. The comparison of languages runs beside the bins
and only for a register of translations, so it is given apart.
"""

import argparse
import time
from functools import partial

from measure import CORES, alternate, load_settings, project

from tokenmill.results import metrics
from tokenmill.steps.tokenize.statistics import ShardStatistics
from tokenmill.storage.tables import read_table
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.decoder import Decoder

JOBS = {"figures": "judge_tokenizers", "page": "write_report"}


def statistics_seconds(root):
    definition = Definition.load(root / metrics.MAIN)
    decoder, seconds = Decoder(definition), 0.0
    for path in [*root.glob("bins/*/*/*.parquet"), *root.glob("chat/*/*/*.parquet")]:
        statistics = ShardStatistics(definition.vocab_size)
        for (rows,) in read_table(path, ["input_ids"]):
            texts = decoder.decode(rows)
            start = time.process_time()
            statistics.add(path.parent.parent.name, texts, rows)
            seconds += time.process_time() - start
    return seconds


def run_job(mill, task):
    return mill.run_job(mill.tasks()[task])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with project(load_settings(options.settings) | {"compare": {}}) as mill:
        runs = {"whole": mill.run_afresh}
        runs |= {part: partial(run_job, mill, task) for part, task in JOBS.items()}
        parts = {part: cost.wall for part, cost in alternate(runs, options.repeats).items()}
        parts["statistics in the bins' jobs"] = statistics_seconds(mill.root) / CORES
        whole = parts.pop("whole")
        parts["together"] = sum(parts.values())
        if (mill.root / "stats/language_costs.json").exists():
            parts["apart: languages"] = run_job(mill, "compare_languages").wall
    rest = whole - parts["together"]
    print("| part | seconds | added to the rest |\n|---|--:|--:|")
    print(f"| the rest of the run | {rest:.2f} | |")
    for part, seconds in parts.items():
        print(f"| {part} | {seconds:.2f} | {seconds / rest:.1%} |")


if __name__ == "__main__":
    main()
