"""Limits on the time and memory that a chat template may take for one conversation.

Jinja's sandbox keeps a template from Python's internals, but not from looping or from building a
huge string. Here each loop and call watches the clock, and each new value is measured.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from time import thread_time
from typing import Any

import jinja2
import msgspec
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from tokenmill.corpus.conversations import Conversation
from tokenmill.errors import TokenmillError

# The limits for a short conversation. Those for a longer one grow with it.
_SECONDS, _CHARACTERS = 2.0, 1 << 20
_STEPS_BETWEEN_CHECKS = 256
# Functions whose result can be far larger than their arguments, so that it is estimated first.
_PADDING = frozenset(("center", "ljust", "rjust", "zfill", "batch", "slice", "to_bytes", "round"))
_SPREADING = frozenset(("indent", "expandtabs", "tojson", "wordwrap", "translate", "urlize"))
_FORMATTING = frozenset(("format", "format_map", "strftime_now"))
_GROWING = _PADDING | _SPREADING | _FORMATTING | {"replace", "join"}
_FIELD = re.compile(r"%(?:\([^)]*\))?[-+ #_^]*([\d.*]*)|\{[^{}:]*:?([^}]*)")


def refusal(what: str) -> TokenmillError:
    """Return the error for an exceeded limit. No row is at fault, so none is skipped."""
    return TokenmillError(f"chat: the template {what}. Fix it, or set `chat` to another.")


class LimitedSandbox(ImmutableSandboxedEnvironment):
    """A Jinja sandbox with limits, for one thread. Call `start` before each rendering."""

    intercepted_binops = frozenset(("*", "**", "%"))

    def __init__(self, **options: Any) -> None:
        # The optimizer would run the checks once, while it compiles.
        super().__init__(optimized=False, **options)
        self.filters = {name: self.limited(name, each) for name, each in self.filters.items()}
        self.filters |= {"_measured": self._measured, "_step": self._step}
        self.start(Conversation([]))

    def load(self, source: str) -> jinja2.Template:
        """Compile a template with the checks in it."""
        return self.from_string(_Instrumenter().visit(self.parse(source)).set_environment(self))

    def start(self, talk: Conversation) -> None:
        """Reset the limits for this conversation."""
        size = len(msgspec.json.encode((talk.messages, talk.tools, talk.variables)))
        # Published templates take time and copy text quadratically in the number of messages.
        count = len(talk.messages)
        self._largest = _CHARACTERS + 30 * size
        self._unbuilt = self._largest * (200 + count)
        self._seconds = _SECONDS + size / 20_000 + count**2 / 20_000
        self._steps, self._deadline = 0, 0.0

    def limited(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return the filter, with checks before and after it."""

        @wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            if name in _GROWING:
                args = tuple(list(arg) if isinstance(arg, Iterator) else arg for arg in args)
                given = [arg for arg in args if not isinstance(arg, _JINJA_ARGUMENTS)]
                self._fit(_estimate(name, *given, *kwargs.values()))
            return self._measured(function(*args, **kwargs))

        return checked

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a macro, a method or a global function."""
        name = getattr(function, "__name__", None)
        if name in _GROWING:
            args = tuple(list(arg) if isinstance(arg, Iterator) else arg for arg in args)
            method = getattr(function, "__wrapped__", function)  # as the sandbox wraps `format`
            subject = [method.__self__] if hasattr(method, "__self__") else []
            named = (value for key, value in kwargs.items() if not key.startswith("_"))
            self._fit(_estimate(name, *subject, *args, *named))
        return self._measured(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """Apply one of the operators that can make a huge value in one step."""
        if operator == "%" and isinstance(left, str):
            self._fit(_estimate("format", left, *(right if isinstance(right, tuple) else [right])))
        elif operator == "**" and isinstance(right, int):
            self._fit(_size(left) * right)
        elif operator == "*" and isinstance(left, int) != isinstance(right, int):
            count, repeated = (left, right) if isinstance(left, int) else (right, left)
            self._fit(0 if isinstance(repeated, float) else count * _size(repeated))
        return self._measured(super().call_binop(context, operator, left, right))

    def concat(self, pieces: Iterable[str]) -> str:
        """Join the output of the template, or of a macro or block in it."""
        listed = list(pieces)
        self._fit(sum(map(len, listed)))
        return "".join(listed)

    def _measured(self, value: Any) -> Any:
        size = len(value) if type(value) is str else _size(value)
        self._unbuilt -= size
        if size > self._largest or self._unbuilt < 0:
            raise refusal("builds a huge string or list")
        return self._step(value)

    def _fit(self, size: int) -> None:
        if size > self._largest:
            raise refusal("builds a huge string or list")

    def _step(self, value: Any) -> Any:
        self._steps += 1
        if self._steps % _STEPS_BETWEEN_CHECKS == 0:
            self._deadline = self._deadline or thread_time() + self._seconds
            if thread_time() > self._deadline:
                raise refusal(f"loops for over {self._seconds:.0f} seconds on one conversation")
        return value


_JINJA_ARGUMENTS = (jinja2.Environment, nodes.EvalContext, Context)
_BUILDING = (nodes.Add, nodes.Concat, nodes.List, nodes.Tuple, nodes.Dict)


class _Instrumenter(NodeTransformer):
    """Puts the checks where the sandbox has no hook: in loops, and around sums and literals."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.body.insert(0, nodes.ExprStmt(_filtered(nodes.Const(0), "_step")))
            node.test = node.test and _filtered(node.test, "_step")
        is_value = getattr(node, "ctx", "load") == "load"  # and not `a, b` in `for a, b in`
        is_built = isinstance(node, _BUILDING) or (
            isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)
        )
        return _filtered(node, "_measured") if is_built and is_value else node


def _filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno or 1)


def _size(value: object) -> int:
    """About how many characters the value takes when it is written."""
    if isinstance(value, int):
        return value.bit_length()
    return len(value if isinstance(value, str) else repr(value))


def _estimate(name: str, *values: Any) -> int:
    """About the most that one of the `_GROWING` functions can make of its subject and arguments."""
    numbers = [abs(value) for value in values if isinstance(value, int)]
    if name in _PADDING or not values:
        return max(numbers, default=0)
    subject, *arguments = values
    if name == "replace":
        old, new = map(str, [*arguments, "", ""][:2])
        return str(subject).count(old) * len(new)
    if name == "join":
        # The method takes the separator first, and the filter second.
        sizes = [len(value) for value in values[:2] if hasattr(value, "__len__")]
        return sizes[0] * sizes[1] if len(sizes) == 2 else 0
    widest = max(map(_size, arguments), default=0)
    if name in _FORMATTING:
        specs = [spec or other for spec, other in _FIELD.findall(str(subject))]
        widths = [int(digits) for digits in re.findall(r"\d+", " ".join(specs))]
        if any("*" in spec or "{" in spec for spec in specs):
            widths += [int(digits) for digits in re.findall(r"\d+", repr(arguments))]
        return len(specs) * max([widest, *widths])
    # An indent or the like can go before each line, or in the others before each character.
    places = str(subject).count("\n") + 1 if name == "indent" else _size(subject)
    return places * (widest if name in ("wordwrap", "urlize") else max([widest, *numbers]))
