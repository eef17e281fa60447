"""Running a chat template in Jinja's sandbox, with all that `transformers` gives it."""

import json
from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.utils import Namespace

from tokenmill.chat.limits import LimitedSandbox, refusal
from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.readers.faults import BadRow, Fault
from tokenmill.errors import TokenmillError

# What `strftime_now` takes for now: the date that Llama 3's templates fall back on.
DATE = datetime(2024, 7, 26)
# Put around what `{% generation %}` holds. No valid text has a lone surrogate.
OPEN, CLOSE = "\ud800", "\ud801"

FAILS = Fault("the chat template fails", "Fix the row or the template")
REFUSES = Fault("the chat template refuses the conversation", "Fix the row")
_DICT_ATTRIBUTES = frozenset(dir(dict))
# The sandbox allows all public attributes of these, but for the `format` methods of a string.
_OPEN_TYPES = frozenset((str, LoopContext, Namespace))
_MISSING = object()
# Statements whose output the template can work on before it is written.
_CAPTURING = (nodes.Macro, nodes.CallBlock, nodes.FilterBlock, nodes.AssignBlock)


class Template:
    """A compiled template. `variables` are the tokenizer's named tokens."""

    def __init__(self, source: str, variables: Mapping[str, str]) -> None:
        self.source, self.variables = source, dict(variables)
        self._plain = _compile(source, Generation)
        tree = Sandbox(_MarkedGeneration).parse(source)
        self.has_generation = _has_marks(tree)
        self.captures_generation = any(map(_has_marks, tree.find_all(_CAPTURING)))

    def render(self, talk: Conversation, *, prompt: bool = False, marked: bool = False) -> str:
        """Return the conversation's text. Raises `BadRow` if the template fails on it.

        `prompt` is `add_generation_prompt`. `marked` puts `OPEN` and `CLOSE` in the text.
        """
        sandbox, template = self._marked if marked else self._plain
        variables = {"documents": None, **self.variables, **(talk.variables or {})}
        sandbox.start(talk)
        try:
            return template.render(
                variables, messages=talk.messages, tools=talk.tools, add_generation_prompt=prompt
            )
        except (BadRow, TokenmillError):
            raise
        except RecursionError:
            raise refusal("calls itself without end") from None
        except (OverflowError, MemoryError):  # The sandbox raises the first for a long `range`.
            raise refusal("loops over a huge range, or builds a huge value") from None
        except Exception as error:  # A template is a program, and may fail in any way.
            raise BadRow(FAILS, f"({_one_line(error)})") from None

    @cached_property
    def _marked(self) -> tuple["Sandbox", jinja2.Template]:
        return _compile(self.source, _MarkedGeneration)


class Generation(Extension):
    """The tag `{% generation %}`, which writes what it holds."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        """Read the tag's body."""
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(self.wrapped(body)).set_lineno(line)

    def wrapped(self, body: list[nodes.Node]) -> list[nodes.Node]:
        """Return the nodes that the tag compiles to."""
        return body


class _MarkedGeneration(Generation):
    def wrapped(self, body: list[nodes.Node]) -> list[nodes.Node]:
        first, last = (nodes.Output([nodes.TemplateData(mark)]) for mark in (OPEN, CLOSE))
        return [first, *body, last]


class Sandbox(LimitedSandbox):
    """The environment of `transformers`, without what would give other bins on each run."""

    def __init__(self, generation: type[Extension]) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=[generation, loopcontrols]
        )
        self.filters["tojson"] = self.limited("tojson", _tojson)
        self.globals |= {"raise_exception": _raise, "strftime_now": strftime_now}
        del self.filters["random"], self.globals["lipsum"]

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Get an attribute as the sandbox would, but faster. Most time goes to `message.role`."""
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if kind in _OPEN_TYPES and not attribute.startswith(("_", "format")):
            value = getattr(obj, attribute, _MISSING)
            if value is not _MISSING:
                return value
        return super().getattr(obj, attribute)


def _compile(source: str, generation: type[Extension]) -> tuple[Sandbox, jinja2.Template]:
    sandbox = Sandbox(generation)
    try:
        template = sandbox.load(source)
    except jinja2.TemplateSyntaxError as error:
        problem = _one_line(error.message).rstrip(".")
        raise TokenmillError(
            f"chat: line {error.lineno} of the template is not valid ({problem})."
        ) from None
    except (SyntaxError, RecursionError) as error:
        raise TokenmillError(f"chat: the template is not valid ({_one_line(error)}).") from None
    # Each rendering copies the globals, which is slow from the ChainMap that Jinja makes.
    template.globals = dict(template.globals)
    return sandbox, template


def _has_marks(node: nodes.Node) -> bool:
    return any(data.data == OPEN for data in node.find_all(nodes.TemplateData))


def _tojson(
    value: object,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def strftime_now(format: str) -> str:
    """Return the fixed date, in this format."""
    return DATE.strftime(format)


def _raise(message: object) -> NoReturn:
    raise BadRow(REFUSES, f"({_one_line(message).rstrip('.')})")


def _one_line(message: object) -> str:
    return " ".join(str(message).split())[:300]
