"""Checking before any job that the tokenizer and `chat` can make the bins that are asked for."""

from msgspec.structs import replace

from tokenmill.chat import saved
from tokenmill.chat.quoting import control_tokens
from tokenmill.corpus.readers.faults import BadRow
from tokenmill.errors import TokenmillError
from tokenmill.layout import Layout
from tokenmill.settings import Settings
from tokenmill.settings.chat import ASSISTANT, MODEL, is_learned
from tokenmill.settings.tokenizer import list_specials, require_special
from tokenmill.tokenizer import fim
from tokenmill.tokenizer.boundaries import resolved_settings, with_boundaries
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.training.kinds import trainer_for


def planned_definition(layout: Layout) -> Definition:
    """Return the main tokenizer, or its shape and special tokens if it is yet to be trained."""
    if None in layout.imported:
        return layout.imported[None].definition
    asked = layout.settings.tokenizer
    draft = Definition(trainer_for(asked).draft()).with_reserved(asked.reserved)
    return with_boundaries(draft, asked)


def check_tokenizer(layout: Layout) -> None:
    """Refuse a tokenizer that lacks what the bins need. Fills in the defaults that it decides."""
    _resolve_settings(layout)
    settings, definition = layout.settings, planned_definition(layout)
    _require_tokens(settings, definition)
    layout.settings = checked_chat(settings, definition)


def _resolve_settings(layout: Layout) -> None:
    """Write each tokenizer's default tokens into its settings, for jobs and the manifest."""
    tokenizers = layout.settings.tokenizers
    for name, settings in tokenizers.items():
        if imported := layout.imported.get(name):
            tokenizers[name] = resolved_settings(settings, imported.definition)
        else:
            tokenizers[name] = settings.with_usual_tokens()
    compare = {name: tokenizers[name] for name in layout.settings.compare}
    layout.settings = replace(layout.settings, tokenizer=tokenizers[None], compare=compare)


def _require_tokens(settings: Settings, definition: Definition) -> None:
    specials = definition.specials
    has_text = any(r.kind == "text" and r.use != "evaluation" for r in settings.registers.values())
    if definition.eos is None or (has_text and not definition.end_is_known):
        why = f", since {definition.eos} ends a chat turn" if definition.eos else ""
        raise TokenmillError(
            f"tokenizer.eos: name the token that ends a document{why}. {list_specials(specials)}"
        )
    for token in definition.leading if definition.document_start else ():
        if token not in specials:
            raise TokenmillError(
                f"tokenizer.bos: this tokenizer starts a text with {token!r}, which is not a "
                "special token. Name a special one, or write `bos: null` for none."
            )
    for name, register in settings.registers.items():
        require_special(register.marker, specials, f"registers.{name}.marker")
        for token in settings.tokenizer.fim if register.fim else ():
            require_special(token, specials, "tokenizer.fim")
        if register.fim and settings.tokenizer.origin and not fim.can_cut_anywhere(definition):
            raise TokenmillError(
                f"registers.{name}.fim: this tokenizer cannot go on from a cut inside a word, so "
                "the rows would spell another text. Remove this key."
            )


def checked_chat(settings: Settings, definition: Definition) -> Settings:
    """Return the settings with `chat` filled in, or raise an error that names the key."""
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
    """Return the marker of all conversations, since the saved template can write only one."""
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
