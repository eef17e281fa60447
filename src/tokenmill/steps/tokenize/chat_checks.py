"""Trying `chat` on an ordinary conversation, so that a run that cannot go well does not start."""

from msgspec.structs import replace

from tokenmill.chat import saved
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.errors import TokenmillError
from tokenmill.settings import Settings
from tokenmill.settings.chat import ASSISTANT, MODEL, is_learned
from tokenmill.tokenizer.definition import Definition


def checked_chat(settings: Settings, definition: Definition) -> Settings:
    """The settings with `chat` filled in for this tokenizer, or an error that names the key."""
    chat, bos, marker = settings.chat, settings.tokenizer.bos, _one_marker(settings)
    if chat is None:
        settings = replace(settings, chat=saved.default_layout(definition, bos, marker))
    has_conversations = any(register.kind == "chat" for register in settings.registers.values())
    if not has_conversations and not isinstance(chat, str):
        return settings
    if not settings.chat:
        raise TokenmillError("chat: it has no roles. Give some, or remove the key.")
    layout = saved.resolve(definition, settings.chat)
    reply = None if isinstance(layout, str) else layout.get(ASSISTANT)
    if reply and not reply.after and is_learned(ASSISTANT, reply):
        raise TokenmillError(
            "chat.assistant.after: nothing ends a reply, so the model would never learn to stop. "
            f'Give a token, such as "{definition.eos}".'
        )
    try:
        source = saved.training_template(layout, definition, bos, marker)
        if isinstance(layout, str) and (has_conversations or chat != MODEL):
            _try_template(source, definition, masks=has_conversations)
    except TokenmillError as error:
        if not isinstance(chat, str) or chat == MODEL:
            raise
        raise TokenmillError(str(error).replace("chat: ", f"chat: {chat}: ", 1)) from None
    return settings


def _one_marker(settings: Settings) -> str | None:
    """The saved template can start a conversation in only one way."""
    markers = {
        register.marker: name
        for name, register in settings.registers.items()
        if register.kind == "chat" and register.use != "evaluation"
    }
    if len(markers) > 1:
        first, second, *_ = markers.values()
        raise TokenmillError(
            f"registers.{second}.marker: it differs from that of {first}, and the saved chat "
            "template can write only one. Give all registers of conversations the same."
        )
    return next(iter(markers), None)


def _try_template(source: str, definition: Definition, *, masks: bool) -> None:
    from tokenmill.chat.messages import REPLY, USER, MessageAdapter, outline
    from tokenmill.chat.rendering import TemplateFormatter
    from tokenmill.chat.template import Template

    adapter = MessageAdapter(Template(source, definition.named))
    formatter = TemplateFormatter(adapter, definition)
    formatter.require_tokens(adapter.usual_text())
    # A template that raises here may still take the register's conversations.
    if masks and adapter.render_outline((USER, REPLY)):
        try:
            formatter.render(outline((USER, REPLY)))
        except BadRow as bad:
            raise TokenmillError(f"chat: {bad.fault.reason}.\n{bad.fault.fix}.") from None
