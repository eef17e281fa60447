"""How much the figures and the report add to a run.

It has Snakemake redo the figures and the page alone, and replays the notes that the bins' jobs
take. Both overstate a little: the rerun includes manifest and lock, and the replay is the worst
order.
"""

import argparse
import time
from functools import partial

from measure import CORES, alternate, load_settings, project

from tokenmill.bins.notes import Notes
from tokenmill.stats import records
from tokenmill.tables import read_table
from tokenmill.tokenizer.decoder import Decoder
from tokenmill.tokenizer.definition import Definition


def notes_seconds(root):
    definition = Definition.load(root / records.MAIN)
    decoder, seconds = Decoder(definition), 0.0
    for path in [*root.glob("bins/*/*/*.parquet"), *root.glob("chat/*/*/*.parquet")]:
        notes = Notes(definition.vocab_size)
        for (rows,) in read_table(path, ["input_ids"]):
            texts = decoder.decode(rows)
            start = time.process_time()
            notes.add(path.parent.parent.name, texts, rows)
            seconds += time.process_time() - start
    return seconds


def redo_figures(mill):
    for path in (records.QUALITY, records.LANGUAGES, "report.html"):
        (mill.root / path).unlink(missing_ok=True)
    return mill.run()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings")
    with project(load_settings(parser.parse_args().settings)) as mill:
        runs = {"whole": mill.run_afresh, "idle": mill.run, "redo": partial(redo_figures, mill)}
        whole, idle, redo = (cost.wall for cost in alternate(runs, 3).values())
        jobs, notes = redo - idle, notes_seconds(mill.root) / CORES
    rest = whole - jobs - notes
    print("| part | seconds | added to the rest |\n|---|--:|--:|")
    print(f"| the rest of the run | {rest:.2f} | |")
    parts = {"figures and page": jobs, "notes in the bins' jobs": notes, "together": jobs + notes}
    for part, seconds in parts.items():
        print(f"| {part} | {seconds:.2f} | {seconds / rest:.1%} |")


if __name__ == "__main__":
    main()
