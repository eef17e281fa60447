"""Reading a manifest of format 1, which releases 1 and 2 wrote."""

from typing import Any

Json = dict[str, Any]

# Format 1 does not say which of its two releases wrote it.
VERSION = "0.2.0 or earlier"

# Format 1 leaves these keys out while they have the defaults of its time, which are these.
_TOP: Json = {
    **dict.fromkeys(["dedup_within", "decontaminate"]),
    "keep": [],
    "dedup": "none",
    "takedown": {},
}
_DECONTAMINATE: Json = {"words": 13}
_REGISTER: Json = {
    **dict.fromkeys(["limit", "records", "language", "system", "tools", "response"]),
    "use": "train",
    "holdout_by": None,
    "quoting": "spreadsheet",
    "skip_lines": 0,
    "orient": "rows",
    "where": {},
    "quality": {},
    "format": None,
    "members": [],
    "fim": 0.0,
    "prompt": [],
}
_TOKENIZER: Json = {
    **dict.fromkeys(["bos", "digits", "pattern", "translations", "extend", "multiple_of"]),
    "fim": ["<|fim_prefix|>", "<|fim_middle|>", "<|fim_suffix|>"],
    "reserved": 0,
    "pooled": 0.5,
    "join_marks": False,
    "new_special_tokens": [],
}
_ROLE: Json = {"learn": None}
_PACK: Json = {"after": None}


def from_format_1(manifest: Json) -> Json:
    """Return the same manifest in format 2, which names a version and omits no setting."""
    settings = _TOP | manifest["settings"]
    settings["tokenizer"] = _TOKENIZER | settings["tokenizer"]
    if settings["decontaminate"]:
        settings["decontaminate"] = _DECONTAMINATE | settings["decontaminate"]
    groups = {"registers": _REGISTER, "compare": _TOKENIZER, "pack": _PACK, "chat": _ROLE}
    for key, defaults in groups.items():
        if isinstance(settings.get(key), dict):
            settings[key] = {name: defaults | keys for name, keys in settings[key].items()}
    return manifest | {"format": 2, "version": VERSION, "settings": settings}
