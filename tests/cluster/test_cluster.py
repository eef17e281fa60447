"""Whole runs on a real Slurm and against an S3 server. `make test-cluster` provides the Slurm."""

import json
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir

import pytest
import yaml

from support import in_process, mill, s3_stand_in
from support.project import changed
from tokenmill.corpus import demo

pytestmark = pytest.mark.cluster
DEMO = yaml.safe_load((mill.CHECKOUT / "config/config.yaml").read_bytes())
LOCK = (mill.CHECKOUT / "manifests/demo.json").read_bytes()
SLURM = ["--profile", "slurm", "--max-threads", 2, "--slurm-status-command", "squeue"]
SLURM += ["--slurm-init-seconds-before-status-checks", 1, "--seconds-between-status-checks", 1]
S3 = ["--profile", "s3", "--default-storage-prefix"]


def queue(*states):
    command = ["squeue", "--noheader", "--format=%i", f"--states={','.join(states)}"]
    return subprocess.check_output(command, text=True).split()


def test_slurm_gives_the_demos_manifest_although_a_job_is_cancelled(tmp_path):
    with ThreadPoolExecutor() as pool:
        run = pool.submit(mill.run, tmp_path, DEMO, *SLURM, cores=64)
        while not run.done() and not (running := queue("RUNNING")):
            time.sleep(0.1)
        subprocess.run(["scancel", *running[:1]], check=False)
        run.result()
    assert queue("CANCELLED") == running[:1]
    assert len(queue("COMPLETED")) > 10
    assert (tmp_path / "results/demo/manifest.json").read_bytes() == LOCK


@pytest.fixture
def server(monkeypatch):
    with s3_stand_in.serving(monkeypatch) as server:
        yield server


def upload_demo(bucket, folder):
    settings = DEMO
    for name, register in DEMO["registers"].items():
        with chdir(folder):
            demo.provide([register["files"]])
        bucket.upload_file(folder / register["files"], f"corpus/{name}/{name}.jsonl")
        glob = {"code": "code.jsonl", "messages": "**/*.jsonl", "parallel": ""}.get(name, "*")
        files = f"s3://mill/corpus/{name}/{glob}"
        settings = changed(settings, **{f"registers__{name}__files": files})
    return settings


def test_inputs_and_results_in_s3_give_the_demos_manifest(server, tmp_path):
    def run(folder):
        return mill.run(tmp_path / folder, settings, *S3, "s3://mill/out").stdout

    def stored(path):
        return s3.Object(f"out/results/demo/{path}")

    s3 = server.bucket("mill")
    settings = upload_demo(s3, tmp_path)
    run("first")
    assert stored("manifest.json").get()["Body"].read() == LOCK
    assert (tmp_path / "first/manifests/demo.json").read_bytes() == LOCK
    assert not (tmp_path / "first/results").exists()
    assert "Nothing to be done" in run("first")

    # Another machine, with nothing on its disk, repairs what has happened to the bucket.
    tokenizer = stored("tokenizer/tokenizer.json").last_modified
    size = json.loads(LOCK)["artefacts"]["stats/fertility.json"]["bytes"]
    stored("stats/fertility.json").put(Body=bytes(size))
    stored("bins/train/mine.parquet").put(Body=b"mine")
    assert "bins/train/mine.parquet" in run("second")
    assert stored("manifest.json").get()["Body"].read() == LOCK
    assert json.loads(stored("stats/fertility.json").get()["Body"].read())["total"]
    assert stored("tokenizer/tokenizer.json").last_modified == tokenizer
    assert stored("bins/train/mine.parquet").get()["Body"].read() == b"mine"


def selecting(top):
    """A recipe with deduplication, decontamination and two phases."""
    registers = {name: {"files": f"{top}{name}/*", "budget": "20 kB"} for name in ("a", "b")}
    return {
        "name": "t",
        "registers": registers | {"quiz": {"files": f"{top}quiz/*", "use": "evaluation"}},
        "validation": 0,
        "dedup": "near",
        "decontaminate": {"against": "quiz"},
        "tokenizer": {"vocab_size": 300},
        "bins": {"shard_size": "64 kB"},
        "pack": {
            "main": {"sequence_length": 64, "tokens": 10_000, "mix": {"b": 1}},
            "anneal": {"sequence_length": 128, "tokens": 5000, "mix": {"b": 1}, "after": "main"},
        },
    }


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """The folder with that recipe's corpus, and the manifest of a run in one process."""
    folder, rng = tmp_path_factory.mktemp("reference"), random.Random(0)
    texts = [" ".join(rng.randbytes(2).hex() for _ in range(60)) for _ in range(400)]
    for name, some in {"a": texts[:320], "b": texts[300:], "quiz": texts[:3]}.items():
        mill.write_jsonl(folder / f"data/{name}/0.jsonl", some)
    in_process.run(folder, selecting("data/"))
    manifest = mill.manifest(folder, "t")
    assert manifest["inputs"]["a"]["0.jsonl"]["rows"]["contaminated"] == 3
    assert manifest["inputs"]["b"]["0.jsonl"]["rows"]["duplicate"] == 20
    assert "packed/anneal/pack.json" in manifest["artefacts"]
    return folder / "data", manifest


def test_deduplication_and_phases_on_slurm(reference, tmp_path):
    corpus, manifest = reference
    mill.run(tmp_path, selecting(f"{corpus}/"), *SLURM, cores=64)
    assert mill.manifest(tmp_path, "t") == manifest


def test_deduplication_and_phases_in_an_unreliable_s3(server, reference, tmp_path, monkeypatch):
    corpus, manifest = reference
    bucket = server.bucket("team")
    for path in corpus.glob("*/*"):
        bucket.upload_file(path, f"ours/{path.relative_to(corpus)}")
    # A setting that comes as a flag has to reach the jobs too.
    monkeypatch.delenv("SNAKEMAKE_STORAGE_S3_ACCESS_KEY")
    flags = [*S3, "s3://team/ours", "--storage-s3-access-key", "x"]
    settings = selecting("s3://team/ours/")
    server.allowed = ("ours/",)
    assert "s3:ListBucket" in mill.run(tmp_path, settings, *flags, check=False).stdout
    server.allowed = None
    server.be_unreliable()
    assert "To read: 3 files" in mill.run(tmp_path, settings, *flags).stdout
    assert json.load(bucket.Object("ours/results/t/manifest.json").get()["Body"]) == manifest
    server.reset()
    assert "Nothing to be done" in mill.run(tmp_path, settings, *flags).stdout
    assert not [key for key in server.fetched() if "/results/" not in key]
