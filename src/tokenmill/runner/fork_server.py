"""Sparing each job its imports and its tokenizer's loading, which take longer than a small job.

A run on one machine starts a server, which does those once. A job's command asks it for a fork,
waits, and ends as that does. So each job still has a process of its own, and Snakemake schedules
and stops it like any other. Where no server answers, as on a cluster or by hand, the command does
the work itself.

Every job's command imports this module, so slow imports stand where they are used.
"""

import gc
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import NoReturn

ADDRESS = "TOKENMILL_FORK_SERVER"
_STARTED = b"+"
_SERVER = f"from {__name__} import serve; serve()"
# Libraries read these as they load. No job passes them on, since it takes its command's variables.
_SERVER_VARIABLES = {
    # NumPy would start a thread for each core, and a fork must not follow a thread.
    "OPENBLAS_NUM_THREADS": "1",
    # With huge pages for `malloc`, a job has far fewer page faults.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
_servers: list[object] = []


def start(*modules: str) -> None:
    """Start a server that ends with this process, unless it has one. It imports `modules` first."""
    import atexit
    import shutil
    import subprocess
    import tempfile

    # On macOS, a fork crashes when it asks the system for its proxies, as a download does.
    if sys.platform != "linux" or _servers:
        return
    # Only this user can enter the folder, and so reach the socket.
    folder = tempfile.mkdtemp(prefix="tokenmill-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    # Without a socket, as where the folder's path is too long for one, jobs only start slower.
    with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen(socket.SOMAXCONN)
        server = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVER, str(listener.fileno()), *modules],
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            env=_SERVER_VARIABLES | os.environ,
        )
        _servers.append(server)
        atexit.register(server.communicate)
        os.environ[ADDRESS] = address


def run_in_fork(arguments: list[str]) -> int | None:
    """Have the server run a job. Return its exit status, or None if it did not start there."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(os.environ[ADDRESS])
            request = [arguments, dict(os.environ), os.getcwd()]  # noqa: PTH109 - pathlib is slow
            connection.sendall(json.dumps(request).encode() + b"\n")
            if connection.recv(1) != _STARTED:
                return None
        except (KeyError, OSError):
            return None
        # Ctrl-C reaches the fork too, which then removes what it wrote and answers.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        answer = connection.recv(1)
    return answer[0] if answer else 128 + signal.SIGKILL


def serve() -> NoReturn:
    """Be the server: fork for each connection, until the run closes our input or is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    listener = socket.socket(fileno=int(sys.argv[1]))
    gc.disable()  # Imports make many objects and next to no cycles.
    from tokenmill.runner.job import Job, main

    for module in sys.argv[2:]:
        import_module(module)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        # A command that gets no fork, whatever the cause, does the job and reports any error.
        with suppress(Exception), listener.accept()[0] as connection:
            with connection.makefile("rb") as request:
                arguments, variables, folder = json.loads(request.readline())
            os.chdir(folder)
            job = Job.of_command(*arguments)
            job.preload()
            gc.freeze()  # A collection in a fork would write to the shared pages, and copy them.
            if not os.fork():
                listener.close()
                _run_job(connection, variables, partial(main, job))
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    # The jobs of a killed run go on. Those that still wait for a fork start by themselves.
    listener.close()
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


def _run_job(
    connection: socket.socket, variables: dict[str, str], main: Callable[[], int]
) -> NoReturn:
    """Do a job in this fork, and never return into the server's code."""
    import threading
    import traceback

    def end_with_command() -> None:
        """Snakemake takes a job for dead once its command is. This waits without any lock."""
        with suppress(OSError):
            connection.recv(1)
        os._exit(1)

    try:
        with suppress(ConnectionError):
            os.environ.clear()
            os.environ.update(variables)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            connection.sendall(_STARTED)
            threading.Thread(target=end_with_command, daemon=True).start()
            connection.sendall(bytes([main()]))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)
