"""How busy Snakemake keeps many cores through many shards. Their jobs only sleep, so few will do.

The shards are holes in the file system. The rules, the plan and the scheduler are the real ones.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import yaml
from measure import measure, project

from tokenmill import Tokenizer

WORKFLOW = Path(__file__).parent.parent.absolute()
SNAKEFILE = f"""
import tokenmill.runner.workflow as runner
runner.JOB = "bash job.sh"
OUTER_SNAKEFILE = workflow.snakefile
include: "{WORKFLOW}/workflow/Snakefile"
"""
# A shard's job sleeps for 75 to 125% of the given time, and leaves empty files.
JOB = """
case $2 in */done/tokenize/*) ;; *) exec {python} -P -m tokenmill.runner "$@" ;; esac
start=$EPOCHREALTIME shard=$(basename "$2" .json)
sleep $(( {milliseconds} * (750 + RANDOM % 501) / 1000 ))e-3
touch results/slots/bins/{{train,validation}}/r/$shard.parquet \\
  results/.work/slots/statistics/bins/r/$shard.npz "$2"
echo $start $EPOCHREALTIME >> times
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shards", type=int, default=2000)
    parser.add_argument("--slots", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=7, help="that a real shard takes")
    options, flags = parser.parse_known_args()
    settings = {"name": "slots", "registers": {"r": {"files": "corpus"}}}
    with project(settings | {"tokenizer": {"from": "tokenizer"}}) as mill:
        folder = mill.folder
        Tokenizer.train(["Any will do."], vocab_size=270, min_frequency=1).save(
            folder / "tokenizer"
        )
        (folder / "corpus").mkdir()
        for number in range(options.shards):
            with (folder / f"corpus/{number:04}.jsonl").open("wb") as file:
                file.truncate(256 * 10**6)
        job = JOB.format(python=sys.executable, milliseconds=int(1000 * options.seconds))
        (folder / "job.sh").write_text(job)
        (folder / "Snakefile").write_text(SNAKEFILE)
        (folder / "settings.yaml").write_text(yaml.safe_dump(mill.settings))
        command = [sys.executable, "-m", "snakemake", "bins", "--cores", options.slots, *flags]
        profile = ["--workflow-profile", WORKFLOW / "profiles/default"]
        cost = measure([*command, *profile, "--configfile", "settings.yaml"], folder)
        starts, ends = np.loadtxt(folder / "times").T
    span = ends.max() - starts.min()
    busy = (ends - starts).sum() / (options.slots * span)
    print(f"{len(starts):,} shards took {span:.0f} s, and kept {busy:.1%} of the slots busy.")
    print(f"The whole command took {cost.wall:.0f} s, and {cost.cpu:.0f} CPU seconds.")


if __name__ == "__main__":
    main()
