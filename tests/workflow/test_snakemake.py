"""The workflow as Snakemake's own users meet it."""

import subprocess
import sys

import mill
import pytest
import yaml
from project import sentences

SETTINGS = {
    "name": "t",
    "registers": {"web": {"files": "a.jsonl", "budget": 1000}},
    "tokenizer": {"vocab_size": 300},
}


def snakemake(folder, *arguments):
    mill.write_jsonl(folder / "a.jsonl", sentences(1, 30))
    (folder / "settings.yaml").write_text(yaml.safe_dump(SETTINGS))
    command = [sys.executable, "-m", "snakemake", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_another_workflow_uses_ours_as_a_module(tmp_path):
    (tmp_path / "Snakefile").write_text(f"""
module tokenmill:
    snakefile: {str(mill.CHECKOUT / "workflow/Snakefile")!r}
    config: {SETTINGS!r}
    prefix: "theirs"

use rule * from tokenmill as mill_*

rule mine:
    input: "theirs/results/t/manifest.json"
    output: "copy.json"
    shell: "cp {{input}} {{output}}"
""")
    done = snakemake(tmp_path, "mine", "--cores", 2)
    assert done.returncode == 0, done.stderr
    assert '"tokenizer/merges.txt"' in (tmp_path / "copy.json").read_text()
    mill.tokenmill(tmp_path, "verify", "theirs/results/t")


def test_a_users_settings_are_not_merged_with_the_demos(tmp_path):
    root = ["--snakefile", mill.CHECKOUT / "Snakefile", "--configfile", "settings.yaml"]
    done = snakemake(tmp_path, *root, "--dry-run", "--quiet", "host")
    assert "results/t/sample/web.parquet" in done.stdout, done.stderr
    assert "settle_lock" in done.stdout
    assert "speeches" not in done.stdout
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("flags", "doubled"), [(["-c1"], 0), (["-c2"], 2), (["-c64", "--jobs", 9], 0)]
)
def test_sample_and_shard_get_a_spare_core_but_not_on_a_cluster(tmp_path, flags, doubled):
    root = ["--snakefile", mill.CHECKOUT / "Snakefile", "--configfile", "settings.yaml"]
    done = snakemake(tmp_path, "bins", *root, *flags, "--dry-run", "--quiet", "host")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("threads: 2") == doubled


def test_the_linter_asks_only_for_conda_environments(tmp_path):
    """Every job runs in the one environment that Tokenmill is installed in."""
    root = ["--snakefile", mill.CHECKOUT / "workflow/Snakefile", "--configfile", "settings.yaml"]
    done = snakemake(tmp_path, *root, "--lint")
    lints = {line.strip() for line in done.stderr.splitlines() if line.startswith("    * ")}
    assert lints == {"* Specify a conda environment or container for each rule.:"}
