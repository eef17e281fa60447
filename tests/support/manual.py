"""The code in docs/training.md, and a small result called `demo` for it to run on."""

import re
import shutil

from support import in_process, mill
from support.observe import RELEASE_1 as HERE

PAGE = (mill.CHECKOUT / "docs/training.md").read_text("utf-8")
SETTINGS = {
    "name": "demo",
    "validation": 0.1,
    "keep": ["id"],
    "bins": {"shard_size": "16 kB"},
    "registers": {
        "text": {"files": "corpus/cut/lines.jsonl", "budget": "9 kB"},
        "code": {"files": "corpus/mixed/awkward.jsonl", "budget": "2 kB", "fim": 0.5},
        "talk": {"files": "corpus/talk/openai.jsonl", "kind": "chat", "budget": "1 kB"},
    },
    "tokenizer": {"vocab_size": 400},
    "pack": {
        "base": {"sequence_length": 64, "tokens": 4000, "export": ["npy"]},
        "anneal": {"sequence_length": 128, "after": "base"},
        "sft": {"sequence_length": 200, "mode": "fit", "mix": {"talk": 1}},
    },
    "export": ["tiktoken"],
}


def blocks(heading):
    """The fenced blocks between this heading and the next."""
    section = re.split(r"\n##+ ", PAGE.split(f"# {heading}\n")[1])[0]
    return re.findall(r"```\w*\n(.*?)```", section, re.DOTALL)


def make_demo(folder):
    shutil.copytree(HERE / "corpus", folder / "corpus")
    in_process.run(folder, SETTINGS)
    return folder
