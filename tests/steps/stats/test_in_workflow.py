import re

import pytest

from support import in_process, mill
from support.small_run import EOS, bpe, read, wordpiece
from tokenmill import TokenmillError


def test_the_figures_agree_with_the_bins_of_a_real_run(tmp_path):
    main = bpe([("a", "b"), ("Ġ", "ab")])
    main.save(str(tmp_path / "main.json"))
    wordpiece("ab", "##ab").save(str(tmp_path / "pieces.json"))
    mill.write_jsonl(tmp_path / "a.jsonl", [f"ab ab{'ab' * n} {n} unquotable" for n in range(60)])
    pairs = (("en", "ab ab"), ("de", "abc abc abc"))
    rows = [{"text": text, "lang": lang, "id": 1} for lang, text in pairs]
    mill.write_jsonl(tmp_path / "p.jsonl", rows)
    settings = {
        "name": "n",
        "validation": 0.3,
        "registers": {
            "a": {"files": "a.jsonl"},
            "p": {
                "files": "p.jsonl",
                "language_field": "lang",
                "group_field": "id",
                "use": "evaluation",
            },
        },
        "tokenizer": {"from": "main.json", "eos": EOS},
        "compare": {"pieces": {"from": "pieces.json"}},
        "report": {"excerpts": False},
    }
    done = mill.run(tmp_path, settings)

    root = tmp_path / "results/n"
    held_out = [row["input_ids"] for row in mill.rows(root, "bins/validation/a/*")]
    found = read(root, "compression")["registers"]["a"]["tokenizers"]
    assert sorted(found) == ["compare/pieces", "tokenizer"]
    assert found["tokenizer"]["scores"]["tokens"] == sum(len(ids) - 1 for ids in held_out)
    trained = [id for row in mill.rows(root, "bins/train/*/*") for id in row["input_ids"]]
    assert read(root, "corpus")["train_ids"] == len(trained)
    assert read(root, "vocabulary")["usage"]["never"] == sorted(set(range(259)) - set(trained))
    german = read(root, "language_costs")["p"]["languages"]["de"]
    assert german["tokenizers"]["tokenizer"]["cost"]["value"] == 6 / 2

    page = (root / "report.html").read_text("utf-8")
    assert "stay untrained" not in page + done.stdout
    assert re.search(
        r"bytes/token +this run +pieces +fewest tokens\na +[\d.]+ +\*[\d.]+ +this run\n",
        done.stdout,
    )
    assert read(root, "compression")["in_total"] == ["a"]
    assert "\nrecommended: tokenizer, since it alone keeps all text.\n" in done.stdout
    assert 'id="examples"' not in page


def test_a_register_that_where_empties_stops_the_run(tmp_path):
    bpe().save(str(tmp_path / "main.json"))
    mill.write_jsonl(tmp_path / "a.jsonl", [{"text": "ab", "lang": "en"}])
    registers = {"a": {"files": "a.jsonl"}, "b": {"files": "a.jsonl", "where": {"lang": "eng"}}}
    settings = {"name": "n", "registers": registers, "tokenizer": {"from": "main.json", "eos": EOS}}
    with pytest.raises(TokenmillError, match=r"registers\.b\.where: no row passes"):
        in_process.run(tmp_path, settings, "stats")
