"""Inputs in S3, against moto on loopback: what is found, what is fetched, and what errors say."""

import os
import time

import pytest

from support import in_process, s3_stand_in
from support.crawl import tarred, zipped
from support.remote_corpus import FILES, artefacts, recipe, written
from support.saving import arrow, documents, parquet, records, table
from tokenmill import TokenmillError
from tokenmill.corpus.discovery import locate
from tokenmill.corpus.remote import s3 as store
from tokenmill.corpus.remote.files import task_inputs
from tokenmill.corpus.source import ReadOptions
from tokenmill.settings import Register


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch, s3_stand_in.serving(patch) as s3:
        s3.corpus = s3.bucket("inputs")
        for name, data in FILES.items():
            s3.corpus.put_object(Key=f"data/{name}", Body=data)
        yield s3


@pytest.fixture
def s3(server, monkeypatch):
    sleep = time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(seconds / 1000))
    server.reset()
    server.allowed = None
    return server


def found(*files, **keys):
    return locate("r", Register(files=files, **keys))[1]


@pytest.mark.parametrize(
    ("pattern", "exclude"),
    [
        ("tree", ()),
        ("tree/**/*.txt", ("b",)),
        ("tree/*/1.txt", ()),
        ("tree/a/1.txt", ()),
        ("tree/results", ()),
        ("tree/results/new", ()),
        ("tree/**/.*", ()),
        ("tree/", ("{top}tree/a/*", "2.txt")),
    ],
)
def test_objects_are_found_like_files(s3, tmp_path, monkeypatch, pattern, exclude):
    names = ["a/1.txt", "a/2.txt", "a/.x.txt", "b/1.txt", "b/c/é 3.txt", "4.md"]
    names += ["results/old/.work/plan.json", "results/old/merges.txt", "copy/merges.txt"]
    names += ["results/.work/new/x.txt", "results/new/merges.txt", "results/mine/5.txt"]
    names += ["a/state.json", "a/manifest.json", "saved/state.json", "saved/dataset_info.json"]
    files = dict.fromkeys(names, b"x") | {"copy/manifest.json": b'{\n  "artefacts": {}}'}
    monkeypatch.chdir(written(tmp_path, {f"tree/{k}": v for k, v in files.items()}) / "data")
    for name, data in files.items():
        s3.corpus.put_object(Key=f"tree/{name}", Body=data)

    def names_under(top):
        excluded = tuple(each.format(top=top) for each in exclude)
        return [source.name for source in found(top + pattern, exclude=excluded)]

    assert names_under("s3://inputs/") == names_under("")


def test_a_dataset_dict_is_not_read_with_its_test_split(s3):
    for name in ("dataset_dict.json", "train/a.arrow", "test/a.arrow"):
        s3.corpus.put_object(Key=f"saved/{name}", Body=b"x")
    with pytest.raises(TokenmillError, match="as in s3://inputs/saved/train"):
        found("s3://inputs/saved")


@pytest.fixture
def own_settings(s3, tmp_path, monkeypatch):
    """None of this machine's AWS settings, but the file that this returns."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        if name != "AWS_EC2_METADATA_DISABLED":
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))
    store._connect.cache_clear()
    yield tmp_path / "AWS_CONFIG_FILE"
    store._connect.cache_clear()


def test_a_public_bucket_needs_no_keys(s3, own_settings, monkeypatch):
    for name in ("ACCESS_KEY", "SECRET_KEY"):
        monkeypatch.delenv(f"SNAKEMAKE_STORAGE_S3_{name}")
    s3.corpus.put_object(Key="public/a.txt", Body=b"free", ACL="public-read")
    assert documents(*found("s3://inputs/public/*"), ReadOptions()).texts == ["free"]
    assert s3.signature is None
    with pytest.raises(TokenmillError, match="credentials"):
        documents(*found("s3://inputs/data/a.jsonl"), ReadOptions())


@pytest.mark.parametrize(
    "name", [None, "AWS_REGION", "AWS_DEFAULT_REGION", "SNAKEMAKE_STORAGE_S3_REGION"]
)
def test_the_users_region_is_used(s3, own_settings, monkeypatch, name):
    own_settings.write_text("[default]\nregion = eu-west-3\n")
    if name:
        monkeypatch.setenv(name, "eu-north-1")
    found("s3://inputs/data/*")
    assert f"/{'eu-north-1' if name else 'eu-west-3'}/s3/" in s3.signature


def test_a_mistake_in_the_aws_settings_is_named(s3, own_settings, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "nobody")
    with pytest.raises(TokenmillError, match="nobody"):
        found("s3://inputs/data/*")


def test_a_policy_scoped_to_a_prefix_is_enough(s3):
    s3.allowed = ("data/",)
    assert len(found("s3://inputs/data")) == len(FILES)
    assert len(documents(*found("s3://inputs/data/*.csv"), ReadOptions()).texts) == 50


def test_an_error_of_the_store_is_not_an_empty_listing(s3):
    for missing in ("s3://inputs/nothing/*", "s3://inputs/nothing", "s3://no-bucket/*"):
        with pytest.raises(TokenmillError, match="matches no file"):
            found(missing)
    s3.allowed = ("other/",)
    with pytest.raises(TokenmillError, match=r"S3 gave an error .*AccessDenied"):
        found("s3://inputs/data/*")
    s3.reset([503] * 20)
    with pytest.raises(TokenmillError, match=r"S3 gave an error .*503"):
        found("s3://inputs/other/*")


def test_an_object_that_changes_is_not_read_as_the_old_one(s3, tmp_path):
    s3.corpus.put_object(Key="moving.txt", Body=b"old")
    sources = found("s3://inputs/moving.txt")
    s3.corpus.put_object(Key="moving.txt", Body=b"new")
    with task_inputs(sources, tmp_path), pytest.raises(TokenmillError, match="changed during"):
        documents(sources[0], ReadOptions())


def test_a_small_sample_fetches_one_object(s3, tmp_path):
    in_process.run(tmp_path, recipe(files="s3://inputs/data"), "sample")
    assert list(s3.fetched()) == ["data/a.jsonl"]
    assert len(s3.requests) == 2


@pytest.mark.parametrize("unreliable", [False, True])
def test_the_bins_are_those_of_the_local_files(s3, tmp_path, unreliable):
    local, remote = written(tmp_path / "local", FILES), tmp_path / "remote"
    remote.mkdir()
    on_disk = in_process.run(local, recipe(files="data"), "bins")
    if unreliable:
        s3.be_unreliable()
    in_s3 = in_process.run(remote, recipe(files="s3://inputs/data"), "bins")
    assert artefacts(remote) == artefacts(local)
    hashes = [
        {k: v for each in run.values() for k, v in each.sha256.items()} for run in (on_disk, in_s3)
    ]
    assert hashes[0] == hashes[1]
    # The sample reads the first file. Two large ones are hashed whole, and then read in parts.
    passes = dict.fromkeys(FILES, 1) | {"a.jsonl": 2, "large.jsonl": 2}
    expected = {f"data/{name}": passes[name] * len(data) for name, data in FILES.items()}
    del expected["data/large.parquet"]
    assert s3.fetched().items() >= expected.items()
    assert not [path for path in remote.rglob("*") if path.name in FILES]


@pytest.mark.parametrize(("name", "write"), [("a.tar", tarred), ("a.zip", zipped)])
def test_an_archive_is_read_where_it_lies(s3, name, write):
    members = {"a.parquet": parquet(table(records("ab"))), "b.arrow": arrow(table(records("c")))}
    s3.corpus.put_object(Key=f"archives/{name}", Body=write(members | {"c.txt": b"d\ne"}))
    [source] = found(f"s3://inputs/archives/{name}")
    assert documents(source, ReadOptions()).texts == ["a", "b", "c", "d\ne"]
