import json
import shutil

import pytest
import typer
from typer.testing import CliRunner

from support.made import EOS, Document, build
from tokenmill.cli.search import trace
from tokenmill.errors import TokenmillError
from tokenmill.settings.packs import Pack

TEXTS = {
    ("a", "x/one.jsonl", 0): "first line\nsecond line of a longer document",
    ("a", "x/one.jsonl", 7): "short",
    ("b", "two.txt", 3): "\x1b[31mred",
}


@pytest.fixture
def pack(tmp_path):
    """A pack that was copied away from a result that is gone."""
    docs = [Document(*origin, (*text.encode(), EOS)) for origin, text in TEXTS.items()]
    docs.append(Document("b", "two.txt", 4, (*("a" * 15 + "é").encode(), EOS), split="validation"))
    build(tmp_path / "result", docs, Pack(sequence_length=16))
    shutil.move(tmp_path / "result/packed/p", tmp_path / "copy")
    shutil.rmtree(tmp_path / "result")
    return tmp_path / "copy"


def run(*arguments):
    app = typer.Typer()
    app.command()(trace)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_pieces_add_up_to_their_documents(pack):
    found = {}
    for number, line in enumerate(run(pack, 0, 1, 2, 3, "--json").splitlines()):
        row = json.loads(line)
        assert row["row"] == number
        assert row["pieces"][-1]["start"] + row["pieces"][-1]["tokens"] + row["padding"] == 16
        for piece in row["pieces"]:
            origin = piece["register"], piece["source"], piece["row"]
            assert piece["offset"] == len(found.get(origin, ""))
            found[origin] = found.get(origin, "") + piece["text"]
    assert found == {origin: text + "<|endoftext|>" for origin, text in TEXTS.items()}


def test_plain_output_names_the_source_and_survives_a_cut_character(pack):
    assert run(pack / "validation", 1).splitlines() == [
        "row 1, 14 tokens of padding",
        "  tokens 0-1: b, two.txt, row 4, from its token 16",
        "    | \ufffd<|endoftext|>",
    ]


def test_control_characters_do_not_reach_the_terminal(pack):
    output = run(pack, 0, 1, 2, 3)
    assert "\x1b" not in output and "\\x1b" in output


def test_mistakes_are_named(pack):
    with pytest.raises(TokenmillError, match=r"has 4 rows.* no row 4"):
        run(pack, 0, 4)
    with pytest.raises(TokenmillError, match=r"has 1 steps of 3 rows.* no step 1"):
        run(pack, "--step", 1, "--batch-size", 3)
    for arguments in ([], ["--step", 0], [0, "--step", 0, "--batch-size", 1]):
        with pytest.raises(TokenmillError, match="either row numbers, or both"):
            run(pack, *arguments)
    with pytest.raises(TokenmillError, match=r"no pack\.json"):
        run(pack.parent, 0)
    (pack / "sources.json").unlink()
    with pytest.raises(TokenmillError, match=r"sources\.json is missing"):
        run(pack, 0)
