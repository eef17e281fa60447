"""The workflow as Snakemake's own users meet it."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml

from support import mill
from support.project import finished_at, redone, sentences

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


def test_as_a_module_it_takes_an_input_from_the_users_rule_and_notices_a_change(tmp_path):
    registers = {"web": {"files": "made/b.jsonl", "budget": 1000}}
    more = {"bins": {"shard_size": 4000}, "pack": {"p": {"sequence_length": 8}}}
    page = (mill.CHECKOUT / "docs/large-runs.md").read_text("utf-8")
    example = re.search(r"(?s)```python\n(module .*?)```", page)[1]
    (tmp_path / "Snakefile").write_text(f"""
config["tokenmill"] = {SETTINGS | more | {"registers": registers, "name": "mine"}!r}

{example.replace("path/to/tokenmill", str(mill.CHECKOUT))}
    output: "copy.json"
    shell: "cp {{input.manifest}} {{output}}"

rule prepare:
    input: "raw.jsonl"
    output: "made/b.jsonl"
    shell: "cp {{input}} {{output}}"
""")
    # The second is large enough to be cut, which only its size can tell the plan.
    for rows in (10, 70):
        mill.write_jsonl(tmp_path / "raw.jsonl", sentences(1, rows))
        done = snakemake(tmp_path, "train", "--cores", 2)
        assert done.returncode == 0, done.stderr
        manifest = json.loads((tmp_path / "copy.json").read_bytes())
        assert manifest["inputs"]["web"]["b.jsonl"]["rows"]["written"] == rows
    assert any("-of-0000" in path for path in manifest["artefacts"])
    mill.tokenmill(tmp_path, "verify", "tokens/results/mine")
    assert "Nothing to be done" in snakemake(tmp_path, "train", "--cores", 2).stderr

    lock = tmp_path / "manifests/mine.json"
    lock.write_text(
        lock.read_text()
        .replace(manifest["sample_sha256"], "0")
        .replace(manifest["artefacts"]["sample/web.parquet"]["sha256"], "0")
    )
    done = snakemake(tmp_path, "train", "--cores", 2)
    assert done.returncode and "did not reproduce" in done.stderr


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    """Six shards on one core, after a run up to `tokenize`."""
    folder = tmp_path_factory.mktemp("sharded")
    mill.write_jsonl(folder / "a.jsonl", sentences(1, 120))
    settings = SETTINGS | {"bins": {"shard_size": 2500}}
    flags = ["--until", "tokenize", "--set-resources", "tokenize:mem_mb=1234", "--verbose"]
    return folder, settings, mill.run(folder, settings, *flags, cores=1).stdout


def test_flags_that_name_a_rule_work(sharded):
    folder, settings, output = sharded
    jobs = re.findall(r"(?s)rule (tokenize\w*):.*?mem_mb=(\d+)", output)
    assert {memory for _, memory in jobs} == {"1234"}
    assert len(mill.rows(folder, "results/t/bins/*/web/*")) == 120
    assert not (folder / "results/t/stats").exists()
    before = finished_at(folder)
    mill.run(folder, settings, "bins", "--forcerun", "tokenize")
    assert redone(folder, before) >= {name for name in before if name.startswith("tokenize/")}


def test_a_rule_shows_its_inputs_and_a_log_what_was_done(sharded):
    folder, _, output = sharded
    assert re.search(r"rule draw_sample:\s+input: a\.jsonl", output)
    log = (folder / "results/.work/t/logs/draw_sample/web.log").read_text()
    assert re.fullmatch(
        r"read a\.jsonl .*\nwrote sample/web\.parquet .*\n.* took [\d.]+ s.*\n", log
    )


def test_a_terminal_gets_bars_and_a_pipe_a_line_for_each_stage(tmp_path):
    mill.write_jsonl(tmp_path / "a.jsonl", sentences(1, 30))
    lines = mill.run(tmp_path, SETTINGS, "bins").stdout.splitlines()
    stages = [line.split()[0] for line in lines if re.search(r" in [\d.]+ s, .*B/s$", line)]
    assert stages == ["sample", "tokenizer", "bins"]
    assert len(lines) < 15
    leader, follower = pty.openpty()
    command = [*mill.TOKENMILL, "run", "settings.yaml", "bins", "--forcerun", "tokenize"]
    options = {"stdout": follower, "stderr": follower, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(command, cwd=tmp_path, **options), suppress(OSError):
        os.close(follower)
        shown = b""
        while True:
            shown += os.read(leader, 4096)
    assert re.search(r"(?s)bins \S*━.*B/s.*register +sample", shown.decode())


def test_a_users_settings_are_not_merged_with_the_demos(tmp_path):
    root = ["--snakefile", mill.CHECKOUT / "Snakefile", "--configfile", "settings.yaml"]
    done = snakemake(tmp_path, *root, "--dry-run", "--quiet", "host")
    assert "results/t/sample/web.parquet" in done.stdout, done.stderr
    assert "settle_lock" in done.stdout
    assert "speeches" not in done.stdout
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("flags", "doubled"), [(["-c1"], 0), (["-c2"], 3), (["-c64", "--jobs", 9], 0)]
)
def test_sample_count_and_shard_get_a_spare_core_but_not_on_a_cluster(tmp_path, flags, doubled):
    root = ["--snakefile", mill.CHECKOUT / "Snakefile", "--configfile", "settings.yaml"]
    (tmp_path / "large.jsonl").write_text('{"text": "Enough to be worth sharing."}\n' * 2**20)
    root += ["--config", "registers={web: {files: large.jsonl, budget: 40 MB}}"]
    done = snakemake(tmp_path, "bins", *root, *flags, "--dry-run", "--quiet", "host")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("threads: 2") == doubled


def test_a_users_own_default_profile_does_not_reach_the_run(tmp_path):
    mill.write_jsonl(tmp_path / "a.jsonl", sentences(1, 30))
    (tmp_path / "default").mkdir()
    (tmp_path / "profiles/default").mkdir(parents=True)
    (tmp_path / "profiles/default/config.yaml").write_text("executor: no-such-thing")
    assert "results: results/t" in mill.run(tmp_path, SETTINGS, "sample").stdout


def test_the_linter_asks_only_for_conda_environments(tmp_path):
    """Every job runs in the one environment that Tokenmill is installed in."""
    root = ["--snakefile", mill.CHECKOUT / "workflow/Snakefile", "--configfile", "settings.yaml"]
    done = snakemake(tmp_path, *root, "--lint")
    lints = {line.strip() for line in done.stderr.splitlines() if line.startswith("    * ")}
    assert lints == {"* Specify a conda environment or container for each rule.:"}
