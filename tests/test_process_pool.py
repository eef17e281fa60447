"""The pool of forked processes: order, errors, and that none of them is left behind."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from tokenmill.errors import TokenmillError
from tokenmill.process_pool import ProcessPool

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def note(seen, item):
    if item == "bad":
        raise TokenmillError("a bad item")
    if item == "fatal":
        os.kill(os.getpid(), signal.SIGKILL)
    seen.append(item)
    return np.full(200_000, item)


def process_id(*_):
    return os.getpid()


def then_failing(*items):
    yield from items
    raise TokenmillError("a bad file")


@pytest.mark.parametrize("count", [1, 3])
def test_results_come_in_order_and_each_item_is_done_once(count):
    with ProcessPool([], count) as pool:
        assert [found.mean() for found in pool.map(note, range(50))] == list(range(50))
        seen = pool.each(list)
    assert len(seen) == count
    assert sorted(item for some in seen for item in some) == list(range(50))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(("items", "error"), [([1, 2], "bad file"), ([1, 2, "bad"], "bad item")])
def test_an_error_comes_after_all_earlier_results(count, items, error):
    with ProcessPool([], count) as pool:
        results = pool.map(note, then_failing(*items))
        assert [next(results)[0], next(results)[0]] == [1, 2]
        with pytest.raises(TokenmillError, match=error):
            next(results)


def test_a_killed_process_is_an_error_and_the_others_end():
    with ProcessPool([], 2) as pool:
        ids = pool.each(process_id)
        with pytest.raises(MemoryError, match="was killed"):
            list(pool.map(note, [1, "fatal", 2, 3]))
    for each in ids:
        with pytest.raises(ProcessLookupError):
            os.kill(each, 0)


def test_the_processes_end_with_a_killed_parent():
    script = (
        "import os; from tokenmill.process_pool import ProcessPool\n"
        "with ProcessPool(None, 3): os.kill(os.getpid(), 9)"
    )
    # Its output closes only once every process that shares it has ended.
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (-signal.SIGKILL, b"")
