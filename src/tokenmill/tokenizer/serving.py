"""Where a tokenizer can be served with the ids that the bins have."""

from collections.abc import Callable

from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.gguf_format import llama_split
from tokenmill.tokenizer.tiktoken_format import OtherIds, to_tiktoken

# Each raises `OtherIds`. `export` refuses by the same functions.
_CHECKS: dict[str, Callable[[Definition], object]] = {
    "llama.cpp": llama_split,
    "tiktoken": to_tiktoken,
}


def serving_obstacles(definition: Definition) -> dict[str, str | None]:
    """Return, for each library, why it would give other ids, or None if it gives the same.

    A reason is a clause, such as "it has a normalizer".
    """
    # These two run the saved tokenizer.json in the reference library itself.
    obstacles: dict[str, str | None] = {"transformers and vLLM": None}
    for library, check in _CHECKS.items():
        try:
            check(definition)
        except OtherIds as error:
            obstacles[library] = error.reason
        else:
            obstacles[library] = None
    return obstacles
