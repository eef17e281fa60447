"""`tokenmill bench`. Only what does not depend on the clock is checked."""

import base64
import json
import platform

import numpy as np
import pytest
import tokenizers
import typer
from typer.testing import CliRunner

from tokenmill import TokenmillError
from tokenmill.api import Tokenizer
from tokenmill.cli.bench import bench, measure, speeds
from tokenmill.tokenizer import components

app = typer.Typer()
app.command()(bench)


def run(*arguments, **options):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    """Bytes, and the one merge `ab`."""
    vocab = {token: id for id, token in enumerate([*components.BYTE_SYMBOLS, "ab"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [("a", "b")]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    path = tmp_path_factory.mktemp("bench") / "exact.json"
    tokenizer.save(str(path))
    return path


@pytest.fixture(scope="module")
def lowercase(exact):
    tokenizer = tokenizers.Tokenizer.from_file(str(exact))
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    tokenizer.save(str(exact.with_name("lowercase.json")))
    return exact.with_name("lowercase.json")


def test_figures_of_a_case_worked_out_by_hand(exact, lowercase, tmp_path):
    (tmp_path / "text").write_bytes("\ufeffab é1\r\n\r\nAB ab\r\n".encode())
    options = ["-f", tmp_path / "text", "--lines", "--json", "--repeat", 2]
    report = json.loads(run("-t", exact, "-t", lowercase, *options))
    shares = {"ascii_letters": 0.6, "other_letters": 0.1, "digits": 0.1, "whitespace": 0.2}
    sizes = {"documents": 2, "characters": 10, "bytes": 11}
    assert report["data"] == {**sizes, "make_up": {**shares, "other": 0}}
    assert (report["warmup"], report["repeat"]) == (1, 2)
    assert report["machine"]["versions"]["python"] == platform.python_version()
    keys = ("tokenizer", "vocab_size", "tokens", "tokens_per_character", "round_trip")
    assert [[result[key] for key in keys] for result in report["results"]] == [
        [str(exact), 257, 9, 0.9, 1],
        [str(lowercase), 257, 8, 0.8, 0.5],
    ]


def test_rates_come_from_the_median_pass_after_the_warm_up():
    assert speeds([9, 0.5, 1, 6, 2], 2, ["añ", "bc"], 3) == {
        "first_seconds": 9,
        "mean_seconds": 3,
        "median_seconds": 2,
        "best_seconds": 1,
        "characters_per_second": 2,
        "bytes_per_second": 2.5,
        "tokens_per_second": 1.5,
        "tokens": 3,
        "tokens_per_character": 0.75,
    }


def test_the_table_has_a_column_for_each_engine(exact):
    output = run("-t", exact, "--engine", "fast", "--engine", "reference", input="abab")
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert "engine fast reference" in lines
    assert "tokens a character 0.500 0.500" in lines
    assert "data documents 1, characters 4, bytes 4" in lines
    assert "tokenizers 0.22.2" in output


def test_peak_memory_is_not_that_of_the_caller(exact):
    ballast = np.ones(400 * 10**6, np.uint8)
    peak = measure(Tokenizer.load(exact), ["ab"], 0, 1)["peak_memory_bytes"]
    assert 10**7 < peak < ballast.nbytes


def test_a_ranks_file_is_compared_with_one_that_names_its_split(exact, tmp_path):
    tokens = [*(bytes([byte]) for byte in range(256)), b"12"]
    ranks = [f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens)]
    (tmp_path / "r.tiktoken").write_text("".join(ranks))
    options = ["--pretokenizer", "qwen3", "--json", "ab12"]
    report = json.loads(run("-t", exact, "-t", tmp_path / "r.tiktoken", *options))
    assert [result["tokens"] for result in report["results"]] == [3, 4]


def test_mistakes_are_named(exact, tmp_path):
    with pytest.raises(TokenmillError, match="no text"):
        run("-t", exact, "--lines", input="\n\n")
    with pytest.raises(TokenmillError, match=r"absent\.txt"):
        run("-t", exact, "-f", tmp_path / "absent.txt")
    with pytest.raises(TokenmillError, match=r"absent\.json"):
        run("-t", exact, "-t", tmp_path / "absent.json", "ab")
