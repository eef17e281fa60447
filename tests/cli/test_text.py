import gzip
import json
import os
import pty
import re
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from support.mill import TOKENMILL
from tokenmill import Tokenizer, TokenmillError
from tokenmill.cli import app
from tokenmill.storage import tables
from tokenmill.storage.ragged import Ragged

TEXT = "the mill\r\n<|endoftext|> नेपाली \x1b[2J\n"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """A result with a tokenizer, bins and a sample."""
    folder = tmp_path_factory.mktemp("result")
    Tokenizer.train(["the mill"] * 2, vocab_size=268, engine="reference").save(folder / "tokenizer")
    dtype = np.dtype(np.uint16)
    for name, size in [("train/a/1", 10), ("train/a/2", 20), ("validation/a/1", 3)]:
        schema = tables.bin_schema(dtype, masks=False)
        with tables.write_table(folder / f"bins/{name}.parquet", schema) as table:
            ids = Ragged(np.ones(size, dtype), np.array([0, 1, size]))
            table.write(ids, tables.repeated("x", 2), np.arange(2))
    with tables.write_table(folder / "sample/a.parquet", tables.SAMPLE):
        pass
    return folder


def call(*arguments, stdin=None):
    done = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout_bytes.decode()


def test_arguments_files_and_standard_input_give_the_same_ids(result, tmp_path):
    line = " ".join(map(str, Tokenizer.load(result).encode(TEXT))) + "\n"
    (tmp_path / "a.txt").write_bytes(TEXT.encode("utf-8-sig"))
    assert call("encode", "-t", result, TEXT, "-f", tmp_path / "a.txt") == line * 2
    assert call("encode", "-t", result, stdin=TEXT.encode()) == line
    assert call("encode", "-t", result, "--allow-special", "<|endoftext|>") == "0\n"


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_decode_undoes_encode(result, flags):
    assert call("decode", "-t", result, stdin=call("encode", "-t", result, *flags, TEXT)) == TEXT


def test_json_output(result):
    found = json.loads(call("encode", "-t", result, "--json", "the mill"))
    assert (found["tokens"], found["offsets"]) == (["the", " mill"], [[0, 3], [3, 8]])
    ids = str([*found["ids"], 0]).split()
    assert json.loads(call("decode", "-t", result, "--json", *ids)) == {
        "text": "the mill<|endoftext|>"
    }
    assert call("decode", "-t", result, "--skip-special", *ids) == "the mill"


def test_count_texts_and_bins(result):
    assert call("count", "-t", result, stdin="the mill") == "2\n"
    assert call("count", "-t", result, "the", "the mill").splitlines()[-1] == "3\ttotal"
    assert call("count", result / "bins/train/a/2.parquet") == "20\n"
    by_folder = f"30\t{result}/bins/train/a\n3\t{result}/bins/validation/a\n33\ttotal\n"
    assert call("count", result) == call("count", result / "bins") == by_folder
    assert json.loads(call("count", "--json", result))["tokens"] == 33


def test_count_reads_a_files_documents(result, tmp_path):
    texts = ["the mill", "the", 'a "mill"\n']
    total = f"{sum(map(Tokenizer.load(result).count, texts))}\n"
    lines = "".join(json.dumps({"id": "x", "body": text}) + "\n" for text in texts).encode()
    (tmp_path / "a.jsonl").write_bytes(lines)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(lines))
    (tmp_path / "a.jsonl.zst").write_bytes(pa.compress(lines, "zstd", asbytes=True))
    pq.write_table(pa.table({"body": texts}), tmp_path / "a.parquet")
    for path in tmp_path.iterdir():
        assert call("count", "-t", result, "-f", path, "--field", "body") == total
    assert call("count", "-t", result, "--field", "body", stdin=lines) == total
    with pytest.raises(TokenmillError, match=r"a\.jsonl, line 1: .*'body'.*--field"):
        call("count", "-t", result, "-f", tmp_path / "a.jsonl")


def test_a_terminal_gets_colours_and_none_of_the_texts_escapes(result):
    ours, theirs = pty.openpty()
    env = os.environ | {"NO_COLOR": "", "LC_ALL": "C"}
    subprocess.run([*TOKENMILL, "encode", "-t", result, TEXT], stdout=theirs, env=env, check=True)
    os.close(theirs)
    shown = b""
    while not re.search(rb"\n[0-9 ]+\r\n$", re.sub(rb"\x1b\[[0-9;]*m", b"", shown)):
        shown += os.read(ours, 1 << 16)
    os.close(ours)
    assert re.match(rb"(\x1b\[[0-9;]+m)the\x1b\[0m(?!\1)\x1b\[[0-9;]+m mill", shown)
    plain = re.sub("\x1b\\[[0-9;]*m", "", shown.decode())
    assert plain.startswith("the mill\\r↵\r\n<|endoftext|> नेपाली \\x1b[2J↵")


def test_mistakes_are_named(result, tmp_path):
    (tmp_path / "latin.txt").write_bytes(b"a\ncaf\xe9")
    for arguments, message in [
        (["decode", "-t", result, "1", "two"], "'two' is not an id"),
        (["decode", "-t", result, "268"], "268 is out of range"),
        (["encode", "-t", result, "-f", tmp_path / "latin.txt"], "latin.txt, line 2: not UTF-8"),
        (["encode", "-t", result, "-f", tmp_path / "none.txt"], "none.txt: No such file"),
        (["count", "some text"], "give --tokenizer"),
        (["count", result / "sample"], "not a bin"),
        (["count"], "Name some bins"),
    ]:
        with pytest.raises(TokenmillError, match=message):
            call(*arguments)
