"""Which layout a recipe means, and the text of the `chat_template.jinja` that is saved for it."""

import re
from ast import literal_eval
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tokenmill.chat.quoting import any_of, missing_tokens
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.errors import TokenmillError, listing
from tokenmill.settings.chat import ASSISTANT, MODEL, Chat, Roles, Wrapper, default_chat, is_learned
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.loading.model_config import NO_TEMPLATE

# One role in a template that `_roles_template` wrote.
_SAVED_ROLE = re.compile(
    r"if message\['role'\] == (.+) %\}\n +\{\{- (.+) \}\}\n"
    r" +(\{%- generation %\})?\{\{- message\['content'\] \+ (.+) \}\}"
)


def resolve(definition: Definition, chat: Chat) -> Roles | str:
    """Return the roles or a template's source. The default is the tokenizer's own template."""
    if chat is None:
        chat = MODEL if definition.template else default_chat()
    if not isinstance(chat, str):
        _check_roles(chat, definition.added)
        return chat
    if chat != MODEL:
        return read_file(chat)
    if definition.template is None:
        raise TokenmillError(
            "chat: `model` needs a tokenizer under `from` that has a chat template, and this one "
            "has none. Name a .jinja file, or give roles."
        )
    return definition.template


def read_file(path: str) -> str:
    """Return the template in the file that `chat` names."""
    try:
        return Path(path).expanduser().read_text("utf-8-sig")
    except OSError as error:
        raise TokenmillError(f"chat: {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise TokenmillError(f"chat: {path} is not UTF-8 text. Save it as that.") from None


def standalone_template(definition: Definition, chat: Chat) -> str:
    """Return the template of a tokenizer that is saved from Python. A wrong `chat` is an error."""
    if not chat:
        return unused_template(definition, chat, definition.document_start)
    return training_template(resolve(definition, chat), definition, definition.document_start, None)


def unused_template(definition: Definition, chat: Chat, bos: str | None) -> str:
    """Return the template to save where no conversation is tokenized, so that none is needed."""
    try:
        layout = resolve(definition, chat)
    except TokenmillError as error:
        return _refusal(str(error))
    if layout == definition.template:
        return definition.template
    return training_template(layout, definition, bos, None)


def training_template(
    layout: Roles | str, definition: Definition, bos: str | None, marker: str | None
) -> str:
    """Return the template that writes a conversation as the bins have it.

    It starts with the BOS and then the marker, and a last reply ends with a token that stops it.
    """
    if not isinstance(layout, str):
        return _roles_template(layout, bos, marker)
    text, stops = _probe(layout, definition)
    source = _with_stops(layout, *stops) if stops else layout
    own = next((token for token in (bos, definition.bos) if token and text.startswith(token)), "")
    wanted = "".join(dict.fromkeys(filter(None, [bos or own, marker])))
    if text.startswith(wanted):
        return source
    source = _with_opening("{% set bos_token = '' %}\n" + source if own else source, ascii(wanted))
    if not _probe(source, definition)[0].startswith(wanted + text.removeprefix(own)):
        raise TokenmillError(
            f"chat: the template writes {own} itself, in a way that leaves no place for the "
            f"marker {marker} after it. Remove `marker` from the registers of conversations."
        )
    return source


def default_layout(definition: Definition, bos: str | None, marker: str | None) -> Roles | str:
    """Return the default of `chat`: the tokenizer's own template, or else the default roles.

    An earlier result's template gives back the roles that it was made from, since those also
    decide which names of roles the rows may have.
    """
    if definition.template is None:
        return default_chat()
    roles = _saved_roles(definition.template)
    with suppress(TokenmillError):
        if _roles_template(roles, bos, marker) == definition.template:
            return roles
    return MODEL


def _saved_roles(source: str) -> Roles:
    """The roles that `_roles_template` wrote into this template, if any."""
    roles = {}
    with suppress(ValueError, SyntaxError):
        for role, before, generation, after in _SAVED_ROLE.findall(source):
            name, *sides = (str(literal_eval(text)) for text in (role, before, after))
            roles[name] = Wrapper(before=sides[0], after=sides[1], learn=bool(generation))
    return roles


def stop_ids(folder: Path) -> list[int]:
    """Return the ids at which a model must stop, by a saved tokenizer and its chat template.

    These are the eos, the end of a document, and the last control token that is learned in a reply,
    in a tool call and in each further role of the model's own.
    """
    from tokenmill.chat.messages import CALL, REPLY, USER, MessageAdapter, Turn, outline
    from tokenmill.chat.rendering import TemplateFormatter
    from tokenmill.chat.template import Template

    definition, source = Definition.load(folder), read_file(str(folder / "chat_template.jinja"))
    stops = [definition.eos, definition.document_end]
    roles = [Turn(role) for role, wrapper in _saved_roles(source).items() if wrapper.learn]
    for turn in (REPLY, CALL, *roles):
        # A template need not take every kind of turn, and one that no register uses may take none.
        with suppress(BadRow, TokenmillError):
            adapter = MessageAdapter(Template(source, definition.named))
            formatter = TemplateFormatter(adapter, definition)
            text, _, learned, _ = formatter.render(outline((turn,) if roles else (USER, turn)))
            last = text[learned[-2] : learned[-1]].decode() if learned else ""
            stops += re.findall(any_of(formatter.controls), last)[-1:]
    return [definition.added[token] for token in dict.fromkeys(stops) if token]


def role_opening(first: Wrapper, bos: str | None, marker: str | None) -> str:
    """Return what precedes a conversation that starts with this role. A BOS is not doubled."""
    is_there = bos is None or (marker or first.before).startswith(bos)
    return ("" if is_there else bos or "") + (marker or "")


def _probe(source: str, definition: Definition) -> tuple[str, tuple[str, str] | None]:
    """The text of an ordinary conversation, and the stop tokens that the template leaves out."""
    # Only a recipe with a template pays for importing Jinja.
    from tokenmill.chat.messages import MessageAdapter
    from tokenmill.chat.rendering import TemplateFormatter
    from tokenmill.chat.template import Template

    adapter = MessageAdapter(Template(source, definition.named))
    return adapter.usual_text(), TemplateFormatter(adapter, definition).missing_stops()


def _with_stops(source: str, after_reply: str, after_call: str) -> str:
    # Jinja drops a template's last newline, and without the `+` the spaces before a statement.
    return source.removesuffix("\n") + (
        "{%+ if messages and messages[-1]['role'] == 'assistant' and not add_generation_prompt %}"
        f"{{{{ {after_call!a} if messages[-1]['tool_calls'] else {after_reply!a} }}}}"
        "{% endif %}\n"
    )


def _with_opening(source: str, expression: str) -> str:
    """The template, with the value of this expression written first."""
    # After a statement Jinja drops the newline, so the source still starts on a line of its own.
    return f"{{% if messages %}}{{{{ {expression} }}}}{{% endif %}}\n{source}"


def _roles_template(roles: Roles, bos: str | None, marker: str | None) -> str:
    """The template that writes each message between its role's `before` and `after`."""
    if not roles:
        return _refusal()
    lines = ["{%- for message in messages %}"]
    for index, (role, wrapper) in enumerate(sorted(roles.items())):
        if bos and marker and wrapper.before.startswith(bos):
            raise TokenmillError(
                f"chat.{role}.before: {bos} would come twice, before and after the marker "
                f"{marker}. Remove it here, or remove `tokenizer.bos`."
            )
        lines.append(f"  {{%- {'elif' if index else 'if'} message['role'] == {role!a} %}}")
        lines.append(f"    {{{{- {wrapper.before!a} }}}}")
        body = f"{{{{- message['content'] + {wrapper.after!a} }}}}"
        if is_learned(role, wrapper):
            body = f"{{%- generation %}}{body}{{%- endgeneration %}}"
        lines.append(f"    {body}")
    lines += [
        "  {%- else %}",
        "    {{- raise_exception('This chat template has no role ' ~ message['role']) }}",
        "  {%- endif %}",
        "{%- endfor %}",
        "{%- if add_generation_prompt %}",
        f"  {{{{- {roles.get(ASSISTANT, Wrapper()).before!a} }}}}",
        "{%- endif %}",
    ]
    source = "\n".join(lines) + "\n"
    openings = {role: role_opening(first, bos, marker) for role, first in sorted(roles.items())}
    if not any(openings.values()):
        return source
    distinct = set(openings.values())
    by_role = f"{openings!a}[messages[0]['role']]"
    return _with_opening(source, ascii(distinct.pop()) if len(distinct) == 1 else by_role)


def _refusal(why: str = "") -> str:
    """The template of a tokenizer that has none: using it raises."""
    return f"{{{{- raise_exception({f'{NO_TEMPLATE} {why}'.rstrip()!a}) }}}}\n"


def _check_roles(roles: Roles, added: Collection[str]) -> None:
    """Refuse a control token that would be spelt out as text, because the tokenizer lacks it."""
    for role, wrapper in sorted(roles.items()):
        for side, text in (("before", wrapper.before), ("after", wrapper.after)):
            if token := next(iter(missing_tokens(text, added)), None):
                raise TokenmillError(
                    f"chat.{role}.{side}: the tokenizer has no special token {token}. "
                    f"Write `chat` with those that it has: {listing(added)}."
                )
