"""What `tokenmill init` takes a file or a field for, by its name alone."""

import re
from pathlib import Path

from tokenmill.corpus.formats import compression_of, format_of, suffix_of

ABOUT = re.compile(r"(readme|licen[cs]e|copying)(\.\w+)?", re.IGNORECASE)
# What a file or folder of this name is for. A source tree has other uses for the later names.
_CODE_USES = {**dict.fromkeys(("dev", "valid", "validation"), "validation"), "test": "evaluation"}
USES = {
    **_CODE_USES,
    "val": "validation",
    **dict.fromkeys(
        ("eval", "evals", "evaluation", "bench", "benchmark", "benchmarks"), "evaluation"
    ),
}
_TEXT_FIELDS = ("text", "content", "body", "document", "article", "sentence", "code")
_MARKUP_SUFFIXES = ("md", "markdown", "rst")
# The last word of a name such as `wiki.valid` or `test-00000-of-00002-3f9a0c1d5b7e2468`.
_LAST_WORD = re.compile(r"([a-z]+)(?:[-_.]?\d+|[-_]of|-[0-9a-f]{16})*")


def is_text_field(name: str) -> bool:
    """Tell whether a field of this name holds the text, as a rule."""
    return name.rpartition(".")[2].lower() in _TEXT_FIELDS


def is_source_code(path: Path) -> bool:
    """Tell by its name whether a file is a program's source."""
    return format_of(path.name) == "text" and suffix_of(path.name) not in (
        "",
        "txt",
        *_MARKUP_SUFFIXES,
    )


def use_of(path: Path) -> str:
    """Tell by its path what a file is for. Within source code, `test` means something else."""
    folders = [part.lower() for part in path.parts[:-1]]
    if is_source_code(path):
        return _CODE_USES.get(folders[0], "train") if folders else "train"
    if suffix_of(path.name) in _MARKUP_SUFFIXES:
        names = folders[:1]
    else:
        stem = path.with_suffix("").stem if compression_of(path.name) else path.stem
        names = [*_LAST_WORD.findall(stem.lower())[-1:], *reversed(folders)]
    return next((USES[name] for name in names if name in USES), "train")


def ending_of(path: Path) -> str:
    """Return the suffix with that of the compression, such as `.jsonl.gz`."""
    return "".join(path.suffixes[-2 if compression_of(path.name) else -1 :])
