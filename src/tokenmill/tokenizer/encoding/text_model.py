"""A tokenizer's model with its special pieces out of reach, so that text stays text.

Switching off the matching of special tokens is not enough: where they are in the model's own
vocabulary too, Unigram, a longest match or a chain of merges can still arrive at one.
"""

import os

from tokenmill.tokenizer.components import Json
from tokenmill.tokenizer.definition import Definition


def text_model(definition: Definition) -> Json:
    """Return the model, with each id that text may not reach renamed so that no text holds it."""
    model: Json = definition.json["model"]
    specials = definition.specials
    # The name is random so that no text can hold it. No id depends on it.
    secret = os.urandom(12).hex()
    if model["type"] == "Unigram":
        vocab = [
            [f"{secret}{index}" if piece in specials else piece, score]
            for index, (piece, score) in enumerate(model["vocab"])
        ]
        return model | {"vocab": vocab}
    ids = model["vocab"].copy()
    hidden = {token for token in specials if ids.pop(token, None) is not None}
    for index in set(range(max(model["vocab"].values(), default=-1) + 1)).difference(ids.values()):
        ids[f"{secret}{index}"] = index
    changes: Json = {"vocab": ids}
    if model.get("unk_token") in hidden:
        changes["unk_token"] = f"{secret}{model['vocab'][model['unk_token']]}"
    if model["type"] == "BPE" and hidden:
        changes["merges"] = _merges_without(hidden, model)
    return model | changes


def _merges_without(hidden: set[str], model: Json) -> list[list[str]]:
    prefix = model.get("continuing_subword_prefix") or ""
    makers = {(token[:at], prefix + token[at:]) for token in hidden for at in range(len(token))}
    # Few merges pass the first two tests, which are the quick ones.
    lefts = hidden | {left for left, _ in makers}
    return [
        pair
        for pair in model["merges"]
        if (pair[0] not in lefts and pair[1] not in hidden)
        or (hidden.isdisjoint(pair) and tuple(pair) not in makers)
    ]


def unknown_id(model: Json) -> int | None:
    """Return the id of the model's unknown token, if it has one."""
    found: int | None
    if model["type"] == "Unigram":
        found = model.get("unk_id")
    else:
        found = model["vocab"].get(model.get("unk_token"))
    return found
