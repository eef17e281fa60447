"""The bins of a corpus with GPT-2 and with Qwen3, on the fast engine and on the reference.

    python benchmarks/existing.py SETTINGS.yaml [--cores 2] [--engines fast reference]

It takes the settings' text registers. The tokenizer is imported first, and then the target `bins`
is timed, planning included. Qwen3 needs `pip install --no-deps dashscope`.
"""

import argparse
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from tokenmill.files import sha256_file


def tokenizers():
    recipe = yaml.safe_load((Path(__file__).parents[1] / "config/qwen3.yaml").read_bytes())
    wheel = importlib.metadata.distribution("dashscope")
    ranks = str(wheel.locate_file("dashscope/resources/qwen.tiktoken"))
    return {
        "GPT-2": {"from": "openai-community/gpt2"},
        "Qwen3": recipe["tokenizer"] | {"from": ranks},
    }


def text_registers(path):
    """With absolute globs, because the runs are in a scratch folder."""
    registers = {}
    for name, keys in yaml.safe_load(path.read_bytes())["registers"].items():
        if keys.get("kind", "text") == "text":
            globs = [keys["files"]] if isinstance(keys["files"], str) else keys["files"]
            files = [str(Path(glob).absolute()) for glob in globs]
            registers[name] = keys | {"files": files, "marker": None}
    return registers


def run(folder, target, cores):
    """Seconds, CPU seconds, and the largest process in GB."""
    command = [sys.executable, "-m", "tokenmill", "run", "settings.yaml", target, "--cores", cores]
    start = time.perf_counter()
    child = subprocess.Popen(command, cwd=folder, stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"The target {target} failed.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def measure(settings, cores):
    folder = Path(tempfile.mkdtemp())
    try:
        (folder / "settings.yaml").write_text(yaml.safe_dump(settings))
        run(folder, "tokenizer", cores)
        costs = run(folder, "bins", cores)
        return costs, list(map(sha256_file, sorted(folder.glob("results/*/bins/*/*/*.parquet"))))
    finally:
        shutil.rmtree(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings", type=Path)
    parser.add_argument("--cores", default="2")
    parser.add_argument("--engines", nargs="+", default=["fast", "reference"])
    options = parser.parse_args()
    base = {"name": "bench", "registers": text_registers(options.settings)}
    rows = [["tokenizer", "engine", "seconds", "÷ first", "CPU seconds", "peak GB", "same bytes"]]
    rows.append(["---", "---", "--:", "--:", "--:", "--:", "---"])
    for name, tokenizer in tokenizers().items():
        first = None
        for engine in options.engines:
            found = measure(base | {"tokenizer": tokenizer, "engine": engine}, options.cores)
            (seconds, cpu, peak), hashes = found
            first = first or (seconds, hashes)
            figures = f"{seconds:.1f}", f"{seconds / first[0]:.1f}", f"{cpu:.1f}", f"{peak:.2f}"
            rows.append([name, engine, *figures, "yes" if hashes == first[1] else "NO"])
    for row in rows:
        print("|", " | ".join(row), "|")


if __name__ == "__main__":
    main()
