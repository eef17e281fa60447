"""What a run says about its chat settings beforehand, and about its conversations afterwards."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from tokenmill.errors import listing
from tokenmill.settings.chat import ASSISTANT, Roles

_UNUSED = {
    "tools": "have tools that `chat` does not write. Set it to a template that writes them.",
    "reasoning": "have reasoning that `chat` leaves out, from some turns or all. To learn all "
    "of it, set `chat` to a template that keeps it.",
    "system": "have a system message that the template leaves out. Set `chat` to one that has it.",
    "text beside calls": "have text beside tool calls, which the template leaves out. Move it to "
    "a message of its own, or set `chat` to a template that writes both.",
    "weight": "have a `weight` or `train` that is neither 0 nor 1. A mask cannot weigh, so those "
    "messages are learned in full; write 0 or 1.",
    "media": "have images, audio or video beside a message's text, which are left out. `where` "
    "can leave those rows out.",
}
_FIELD_FIXES = {
    **dict.fromkeys(("system", "system_prompt"), "Add `system: {}` to the register."),
    **dict.fromkeys(("tools", "functions"), "Add `tools: {}` to the register."),
    "history": "Write the earlier turns as messages, and name that field in `prompt`.",
}
_INTO_MESSAGE = "Move it into the assistant's message, as `reasoning_content`."


class Findings(Struct, omit_defaults=True):
    """What was noticed in a shard's conversations."""

    conversations: int = 0
    unused: dict[str, int] = {}  # how many have each entry of `Conversation.unused`
    unlearned: int = 0  # how many have a mask of all 0
    difference: str | None = None  # between the bins and inference


def added_up(parts: Sequence[Findings]) -> Findings:
    """With the first of their differences."""
    unused = sum((Counter(found.unused) for found in parts), Counter[str]())
    return Findings(
        sum(found.conversations for found in parts),
        dict(sorted(unused.items())),
        sum(found.unlearned for found in parts),
        next(filter(None, (found.difference for found in parts)), None),
    )


def about_conversations(register: str, shards: Sequence[Findings]) -> Iterator[str]:
    """The warnings for one register, each once."""
    found = added_up(shards)
    for entry, count in found.unused.items():
        kind, _, field = entry.partition(":")
        if kind == "field":
            fix = _FIELD_FIXES.get(field, _INTO_MESSAGE).format(field)
            yield _counted(register, count, f"have a field `{field}` that is left out. {fix}")
        elif kind != "lacks":
            yield _counted(register, count, _UNUSED[kind])
        elif count == found.conversations:
            yield f"Register {register}: no row has the field {field!r}. Fix `system` or `tools`."
    if found.unlearned:
        yield _counted(
            register,
            found.unlearned,
            "have nothing to learn: no assistant message, or only ones with `weight: 0`. A batch "
            "of those gives a loss of NaN. Remove them, or give the right role `learn: true`.",
        )
    if difference := found.difference:
        yield (
            f"Register {register}: the bins differ from what the saved tokenizer gives for the "
            f"saved chat template: {difference}. A control token with `normalized` or "
            "`single_word` in tokenizer.json does that. Mend that file, or change `chat`."
        )


def about_roles(roles: Roles) -> Iterator[str]:
    """Warnings of roles that look like the assistant's and are not learned."""
    header = roles[ASSISTANT].before if ASSISTANT in roles else ""
    alike = [
        role
        for role, wrapper in sorted(roles.items())
        if role not in (ASSISTANT, "user", "system")
        and wrapper.learn is None
        and (role == "function_call" or (header.strip() and wrapper.before.startswith(header)))
    ]
    if alike:
        yield (
            f"chat: messages of the role {listing(alike)} look like the assistant's, but are not "
            f"learned. Add `learn: true` to chat.{alike[0]}, or `learn: false` if that is meant."
        )


def _counted(register: str, count: int, what: str) -> str:
    if count == 1:
        return f"Register {register}: 1 conversation has {what.removeprefix('have ')}"
    return f"Register {register}: {count:,} conversations {what}"
