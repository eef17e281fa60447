"""However a run ends, the same command ends with the bytes of a clean one.

TOKENMILL_KILLS sets how many times the random test interrupts.
"""

import os
import random
import resource
import signal
import subprocess
import time
from contextlib import chdir, suppress
from pathlib import Path

import msgspec
import psutil
import pytest
import yaml

from support import in_process, mill
from support.project import SETTINGS, finished_at, write_corpus
from tokenmill import TokenmillError
from tokenmill.corpus.readers import json_file
from tokenmill.runner import fork_server
from tokenmill.runner.job import Job
from tokenmill.store import PLAN, Store
from tokenmill.tasks import flatten
from tokenmill.tokenizer.encoding.gigatoken_backend import GigatokenBackend

KILLS = int(os.environ.get("TOKENMILL_KILLS", 4))
WAYS = "one job", "the scheduler", "Ctrl-C", "everything", "its command", "the server", "Ctrl-C"
SETTINGS = SETTINGS | {"pack": {"p": {"sequence_length": 64}}}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    write_corpus(folder)
    in_process.run(folder, SETTINGS)
    return folder


def start(folder, **options):
    (folder / "settings.yaml").write_text(yaml.safe_dump(SETTINGS))
    with (folder / "output").open("w") as output:
        command = [*mill.TOKENMILL, "run", "settings.yaml", "--cores", "2"]
        return psutil.Popen(
            command, cwd=folder, stdout=output, stderr=output, start_new_session=True, **options
        )


def started_by(run, word):
    found = []
    with suppress(psutil.NoSuchProcess):
        for process in sorted(run.children(recursive=True), key=psutil.Process.create_time):
            with suppress(psutil.Error):
                found += [process] if process.cmdline()[3:4] == [word] else []
    return found


def commands_of(run):
    return started_by(run, "tokenmill.runner")


def forks_of(run):
    """The server comes first."""
    return started_by(run, fork_server._SERVER)


def jobs_of(run):
    """The processes that do the jobs' work."""
    return forks_of(run)[1:]


def wait_for(condition, run):
    while run.poll() is None and not condition():
        time.sleep(0.01)


def interrupt(run, how):
    with suppress(psutil.Error, ProcessLookupError):
        if find := {"one job": jobs_of, "its command": commands_of, "the server": forks_of}.get(
            how
        ):
            for process in find(run)[:1]:
                process.kill()
        elif how == "the scheduler":
            run.kill()
        else:
            os.killpg(run.pid, signal.SIGINT if how == "Ctrl-C" else signal.SIGKILL)
    run.wait()


def assert_ends_clean(folder, clean):
    mill.run(folder, SETTINGS)
    assert mill.manifest(folder, "t") == mill.manifest(clean, "t")
    mill.tokenmill(folder, "verify", "results/t")


def test_kills_at_random_points(clean, tmp_path):
    rng = random.Random(4)
    for kill in range(KILLS):
        folder = tmp_path / str(kill // 4)
        if kill % 4 == 0:
            write_corpus(folder)
        run, goal = start(folder), len(finished_at(folder)) + rng.randrange(5)
        wait_for(lambda: jobs_of(run) and len(finished_at(folder)) >= goal, run)  # noqa: B023
        time.sleep(rng.random() * 0.2)
        interrupt(run, WAYS[kill % len(WAYS)])
        if (folder / "results/t/manifest.json").exists():
            assert mill.manifest(folder, "t") == mill.manifest(clean, "t")
        if kill % 4 == 3 or kill == KILLS - 1:
            assert_ends_clean(folder, clean)


def test_a_full_disk_and_a_second_run(clean, tmp_path):
    write_corpus(tmp_path)
    run = start(tmp_path)
    wait_for(lambda: jobs_of(run), run)
    run.suspend()
    second = mill.run(tmp_path, SETTINGS, check=False)
    # From here on no job can write a file of over 4 kB, as if the disk had filled up.
    forks_of(run)[0].rlimit(resource.RLIMIT_FSIZE, (4000, resource.RLIM_INFINITY))
    run.resume()
    assert second.returncode and "Another run is working on results/t" in second.stdout
    assert run.wait()
    assert_ends_clean(tmp_path, clean)


@pytest.fixture
def bin_task(clean):
    """The name of a task of the clean run, as if it had not been run."""
    with chdir(clean):
        root = Path("results/t")
        tasks = msgspec.json.decode(Store(root).file(PLAN).read_bytes())["tasks"]
        name = next(name for name in tasks if name.startswith("tokenize/bins/web/"))
        files = [
            Store(root).file(path)
            for path in (tasks[name]["record"], *flatten(tasks[name]["outputs"]))
        ]
        for file in files:
            file.unlink(missing_ok=True)
        yield name
        assert not files[0].exists()


def test_a_wrong_fast_encoder_fails_the_job(bin_task, monkeypatch):
    encode = GigatokenBackend.encode

    def wrong(*arguments, **options):
        ids, lost = encode(*arguments, **options)
        return ids._replace(values=ids.values ^ (ids.values == 300)), lost

    monkeypatch.setattr(GigatokenBackend, "encode", wrong)
    with pytest.raises(TokenmillError, match="reference"):
        Job(Path("results/t"), bin_task).run()
    assert not list(Path("results/t").glob(f"bins/*/web/{Path(bin_task).name}*"))


def test_a_job_that_runs_out_of_memory_names_the_flag(bin_task, monkeypatch):
    monkeypatch.setattr(json_file, "read", lambda *_: bytes(1 << 60))
    with pytest.raises(TokenmillError, match=r"(?s)out of memory.*--set-resources tokenize:mem_mb"):
        Job(Path("results/t"), bin_task).run()


def test_an_input_that_changes_while_it_is_read_fails_the_job(bin_task, monkeypatch):
    read = json_file.read

    def read_and_rewrite(source, reading):
        yield from read(source, reading)
        subprocess.run(["touch", "-r", source.path, source.path], check=True)

    monkeypatch.setattr(json_file, "read", read_and_rewrite)
    with pytest.raises(TokenmillError, match="changed during the run"):
        Job(Path("results/t"), bin_task).run()


def test_a_killed_job_says_so_and_names_the_flag(tmp_path):
    write_corpus(tmp_path)
    run, claims = start(tmp_path), tmp_path / "results/.work/t/claims"
    wait_for(lambda: (claims / "train_tokenizer.json").exists(), run)
    for job in jobs_of(run):
        job.kill()
    assert run.wait()
    said = (tmp_path / "output").read_text()
    assert "was killed" in said and "--set-resources train_tokenizer:mem_mb=" in said
