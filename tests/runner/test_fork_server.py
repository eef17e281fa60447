"""A job's command behaves as the job itself would, whether or not a server answers."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from support import in_process
from support.project import SETTINGS, write_corpus
from tokenmill.runner import fork_server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the server")

# The server imports this, and then has it in place of the real job.
STAND_IN = """
import os, time
from pathlib import Path
from tokenmill.runner import job

class Job(list):
    of_command = classmethod(lambda cls, *arguments: cls(arguments))
    preload = list.copy

def main(job):
    status, file = job
    try:
        Path(file + ".new").write_text(f"{os.getpid()} {os.environ.get('OWN')}")
        os.rename(file + ".new", file)
        time.sleep(60 if status == "wait" else 0)
    except KeyboardInterrupt:
        time.sleep(0.2)
        os.remove(file)
        return 130
    return int(status)

job.Job, job.main = Job, main
"""
RUN = """
import os, sys
from tokenmill.runner import fork_server
fork_server._SERVER = "import stand_in; " + fork_server._SERVER
fork_server.start()
print(os.environ[fork_server.ADDRESS], flush=True)
sys.stdin.read()
"""


@pytest.fixture
def run(tmp_path):
    """A process that has started a server, and ends when its input does."""
    (tmp_path / "stand_in.py").write_text(STAND_IN)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    with psutil.Popen([sys.executable, "-c", RUN], env=environment, **pipes) as process:
        process.address = process.stdout.readline().strip()
        yield process


def command(address, *arguments, **options):
    environment = os.environ | {fork_server.ADDRESS: address, "OWN": "value"}
    line = [sys.executable, "-P", "-m", "tokenmill.runner", *map(str, arguments)]
    return subprocess.Popen(line, env=environment, **options)


def waiting_job(run, file):
    """Return the command and its fork."""
    started = command(run.address, "wait", file)
    while not file.exists():
        assert started.poll() is None
        time.sleep(0.01)
    return started, psutil.Process(int(file.read_text().split()[0]))


def test_each_job_has_its_own_process_environment_and_status(run, tmp_path):
    assert [command(run.address, n, tmp_path / str(n)).wait() for n in (0, 3)] == [0, 3]
    (one, own), (other, _) = ((tmp_path / name).read_text().split() for name in "03")
    assert one != other and own == "value"
    folder, (server,) = Path(run.address).parent, run.children()
    assert folder.stat().st_mode & 0o777 == 0o700
    run.communicate()
    assert not server.is_running() and not folder.exists()


def test_a_command_and_its_fork_end_together(run, tmp_path):
    started, fork = waiting_job(run, tmp_path / "a")
    fork.kill()
    assert started.wait(10) == 137

    started, fork = waiting_job(run, tmp_path / "b")
    started.kill()
    started.wait()
    deadline = time.monotonic() + 10
    while fork.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.01)

    # On Ctrl-C the command waits until the fork has tidied up.
    started, fork = waiting_job(run, tmp_path / "c")
    time.sleep(0.2)
    for process in (started, fork):
        process.send_signal(signal.SIGINT)
    assert started.wait(10) == 130 and not (tmp_path / "c").exists()


def test_without_a_server_the_command_runs_the_real_job(tmp_path):
    record = tmp_path / "results/.work/t/done/a.json"
    started = command(str(tmp_path / "gone"), 1, record, stderr=subprocess.PIPE, text=True)
    assert "results/.work/t/plan.json" in started.communicate()[1]


def test_preloading_starts_no_thread_and_follows_the_tokenizer(tmp_path):
    """A fork would lack the thread, and wait for it for ever."""
    for size in (300, 320):
        write_corpus(tmp_path / str(size))
        settings = SETTINGS | {"tokenizer": SETTINGS["tokenizer"] | {"vocab_size": size}}
        tasks = list(in_process.run(tmp_path / str(size), settings))
    script = f"""if True:
        import os, pathlib, pyarrow
        from tokenmill.runner.job import Job
        from tokenmill.steps.tokenize import shard
        threads = os.listdir("/proc/self/task")  # Arrow's allocator has one, and allows for forks.
        for size in (300, 320):
            os.chdir(f"{tmp_path}/{{size}}")
            for task in {tasks}:
                Job(pathlib.Path("results/t"), task).preload()
            assert [each.definition.vocab_size for each in shard._PRELOADED.values()] == [size]
        assert os.listdir("/proc/self/task") == threads
    """
    variables = os.environ | fork_server._SERVER_VARIABLES
    subprocess.run([sys.executable, "-c", script], env=variables, check=True)
