"""The report's lab: this run's tokenizer and three small trainers, run by the reader's browser."""

import json
import re
from pathlib import Path

from tokenmill.report.lab.payload import payload
from tokenmill.results.metrics import WORD_LETTER, WORD_RUN
from tokenmill.tokenizer.definition import Definition

__all__ = ["section"]

# Each comes after those that it imports.
_MODULES = (
    *("split", "encode", "merging", "unigram"),
    *("spelling", "widgets", "playground", "workshop", "main"),
)


def section(definition: Definition) -> str:
    """HTML that needs nothing from its page but the colour variables."""
    content = {"tokenizer": payload(definition), "word": [WORD_RUN, WORD_LETTER]}
    data = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
    # Without a `<`, no token can end the script element or open a comment in it.
    data = data.replace("<", r"\u003c")
    return (
        f"<style>{_read('lab.css')}</style>\n{_read('lab.html')}"
        f'<script type="application/json" id="lab-data">{data}</script>\n'
        f'<script type="module">{_script()}</script>\n'
    )


def _script() -> str:
    """The modules as one, since a single file has nowhere to import them from."""
    source = "".join(_read(f"{name}.mjs") for name in _MODULES)
    return re.sub(r"^import [^;]*;\n|^export ", "", source, flags=re.MULTILINE)


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")
