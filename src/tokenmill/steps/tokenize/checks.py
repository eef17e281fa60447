"""Checking that the tokenizer has what the settings ask of it, before any job."""

from msgspec.structs import replace

from tokenmill.errors import TokenmillError
from tokenmill.layout import Layout
from tokenmill.settings import Settings
from tokenmill.settings.tokenizer import list_specials, require_special
from tokenmill.steps.tokenize.chat_checks import checked_chat
from tokenmill.tokenizer import fim
from tokenmill.tokenizer.boundaries import resolved_settings, with_boundaries
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.training.kinds import trainer_for


def planned_definition(layout: Layout) -> Definition:
    """The main tokenizer, or if it is yet to be trained its shape and its special tokens."""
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
