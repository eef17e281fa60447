"""Whole runs on a real Slurm and against an S3 server. `make test-cluster` provides the Slurm."""

import json
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import in_process, mill, s3_stand_in

pytestmark = pytest.mark.cluster
SLURM = ["--profile", "slurm", "--max-threads", 2, "--slurm-status-command", "squeue"]
SLURM += ["--slurm-init-seconds-before-status-checks", 1, "--seconds-between-status-checks", 1]
S3 = ["--profile", "s3", "--default-storage-prefix"]


def queue(*states):
    command = ["squeue", "--noheader", "--format=%i", f"--states={','.join(states)}"]
    return subprocess.check_output(command, text=True).split()


@pytest.fixture
def server(monkeypatch):
    with s3_stand_in.serving(monkeypatch) as server:
        yield server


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


def test_slurm_gives_the_same_manifest_although_a_job_is_cancelled(reference, tmp_path):
    corpus, manifest = reference
    with ThreadPoolExecutor() as pool:
        run = pool.submit(mill.run, tmp_path, selecting(f"{corpus}/"), *SLURM, cores=64)
        while not run.done() and not (running := queue("RUNNING")):
            time.sleep(0.1)
        subprocess.run(["scancel", *running[:1]], check=False)
        run.result()
    assert queue("CANCELLED") == running[:1]
    assert len(queue("COMPLETED")) > 10
    assert mill.manifest(tmp_path, "t") == manifest


def test_s3_gives_the_same_manifest_and_is_repaired(server, reference, tmp_path, monkeypatch):
    def stored(path):
        return bucket.Object(f"ours/results/t/{path}")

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
    assert json.load(stored("manifest.json").get()["Body"]) == manifest
    assert json.loads((tmp_path / "manifests/t.json").read_bytes()) == manifest
    assert not (tmp_path / "results").exists()
    server.reset()
    assert "Nothing to be done" in mill.run(tmp_path, settings, *flags).stdout
    assert not [key for key in server.fetched() if "/results/" not in key]

    # Another machine, with nothing on its disk, repairs what has happened to the bucket.
    tokenizer = stored("tokenizer/tokenizer.json").last_modified
    size = manifest["artefacts"]["stats/fertility.json"]["bytes"]
    stored("stats/fertility.json").put(Body=bytes(size))
    stored("bins/train/mine.parquet").put(Body=b"mine")
    assert "bins/train/mine.parquet" in mill.run(tmp_path / "other", settings, *flags).stdout
    assert json.load(stored("manifest.json").get()["Body"]) == manifest
    assert json.load(stored("stats/fertility.json").get()["Body"])["total"]
    assert stored("tokenizer/tokenizer.json").last_modified == tokenizer
    assert stored("bins/train/mine.parquet").get()["Body"].read() == b"mine"
