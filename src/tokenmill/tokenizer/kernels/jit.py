"""How kernels are compiled and cached, and the few machine operations that Numba does not offer."""

import fcntl
import hashlib
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.core import event
from numba.extending import intrinsic

from tokenmill.storage.ragged import Array

Function = TypeVar("Function", bound=Callable[..., Any])

# A buffer that kernels read eight or sixteen bytes at a time ends in this many spare bytes.
PADDING = 16
# A kernel gives this in place of an id, a rank or a node that does not exist.
ABSENT = -1

_INT32, _POINTER, _FALSE = ir.IntType(32), ir.IntType(8).as_pointer(), ir.IntType(1)(0)
# `_nrt` is the only option here that Numba does not document. It turns off reference counts, so a
# kernel cannot allocate. With them, the splitter pays atomic operations for every pre-token.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
_SOURCES = sorted(Path(__file__).parents[1].glob("**/kernels/*.py"))
_SOURCE_HASH = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()[:8]


def kernel(function: Function) -> Function:
    """Compile a function for calls from Python, and cache it beside the source or in ~/.cache."""
    # Numba notices changes only in a kernel's own file, and a helper may be in another. It names
    # the cache's files after the function, so a new name makes it compile again.
    function.__qualname__ += _SOURCE_HASH
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # Neither place can be written, so every job compiles.
        return cast(Function, numba.njit(**_OPTIONS)(function))


def helper(function: Function) -> Function:
    """Compile a function into the kernels that call it."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


class _CompileInTurn(event.Listener):  # type: ignore[misc]
    """Holds a file lock while Numba holds its compiler lock, within which it reads its cache.

    So one process compiles, and the others wait and then find its result in the cache.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._mutex, self._held = path, threading.Lock(), ExitStack()
        self._depth = 0  # Numba's lock is re-entrant.

    def on_start(self, _: Any) -> None:
        with self._mutex:
            if not self._depth:
                with suppress(OSError):  # Some network file systems have no locks.
                    fcntl.flock(self._held.enter_context(self._path.open("a")), fcntl.LOCK_EX)
            self._depth += 1

    def on_end(self, _: Any) -> None:
        with self._mutex:
            self._depth = max(self._depth - 1, 0)
            if not self._depth:
                self._held.close()


@kernel
def _start_numba() -> None:
    """Do nothing, so that Numba loads its extensions now.

    It does that on the first call of any kernel, outside its lock, and another thread that
    compiles meanwhile can fail. Loading them before we take turns also keeps the turns short.
    """


_start_numba()
if _cache_path := cast(Any, _start_numba).stats.cache_path:
    event.register("numba:compiler_lock", _CompileInTurn(Path(_cache_path, "compile.lock")))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _load_word(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.int64(array, types.int64), generate


def _store_word(_: Any, array: Any, index: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)
        return context.get_dummy_value()

    return types.void(array, types.int64, types.int64), generate


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        flags = [_INT32(flag) for flag in (1, 3, 1)]  # to write, keep close, data
        kind = ir.FunctionType(ir.VoidType(), [_POINTER] + [_INT32] * 3)
        function = builder.module.declare_intrinsic("llvm.prefetch", [_POINTER], kind)
        builder.call(function, [builder.bitcast(address, _POINTER), *flags])
        return context.get_dummy_value()

    return types.void(array, types.int64), generate


def _trailing_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], _FALSE)

    return types.int64(types.int64), generate


def _bit_length(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(ir.IntType(64)(64), builder.ctlz(arguments[0], _FALSE))

    return types.int64(types.int64), generate


# These read and write the eight bytes from an index of a byte array on, the first of them lowest.
load_word: Callable[[Array, int], int] = intrinsic(_load_word)
store_word: Callable[[Array, int, int], None] = intrinsic(_store_word)
# This starts to fetch an element, by its flat index, into the processor's cache.
prefetch: Callable[[Array, int], None] = intrinsic(_prefetch)
trailing_zeros: Callable[[int], int] = intrinsic(_trailing_zeros)
bit_length: Callable[[int], int] = intrinsic(_bit_length)
