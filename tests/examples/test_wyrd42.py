"""The stand-in corpus, at a thousandth of its size, and the recipe that reads it."""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tokenmill.settings.model import settings_from
from tokenmill.settings.parse import load_yaml

ROOT = Path(__file__).parents[2]
RECIPE = settings_from(load_yaml(ROOT / "config/wyrd42.yaml"))
SCALE = 0.001
# If this changes, manifests/wyrd42.json no longer describes what the generator writes.
SHA256 = "0d754b93f4f34cd42a3b7d2648b14d5e1eee4361ecb07e31533c3f4eb75d576c"


def generate(folder, *options, **environment):
    command = [sys.executable, ROOT / "examples/wyrd42/generate.py", folder, *options]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def digest(folder):
    files = sorted(folder.glob("*/*"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def texts(folder, name):
    register = RECIPE.registers[name]
    (path,) = folder.glob(register.files[0].removeprefix("data/wyrd42/"))
    values = [json.loads(line)[register.field] for line in path.read_bytes().splitlines()]
    if register.kind == "chat":
        return [message["content"] for messages in values for message in messages]
    return values


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wyrd42")
    generate(folder, f"--scale={SCALE}", "--cores=1", PYTHONHASHSEED="1").check_returncode()
    return folder


def test_the_bytes_are_fixed(corpus):
    assert digest(corpus) == SHA256


def test_cores_locale_and_an_earlier_corpus_leave_no_trace(corpus, tmp_path):
    (tmp_path / "books").mkdir()
    (tmp_path / "books/wyrd42-0002.jsonl").write_text("from a larger scale")
    generate(tmp_path, f"--scale={SCALE}", "--cores=2", PYTHONHASHSEED="2", LC_ALL="C")
    assert digest(tmp_path) == digest(corpus)


def test_the_recipe_is_the_published_one():
    markers = Counter(register.marker for register in RECIPE.registers.values())
    assert markers == {"<|doc|>": 6, "<|q|>": 1, None: 1}
    assert sum(register.budget for register in RECIPE.registers.values()) == 3037 * 10**6
    assert (RECIPE.tokenizer.vocab_size, RECIPE.sample.order) == (32768, "sorted")
    assert not RECIPE.pack


@pytest.mark.parametrize("name", RECIPE.registers)
def test_each_register_just_fills_its_budget(corpus, name):
    sizes = [len(text.encode()) for text in texts(corpus, name)]
    budget = RECIPE.registers[name].budget * SCALE
    assert min(sizes) > 0
    assert sum(sizes[:-10]) < 1.02 * budget < sum(sizes) + 1


def test_words_are_zipfian_with_a_long_tail(corpus):
    text = " ".join(texts(corpus, "educational"))
    counts = sorted(Counter(re.findall(r"\w+", text)).values(), reverse=True)
    assert 5 < counts[9] / counts[99] < 20
    assert 5 < counts[99] / counts[999] < 20
    assert counts.count(1) > len(counts) / 2
    assert len(text.encode()) > 1.05 * len(text)


def test_names_pass_into_other_scripts_unchanged(corpus):
    foreign = Counter(re.findall(r"[A-Za-z]+", " ".join(texts(corpus, "multilingual"))))
    native = set(re.findall(r"\w+", " ".join(texts(corpus, "encyclopedia"))))
    commonest = {name for name, _ in foreign.most_common(3)}
    assert len(commonest & native) == 3


@pytest.mark.parametrize("option", ["--scale=0", "--scale=nan", "--cores=0"])
def test_a_bad_option_is_named(tmp_path, option):
    result = generate(tmp_path, option)
    assert result.returncode == 2
    assert f"{option.split('=')[0]} must be" in result.stderr
