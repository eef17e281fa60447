"""Trying `chat` on an ordinary conversation, so that a run that cannot go well does not start."""

from msgspec.structs import replace

from tokenmill.chat import saved
from tokenmill.chat.quoting import control_tokens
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
    if reply and is_learned(ASSISTANT, reply):
        controls = control_tokens(definition, reply.after)
        if not any(token in reply.after for token in controls):
            raise TokenmillError(
                "chat.assistant.after: no special token ends a reply, so the model would never "
                f'learn to stop. Add one, such as "{definition.eos}".'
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
    from tokenmill.chat.rendering import END_OUTSIDE_TAG, TemplateFormatter
    from tokenmill.chat.template import Template

    adapter = MessageAdapter(Template(source, definition.named))
    formatter = TemplateFormatter(adapter, definition)
    formatter.require_tokens(adapter.usual_text())
    for turns in [(USER, REPLY), (USER, REPLY, USER, REPLY)] if masks else []:
        # A template that raises here may still take the register's conversations.
        if not adapter.render_outline(turns):
            continue
        try:
            rendered = formatter.render(outline(turns))
        except BadRow as bad:
            # A template for a single exchange is fine until a row has more.
            if len(turns) > 2 and bad.fault != END_OUTSIDE_TAG:
                continue
            raise TokenmillError(f"chat: {bad.fault.reason}.\n{bad.fault.fix}.") from None
        if not formatter.learns_each_end(rendered.text, rendered.learned):
            raise TokenmillError(
                "chat: the template ends a reply with no special token that is learned, so the "
                "model would never learn to stop.\nIn a copy of it, write {{ eos_token }} after "
                "each reply, inside any `{% generation %}`, and name that file as `chat`."
            )
