"""A regex that backtracks is refused, in a process with little time and memory."""

import resource
import subprocess
import sys

import pytest

from tokenmill import Tokenizer, TokenmillError
from tokenmill.tokenizer import components

# No probe starts with `<`, so this one fails only on a user's text.
LATE = r"<(\w+)*>|\s|\S"
TEXT = "<" + "a" * 60 + " >"


def refusal(code):
    """All that a process prints which runs this code and shows its error."""

    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))

    script = f"from tokenmill import *\ntry: {code}\nexcept TokenmillError as error: exit(error)"
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, check=False)
    assert done.returncode == 1
    (line,) = (done.stdout + done.stderr).splitlines()
    return line


def saved_with(pattern, library, folder):
    from tokenizers import Regex, pre_tokenizers

    tokenizer = library()
    steps = [
        pre_tokenizers.Split(Regex(pattern), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


@pytest.mark.parametrize("start", [r"(a+)+b", r"(?:xy|xy)*z", r"\s*\s*\s*x", r"(a|a){1,21}b"])
def test_a_pattern_is_refused_before_any_text_is_read(start):
    pattern = start + r"|\s|\S"
    line = refusal(f"Tokenizer.train(None, pattern={pattern!r})")
    assert line.startswith("tokenizer.pattern: ")
    assert "backtracks" in line


def test_an_imported_regex_is_refused(library, tmp_path):
    with pytest.raises(TokenmillError, match=r"tokenizer\.from: .*backtracks"):
        Tokenizer.load(saved_with(r"(\w+\s?)+$|\s|\S", library, tmp_path))


def test_a_regex_that_fails_only_on_some_text_is_refused_there(library, tmp_path):
    folder = saved_with(LATE, library, tmp_path)
    for code in (
        f"Tokenizer.train([{TEXT!r}], pattern={LATE!r})",
        f"Tokenizer.train([{TEXT!r}], extend=5, **{{'from': {folder!r}}})",
        f"Tokenizer.load({folder!r}).encode({TEXT!r})",
        f"Tokenizer.load({folder!r}).encode_batch([{TEXT!r}])",
    ):
        assert refusal(code).startswith("tokenizer.pattern")


def test_the_published_splits_need_no_trial():
    for name in components.NUMBERS:
        assert components.risky_regexes({"pre_tokenizer": components.pre_tokenizer(name)}) == []
