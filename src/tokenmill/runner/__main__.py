"""A job's command: `python -m tokenmill.runner THREADS RECORD` runs the task with this record."""

import gc
import os
import sys

from tokenmill.runner.fork_server import run_in_fork

if __name__ == "__main__":
    try:
        status = run_in_fork(sys.argv[1:])
    except KeyboardInterrupt:
        status = 130
    if status is None:
        gc.disable()  # Imports make many objects and next to no cycles.
        from tokenmill.runner.job import Job, main

        status = main(Job.of_command(*sys.argv[1:]))
    # All is on disk, and tidying up the interpreter would take a good part of a small job.
    os._exit(status)
