"""Starting a job without its imports, which take longer than the work of a small one.

A run on one machine starts a server, which imports once what the run's jobs need. A job's command
asks it for a fork, waits, and ends as that does. So each job still has a fresh process, and
Snakemake schedules and stops it like any other. Where no server answers, as on a cluster or by
hand, the command does the work itself.

Every job imports this module first, so all else is imported where it is used.
"""

import gc
import json
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

ADDRESS = "TOKENMILL_FORK_SERVER"
_STARTED = b"+"

# It takes a command's arguments and returns its exit status.
Main = Callable[..., int]


def start(modules: Iterable[str]) -> None:
    """Start a server that has imported these modules. It ends with this process."""
    import atexit
    import shutil
    import subprocess
    import tempfile

    # Only this user can enter the folder, and so reach the socket.
    folder = tempfile.mkdtemp(prefix="tokenmill-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    # Without a socket, as where the folder's path is too long for one, jobs only start slower.
    with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen(socket.SOMAXCONN)
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno()), *modules],
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            # NumPy would start a thread for each core. Snakemake limits a job's in the same way.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        atexit.register(server.communicate)
        os.environ[ADDRESS] = address


def run_in_fork(arguments: list[str]) -> int | None:
    """Have the server run a job, and return its exit status, or None if it did not start there."""
    answer = b""
    with suppress(KeyError, OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ[ADDRESS])
        connection.sendall(json.dumps([arguments, dict(os.environ)]).encode() + b"\n")
        while part := connection.recv(2):
            answer += part
    if answer == _STARTED:
        return 128 + signal.SIGKILL
    return answer[-1] if answer else None


def _serve(listener: socket.socket, main: Main) -> NoReturn:
    """Fork for each connection, until the run closes our input or is killed."""
    import select

    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if not os.fork():
                listener.close()
                _run_job(connection, main)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    # The jobs of a killed run go on. Those that still wait for a fork start by themselves.
    listener.close()
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


def _run_job(connection: socket.socket, main: Main) -> NoReturn:
    """Do a job in this fork, and never return into the server's code."""
    import threading

    def end_with_command() -> None:
        with suppress(OSError):
            connection.recv(1)
        os._exit(1)

    try:
        arguments, environment = json.loads(connection.makefile("rb").readline())
        os.environ.clear()
        os.environ.update(environment)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        connection.sendall(_STARTED)
        threading.Thread(target=end_with_command, daemon=True).start()
        connection.sendall(bytes([main(*arguments)]))
        # The command need not wait while the system takes back the job's memory.
        connection.shutdown(socket.SHUT_WR)
    finally:
        os._exit(0)


if __name__ == "__main__":
    # Ctrl-C is for the run and its jobs.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Imports make many objects and next to no cycles.
    gc.disable()
    job, *_ = map(import_module, ["tokenmill.runner.job", *sys.argv[2:]])
    # A collection in a fork would write to every page that it shares, and so copy it.
    gc.freeze()
    gc.enable()
    _serve(socket.socket(fileno=int(sys.argv[1])), job.main)
