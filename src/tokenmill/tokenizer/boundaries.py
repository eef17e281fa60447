"""Which tokens start, end and pad a document: those that the settings name, or the tokenizer's."""

import re
from dataclasses import replace

from msgspec import structs

from tokenmill.errors import TokenmillError, listing
from tokenmill.settings.tokenizer import EOS, FIM, OWN, PAD, TokenizerSettings
from tokenmill.tokenizer.components import Json
from tokenmill.tokenizer.definition import DOCUMENTS, Definition

# The names that published models give these two kinds of token, in lower case and letters only.
_END_OF_TEXT = re.compile("endof(text|sentence|sequence|document)|eos(token)?|eod")
_END_OF_TURN = re.compile(
    "imend|eot(id)?|eom(id)?|endof(turn|message)(token)?|turn(end)?|end|return|roleend"
)
# A phrase of every template that Tokenmill writes from roles.
_FROM_ROLES = "This chat template has no role"


def infer_document_end(definition: Definition) -> str | None:
    """Return the token that ended documents in a published model's pretraining, or None if unknown.

    It is the model's eos, except that an instruction-tuned model names its end of turn as eos.
    """
    eos, template = definition.eos, definition.template or ""
    if eos is None or _is_end_of_text(eos) or not _ends_turns(definition):
        return eos
    if candidates := _end_of_text_tokens(definition):
        return candidates[0] if len(candidates) == 1 else None
    # One token may end both: in a result of ours, or if the template only asks for `eos_token`.
    is_only_for_turns = eos in template or (template and _END_OF_TURN.fullmatch(_letters(eos)))
    return None if is_only_for_turns and _FROM_ROLES not in template else eos


def with_boundaries(definition: Definition, settings: TokenizerSettings) -> Definition:
    """Apply the `bos`, `eos`, `pad` and `fim` of the settings. An unset one stays as it is."""
    start = definition.document_start if settings.bos == OWN else settings.bos
    new_start = None if start == "".join(definition.leading) else start
    for key, token in (("eos", settings.eos), ("pad", settings.pad), ("bos", new_start)):
        if token is not None and token not in definition.specials:
            raise TokenmillError(
                f"{key}: {token} is not a special token of this tokenizer. "
                f"Choose one of: {listing(definition.specials)}."
            )
    eos, end = _eos_and_document_end(definition, settings.eos)
    pad = settings.pad or definition.pad or (PAD if PAD in definition.specials else None)
    changed = replace(definition, eos=eos, pad=pad).starting_with(new_start)
    # Only what `from` could not tell from the other files is recorded.
    record: Json = {}
    if changed.leading and start is None:
        record["bos"] = None
    if end != eos or (eos and not _is_end_of_text(eos) and _end_of_text_tokens(changed)):
        record["eos"] = end
    if (fim := settings.fim or definition.fim) != FIM:
        record["fim"] = list(fim)
    config = {key: value for key, value in changed.config.items() if key != DOCUMENTS}
    return replace(changed, config=config | {DOCUMENTS: record} if record else config)


def resolved_settings(settings: TokenizerSettings, definition: Definition) -> TokenizerSettings:
    """Return the settings, with the tokens that they left to the tokenizer written out."""
    return structs.replace(
        settings,
        bos=definition.document_start,
        eos=definition.document_end if definition.end_is_known else None,
        pad=definition.pad,
        fim=definition.fim,
    )


def _eos_and_document_end(
    definition: Definition, setting: str | None
) -> tuple[str | None, str | None]:
    """The `eos_token` to save, and the token that ends a document if that is known."""
    if definition.eos is None:
        end = setting or (EOS if EOS in definition.specials else None)
        return end, end
    own_end = definition.document_end if definition.end_is_known else None
    # Naming the model's end-of-text token must not change the token at which its replies stop.
    if setting is None or own_end in (None, setting):
        return definition.eos, setting or own_end
    return setting, setting


def _ends_turns(definition: Definition) -> bool:
    eos, template = definition.eos or "", definition.template or ""
    return eos in template or "eos_token" in template or bool(_END_OF_TURN.fullmatch(_letters(eos)))


def _end_of_text_tokens(definition: Definition) -> list[str]:
    return [token for token in definition.specials if _is_end_of_text(token)]


def _is_end_of_text(token: str) -> bool:
    return token == "</s>" or bool(_END_OF_TEXT.fullmatch(_letters(token)))


def _letters(token: str) -> str:
    # Digits stay, so that a numbered token such as <|eos_2|> has none of the names.
    return re.sub("[^a-z0-9]", "", token.lower())
