"""A job's number of processes shows in nothing: not in a byte, a count, a warning or an error."""

import json
import random

import pytest

from support import in_process
from support.project import sentences
from support.saving import jsonl, parquet, saved, table
from tokenmill.corpus.readers import collect, streams
from tokenmill.errors import TokenmillError
from tokenmill.results.deep import mismatches
from tokenmill.results.manifest import Manifest
from tokenmill.steps.tokenize import shard

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

SETTINGS = {
    "name": "t",
    "validation": 0.1,
    "keep": ["id"],
    "dedup": "exact",
    "on_bad_row": "skip",
    "bins": {"shard_size": "40 kB"},
    "tokenizer": {"vocab_size": 400},
    "registers": {
        "web": {"files": "web/*", "budget": "30 kB", "where": {"score": {"min": 1}}, "fim": 0.5},
        "talk": {"files": "talk.jsonl", "kind": "chat", "budget": "5 kB"},
        "test": {"files": "test.jsonl", "use": "evaluation"},
    },
}
REFUSING = (
    "{% for m in messages %}{% if m.content == 'No.' %}{{ raise_exception('no') }}{% endif %}"
    "<|{{ m.role }}|>{{ m.content }}<|endoftext|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


@pytest.fixture(autouse=True)
def small_stretches(monkeypatch):
    monkeypatch.setattr(streams, "BLOCK", 500)
    monkeypatch.setattr(collect, "BATCH_BYTES", 1500)
    monkeypatch.setattr(shard, "_LEAST_BYTES", 2000)


def untidy(rng, rows):
    """With blank lines, broken ones and copies."""
    lines = [jsonl([row]) for row in rows]
    for extra in [b"\n", b" \r\n", b"{broken\n", *rng.sample(lines, 4)] * 3:
        lines.insert(rng.randrange(len(lines)), extra)
    return b"".join(lines)


def write_corpus(folder):
    rng = random.Random(1)
    for seed, (name, count) in enumerate({"a": 600, "b": 20, "c": 90}.items()):
        scores = rng.choices([0, 1, 2, "1,5", "2,5"], [1, 9, 9, 1, 1], k=count)
        pairs = enumerate(zip(sentences(seed, count), scores, strict=True))
        rows = [{"id": at, "text": text, "score": score} for at, (text, score) in pairs]
        saved(folder / f"web/{name}.jsonl", untidy(rng, rows))
    rows = [{"text": text, "score": 1} for text in sentences(5, 50)]
    saved(folder / "web/d.parquet", parquet(table(rows)))
    saved(folder / "test.jsonl", jsonl(rows))
    talks = [
        [{"role": "user", "content": text}, {"role": "assistant", "content": answer}]
        for text in sentences(6, 120)
        for answer in rng.choices(["Yes.", "No."], [9, 1])
    ]
    saved(folder / "talk.jsonl", untidy(rng, [{"messages": t} for t in talks]))
    saved(folder / "chat.jinja", REFUSING)


@pytest.mark.parametrize("keys", [{}, {"sample": {"order": "hashed"}, "chat": "chat.jinja"}])
def test_every_task_has_the_same_outcome(tmp_path, monkeypatch, keys):
    write_corpus(tmp_path)
    one, three = (
        in_process.run(tmp_path, SETTINGS | keys, "manifest", threads=threads) for threads in (1, 3)
    )
    # The counted pre-tokens are no artefact, and come in any order.
    assert [name for name in one if one[name] != three[name]] in ([], ["count_pretokens/gpt2-none"])
    monkeypatch.chdir(tmp_path)
    root = tmp_path / "results/t"
    assert not list(mismatches(root, Manifest.load(root / "manifest.json"), None))
    rejected = map(json.loads, (root / "rejected.jsonl").read_text().splitlines())
    assert len({row["reason"] for row in rejected}) == 2 + ("chat" in keys)


@pytest.mark.parametrize("threads", [1, 3])
def test_the_first_bad_row_is_named_and_no_bin_is_left(tmp_path, threads):
    lines = [jsonl([{"text": text}]) for text in sentences(1, 200)]
    lines[50], lines[120], lines[150] = b"\n", b'{"text": 7}\n', b"{broken\n"
    saved(tmp_path / "a.jsonl", b"".join(lines))
    settings = {"name": "t", "registers": {"a": {"files": "a.jsonl", "budget": "1 kB"}}}
    with pytest.raises(TokenmillError, match=r"a\.jsonl, line 121: not a string"):
        in_process.run(tmp_path, settings, "bins", threads=threads)
    assert (tmp_path / "results/t/tokenizer").exists()
    assert not list(tmp_path.glob("results/t/bins/*/*/*"))
