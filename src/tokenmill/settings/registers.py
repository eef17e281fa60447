"""A register's settings: where its documents are, and how to read them."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from tokenmill.errors import TokenmillError
from tokenmill.settings.parse import refuse_keys
from tokenmill.settings.quality import checked_quality
from tokenmill.settings.types import Size, Text
from tokenmill.settings.where import checked_where

# The keys that name a further field of a conversation's row. Unless the key is given, the first of
# its usual fields that a row has is read. `null` switches it off.
CHAT_FIELDS = {
    "system": ("system", "system_prompt"),
    "tools": ("tools", "functions"),
    "history": ("history",),
    "reasoning": ("reasoning_content",),
    "chat_template_kwargs": ("chat_template_kwargs",),
}


class Register(Struct, frozen=True, kw_only=True):
    """The keys of one register. `config/README.md` says what each one means."""

    files: tuple[Text, ...] = ()
    exclude: tuple[Text, ...] = ()
    members: tuple[Text, ...] = ()  # of an archive
    format: Literal["json", "csv", "tsv", "parquet", "arrow", "text", "wet"] | None = None
    limit: Size | None = None
    dataset: Text | None = None
    subset: Text | None = None
    split: Text = "train"
    revision: Text | None = None
    use: Literal["train", "validation", "evaluation"] = "train"
    holdout_by: Text | None = None
    budget: Size | None = None
    kind: Literal["text", "chat"] = "text"
    field: Text = "text"
    marker: Text | None = None
    encoding: Text = "utf-8"
    separator: Text | None = None
    quoting: Literal["none", "spreadsheet"] | None = None
    skip_lines: Annotated[int, Meta(ge=0)] = 0  # above a CSV header
    records: Text | None = None  # where the rows are in a JSON file
    orient: Literal["rows", "columns"] = "rows"
    where: dict[str, Any] = {}  # once checked: by field and test, the test's operand
    quality: dict[str, Any] = {}  # once checked: by test, its `min` and `max`
    language: Text | None = None
    language_field: Text | None = None
    group_field: Text | None = None
    fim: Annotated[float, Meta(ge=0)] = 0.0  # the share of documents for fill-in-the-middle
    # For chat: the fields of a row that hold these parts of its conversation.
    system: Text | None = None
    tools: Text | None = None
    history: Text | None = None
    reasoning: Text | None = None
    chat_template_kwargs: Text | None = None
    prompt: tuple[Text, ...] = ()
    response: Text | None = None


def checked_register(register: Register, given: Mapping[str, Any], name: str) -> Register:
    """Return the register with the defaults that follow from its other keys, or an error."""
    key = f"registers.{name}"
    _check_origin(register, given, key)
    _check_reading(register, key)
    _check_kind(register, given, key)
    where = checked_where(register.where, f"{key}.where")
    quality = checked_quality(register.quality, register.language, f"{key}.quality")
    register = replace(register, where=where, quality=quality)
    if register.language_field and not register.budget and given.get("use") is None:
        register = replace(register, use="evaluation")
    if register.use != "train":
        if register.budget:
            raise TokenmillError(
                f"{key}.budget: a register with `use: {register.use}` is never sampled. Remove it."
            )
        refuse_keys(given, ["holdout_by"], key, "goes with `use: train`")
        register = replace(register, budget=0)
    if register.kind == "chat":
        usual = {name: fields[0] for name, fields in CHAT_FIELDS.items() if name not in given}
        field = "messages" if given.get("field") is None else register.field
        register = replace(register, field=field, **usual)
    return register


def _check_origin(register: Register, given: Mapping[str, Any], key: str) -> None:
    if not register.files and not register.dataset:
        raise TokenmillError(f"{key}: give `files` or `dataset`.")
    if register.limit is not None and register.limit < 1000:
        raise TokenmillError(f"{key}.limit: it must be at least 1 kB. Is the unit missing?")
    if not register.dataset:
        refuse_keys(given, ("subset", "split", "revision"), key, "goes with `dataset`")
    elif register.files:
        refuse_keys(given, ("subset", "split"), key, "chooses files, which `files` does already")
    elif "[" in register.split:
        raise TokenmillError(
            f"{key}.split: a slice of rows cannot be taken. Name the whole split, and take a part "
            "of its files with `limit`, as in `limit: 10 GB`."
        )


def _check_reading(register: Register, key: str) -> None:
    if bool(register.language_field) != bool(register.group_field):
        raise TokenmillError(f"{key}: `language_field` and `group_field` go together.")
    if register.language_field and register.quality:
        raise TokenmillError(f"{key}.quality: translations must stay in whole groups. Remove it.")
    if re.fullmatch(r"(\\[nrtf])+", register.separator or ""):
        raise TokenmillError(
            f"{key}.separator: YAML reads backslashes only in double quotes. "
            f'Write "{register.separator}".'
        )


def _check_kind(register: Register, given: Mapping[str, Any], key: str) -> None:
    if register.fim > 1:
        raise TokenmillError(f"{key}.fim: expected a share from 0 to 1, not {register.fim:g}.")
    if register.kind == "text":
        refuse_keys(given, (*CHAT_FIELDS, "prompt", "response"), key, "goes with `kind: chat`")
        return
    for_text = [name for name in ("fim", "quality") if getattr(register, name)]
    refuse_keys(given, for_text, key, "is for text, not for `kind: chat`")
    if bool(register.prompt) != bool(register.response):
        raise TokenmillError(f"{key}: `prompt` and `response` go together.")
    if register.prompt:
        refuse_keys(given, ("field",), key, "names a list of messages, which `prompt` replaces")
