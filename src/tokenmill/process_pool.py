"""Forked copies of one object, for work that holds Python's global lock.

Unlike `multiprocessing`, it sends arrays without copying them first, and its processes end with
their parent even if that is killed. One that lived on would keep the next run waiting.
"""

import os
import pickle
import signal
import socket
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Generic, NoReturn, Self, TypeVar

Target = TypeVar("Target")
Item = TypeVar("Item")
Result = TypeVar("Result")


class ProcessPool(Generic[Target]):
    """Calls functions on `count` copies of the target, or if that is 1 on the target itself.

    Enter it before any thread starts: a fork would keep that thread's locks, but not the thread.
    """

    def __init__(self, target: Target, count: int = 1) -> None:
        self._target, self._count = target, count
        self._processes: list[_Process] = []
        self._idle: SimpleQueue[_Process] = SimpleQueue()
        self._callers = ThreadPoolExecutor(count)

    def __enter__(self) -> Self:
        for _ in range(self._count if self._count > 1 else 0):
            self._processes.append(_Process(self._target, self._processes))
            self._idle.put(self._processes[-1])
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            os.kill(process.id, signal.SIGKILL)
        self._callers.shutdown(cancel_futures=True)
        for process in self._processes:
            process.close()
            os.waitpid(process.id, 0)

    def map(
        self, function: Callable[[Target, Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield the results in order, and raise each error in its place."""
        if not self._processes:
            yield from (function(self._target, item) for item in items)
            return
        pending: deque[Future[Result]] = deque()
        for future in self._start(function, items):
            pending.append(future)
            while pending and (pending[0].done() or len(pending) > 2 * self._count):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def each(self, function: Callable[[Target], Result]) -> list[Result]:
        """Call the function on every copy, once `map` has ended."""
        if not self._processes:
            return [function(self._target)]
        return list(self._callers.map(lambda process: process.call(function), self._processes))

    def _start(
        self, function: Callable[[Target, Item], Result], items: Iterable[Item]
    ) -> Iterator[Future[Result]]:
        try:
            for item in items:
                yield self._callers.submit(self._call, function, item)
        except Exception as error:
            # The caller may well stop before it gets here, or meet an earlier error.
            failed: Future[Result] = Future()
            failed.set_exception(error)
            yield failed

    def _call(self, function: Callable[[Target, Item], Result], item: Item) -> Result:
        process = self._idle.get()
        try:
            return process.call(function, item)
        finally:
            self._idle.put(process)


class _Process:
    def __init__(self, target: object, others: Iterable["_Process"]) -> None:
        ours, theirs = (end.detach() for end in socket.socketpair())
        self.id = os.fork()
        own, other = (ours, theirs) if self.id else (theirs, ours)
        os.close(other)
        self._reader, self._writer = os.fdopen(own, "rb"), os.fdopen(os.dup(own), "wb")
        if not self.id:
            self._serve(target, others)

    def call(self, function: Callable[..., Result], *arguments: object) -> Result:
        """Call the function in this process, with its copy of the target as first argument."""
        try:
            self._send((function, arguments))
            result: Result
            result, error = pickle.load(self._reader)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise MemoryError("One of the job's processes was killed.") from None
        if error:
            raise error
        return result

    def close(self) -> None:
        """Close the caller's end of the connection."""
        self._reader.close()
        with suppress(OSError):  # It may hold the rest of a call that failed.
            self._writer.close()

    def _send(self, message: tuple[Any, Any]) -> None:
        pickle.dump(message, self._writer, protocol=5)
        self._writer.flush()

    def _serve(self, target: object, others: Iterable["_Process"]) -> NoReturn:
        """Answer calls until the parent is gone, and never return into the parent's code."""
        try:
            for process in others:
                process.close()
            while True:
                function, arguments = pickle.load(self._reader)
                self._send(_answer(function, target, *arguments))
        finally:
            os._exit(0)


def _answer(function: Callable[..., object], *arguments: object) -> tuple[object, Exception | None]:
    try:
        return function(*arguments), None
    except Exception as error:
        error.add_note(traceback.format_exc())  # which pickling would lose
        return None, error
