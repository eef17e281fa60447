"""How much the figures and the report add to a run: `python benchmarks/report_share.py SETTINGS`.

It runs the workflow from nothing, in the working directory and under a name of its own. Then it
has Snakemake redo the figures and the page alone, and replays the notes that the bins' jobs take.
Both overstate a little: the rerun includes manifest and lock, and the replay is the worst order.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from tokenmill.bins.notes import Notes
from tokenmill.stats import records
from tokenmill.tables import read_table
from tokenmill.tokenizer.decoder import Decoder
from tokenmill.tokenizer.definition import Definition


def timed_run(settings: Path, cores: int) -> float:
    command = [sys.executable, "-m", "tokenmill", "run", str(settings), "--cores", str(cores)]
    start = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(done.stdout)
    return time.perf_counter() - start


def notes_seconds(root: Path) -> float:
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


def measure(settings: Path, root: Path, cores: int) -> None:
    whole, idle = timed_run(settings, cores), timed_run(settings, cores)
    for path in (records.QUALITY, records.LANGUAGES, "report.html"):
        (root / path).unlink(missing_ok=True)
    jobs, notes = timed_run(settings, cores) - idle, notes_seconds(root) / cores
    rest = whole - jobs - notes
    print("| Part | Seconds | Added to the rest |\n|---|--:|--:|")
    print(f"| the rest of the run | {rest:.2f} | |")
    parts = {"figures and page": jobs, "notes in the bins' jobs": notes, "together": jobs + notes}
    for part, seconds in parts.items():
        print(f"| {part} | {seconds:.2f} | {seconds / rest:.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", type=Path)
    parser.add_argument("--cores", type=int, default=2)
    arguments = parser.parse_args()
    name = f"report-share-{os.urandom(4).hex()}"
    settings = yaml.safe_load(arguments.settings.read_bytes()) | {"name": name, "locked": False}
    with tempfile.TemporaryDirectory() as folder:
        renamed = Path(folder, "settings.yaml")
        renamed.write_text(yaml.safe_dump(settings), "utf-8")
        try:
            measure(renamed, Path("results", name), arguments.cores)
        finally:
            shutil.rmtree(Path("results", name), ignore_errors=True)
            Path("manifests", f"{name}.json").unlink(missing_ok=True)


if __name__ == "__main__":
    main()
