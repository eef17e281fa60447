"""llama.cpp's programs, from the PATH. A test that needs one skips without it."""

import json
import shutil
import subprocess

import pytest


def run(program, *arguments, text=""):
    """What the program prints, given `text` on its standard input."""
    path = shutil.which(program) or pytest.skip(f"{program} is not installed")
    done = subprocess.run([path, *map(str, arguments)], input=text.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return done.stdout.decode()


def tokenize(gguf, text):
    """The ids of a text, in which special tokens count, after any BOS that the file asks for."""
    flags = ["--stdin", "--ids", "--no-escape", "--log-disable"]
    return json.loads(run("llama-tokenize", "--model", gguf, *flags, text=text))
