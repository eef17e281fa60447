"""The `chat` setting: how a conversation is laid out."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from msgspec import Struct

from tokenmill.errors import TokenmillError
from tokenmill.settings.parse import parse
from tokenmill.settings.tokenizer import EOS

ASSISTANT = "assistant"
# The imported tokenizer's own template.
MODEL = "model"


class Wrapper(Struct, frozen=True, kw_only=True):
    """What surrounds a chat message of one role."""

    before: str = ""
    after: str = ""
    learn: bool | None = None  # by default, only the assistant's messages


Roles: TypeAlias = dict[str, Wrapper]
# Roles, `model` or the path of a Jinja file. None means that the tokenizer decides.
Chat: TypeAlias = Roles | str | None


def default_chat() -> Roles:
    """Return the roles that go with the default special tokens."""
    return {
        "system": Wrapper(before="<|doc|>"),
        "user": Wrapper(before="<|user|>"),
        "assistant": Wrapper(before="<|assistant|>", after=EOS),
    }


def chat_setting(given: object) -> Chat:
    """Return the `chat` setting, from what YAML or a caller gives."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        return _checked_roles(parse(given, Roles, "chat"))
    text = str(given).strip() if isinstance(given, str | Path) else ""
    if text.lower() == MODEL:
        return MODEL
    if Path(text).suffix.lower() not in (".jinja", ".jinja2", ".j2"):
        raise TokenmillError(
            "chat: expected `model`, the path of a .jinja file, or roles with `before` and "
            f"`after`, not {repr(given)[:80]}."
        )
    return text


def is_learned(role: str, wrapper: Wrapper) -> bool:
    """Tell whether a model learns to write this role's text and `after`."""
    return role == ASSISTANT if wrapper.learn is None else wrapper.learn


def _checked_roles(roles: Roles) -> Roles:
    """Refuse a role that looks like the assistant's and does not say whether it is learned."""
    header = roles[ASSISTANT].before if ASSISTANT in roles else ""
    for role, wrapper in sorted(roles.items()):
        if role in (ASSISTANT, "user", "system") or wrapper.learn is not None:
            continue
        if role == "function_call" or (header.strip() and wrapper.before.startswith(header)):
            raise TokenmillError(
                f"chat.{role}.learn: these messages look like the assistant's. Add `learn: true` "
                "if the model is to write them, or else `learn: false`."
            )
    return roles
