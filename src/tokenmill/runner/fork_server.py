"""Starting a job without its imports, which take longer than the work of a small one.

A run on one machine starts a server, which imports once what the run's jobs need. A job's command
asks it for a fork, waits, and ends as that does. So each job still has a process of its own, and
Snakemake schedules and stops it like any other. Where no server answers, as on a cluster or by
hand, the command does the work itself.

Every job's command imports this module, so slow imports stand where they are used.
"""

import gc
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

ADDRESS = "TOKENMILL_FORK_SERVER"
_STARTED = b"+"
_SERVER = f"from {__name__} import serve; serve()"


def start(modules: Iterable[str]) -> None:
    """Start a server that imports these modules. It ends with this process."""
    import atexit
    import shutil
    import subprocess
    import tempfile

    # On macOS, a fork crashes when it asks the system for its proxies, as a download does.
    if sys.platform != "linux":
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
            # NumPy would start a thread for each core, and a fork must not follow a thread.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
        atexit.register(server.communicate)
        os.environ[ADDRESS] = address


def run_in_fork(arguments: list[str]) -> int | None:
    """Have the server run a job. Return its exit status, or None if it did not start there."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(os.environ[ADDRESS])
            connection.sendall(json.dumps([arguments, dict(os.environ)]).encode() + b"\n")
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
    job, *_ = map(import_module, ["tokenmill.runner.job", *sys.argv[2:]])
    gc.freeze()  # A collection in a fork would write to the pages that it shares, and copy them.
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if not os.fork():
                listener.close()
                _run_job(connection, job.main)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    # The jobs of a killed run go on. Those that still wait for a fork start by themselves.
    listener.close()
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


def _run_job(connection: socket.socket, main: Callable[..., int]) -> NoReturn:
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
            arguments, environment = json.loads(connection.makefile("rb").readline())
            os.environ.clear()
            os.environ.update(environment)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            connection.sendall(_STARTED)
            threading.Thread(target=end_with_command, daemon=True).start()
            connection.sendall(bytes([main(*arguments)]))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)
