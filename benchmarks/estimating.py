"""The errors of `tokenmill estimate`, against a finished run of the same recipe.

python benchmarks/estimating.py SETTINGS RESULT [SEEDS]

Run it where the recipe's paths start. Each seed draws another sample, which is counted with the
result's tokenizer and with a quick one.
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

UNITS = ("documents", "bytes", "tokens")


def estimate(settings):
    """Return the command's JSON, with the processor time that it took."""
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.safe_dump(settings, file)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [sys.executable, "-m", "tokenmill", "estimate", file.name, "--json"]
        found = json.loads(subprocess.check_output(command))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return found, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(settings_file, result, seeds="5"):
    """Print each estimate's errors, and how many of the registers' intervals hold the truth."""
    settings = yaml.safe_load(Path(settings_file).read_bytes()) | {"name": "not-yet-run"}
    counted = json.loads(Path(result, "stats/fertility.json").read_bytes())
    splits = [counted[split] for split in ("train", "validation")]
    for kind, keys in (("recipe", {"tokenizer": {"from": result}}), ("quick", {})):
        for seed in range(int(seeds)):
            found, seconds = estimate(settings | keys | {"seed": seed})
            errors = {unit: found["total"][unit] / counted["total"][unit] - 1 for unit in UNITS}
            inside, worst = [], (0, "")
            for name in splits[0]:
                own = found["registers"][name]
                truth = {unit: sum(split[name][unit] for split in splits) for unit in UNITS}
                inside += [abs(own[u] - truth[u]) <= own["margins"][u] for u in UNITS]
                worst = max(worst, (abs(own["tokens"] / truth["tokens"] - 1), name))
            print(
                f"{kind}, seed {seed}:",
                ", ".join(f"{unit} {error:+.2%}" for unit, error in errors.items()),
                f"| worst tokens {worst[0]:.1%} ({worst[1]})",
                f"| {sum(inside)} of {len(inside)} intervals | {seconds:.1f} CPU s",
                flush=True,
            )
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1000} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
