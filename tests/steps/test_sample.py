"""The sample against a twin that holds everything in lists."""

import random

import pyarrow.parquet as pq
import pytest
from xxhash import xxh3_64_intdigest

from support.awkward_text import awkward_texts
from support.mill import write_jsonl
from tokenmill.corpus.discovery import find
from tokenmill.corpus.readers import collect
from tokenmill.corpus.source import ReadOptions, Selection
from tokenmill.steps.sample import SampleSpec, draw_sample
from tokenmill.store import Store
from tokenmill.tasks import Task, TaskContext

SEED, VALIDATION = 42, 0.2
TEXTS = [*awkward_texts(3, 600, 12), "", ""]
TEXTS += random.Random(0).sample(TEXTS, 100)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(collect, "BATCH_BYTES", 700)


def draw(folder, rows, files, budget, order, reading=None):
    for n in range(files):
        some = rows[len(rows) * n // files : len(rows) * (n + 1) // files]
        write_jsonl(folder / f"in/{n:03}.jsonl", some)
    task = Task(sources={"corpus": find([str(folder / "in")], "files")}, outputs={"sample": ["s"]})
    Store(folder).work.local.mkdir(parents=True, exist_ok=True)
    context = TaskContext(Store(folder), task)
    selection = Selection("r", reading or ReadOptions(), "train", VALIDATION, SEED)
    result = draw_sample.run(context, SampleSpec(selection, budget, order == "hashed"))
    table = pq.read_table(folder / "s").to_pylist()
    assert result.bytes == sum(len(row["text"].encode()) for row in table)
    return table, context


def twin(documents, budget, order):
    def key(document, seed):
        return xxh3_64_intdigest("\n".join(document).encode(), seed)

    kept = [tuple(d) for d in documents if key(d, SEED) >= VALIDATION * 2**64]
    if order == "hashed":
        kept = sorted(set(kept), key=lambda document: key(document, SEED + 1))
    texts = []
    for data in (text.encode() for document in kept for text in document):
        texts.append(data[: max(budget, 0)].decode(errors="ignore"))
        budget -= len(data)
    return [text for text in texts if text]


@pytest.mark.parametrize("order", ["sorted", "hashed"])
@pytest.mark.parametrize("files", [1, 7, 100])
def test_texts_equal_the_twin_however_the_corpus_is_cut(tmp_path, order, files):
    for budget in [1, 2, 3, *random.Random(1).sample(range(4, 6000), 6), 10**6]:
        table, _ = draw(tmp_path, TEXTS, files, budget, order)
        assert [row["text"] for row in table] == twin([[t] for t in TEXTS], budget, order)
        for row in table:
            first = len(TEXTS) * int(row["source"][:3]) // files
            assert TEXTS[first + row["row"]].startswith(row["text"])


@pytest.mark.parametrize("order", ["sorted", "hashed"])
def test_a_conversation_gives_one_text_a_message(tmp_path, order):
    talks = [TEXTS[at : at + 1 + at % 3] for at in range(0, 600, 3)]
    rows = [{"messages": [{"role": "user", "content": text} for text in t]} for t in talks]
    table, _ = draw(
        tmp_path, rows, 3, 2000, order, ReadOptions("chat", "messages", roles=("user",))
    )
    assert [row["text"] for row in table] == twin(talks, 2000, order)


def test_sorted_opens_no_more_files_than_it_needs(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/999.jsonl").write_text("not JSON")
    _, context = draw(tmp_path, TEXTS, 7, 50, "sorted")
    assert (context.corpus_used, context.warnings) == (1, [])


def test_a_short_register_gives_all_it_has_and_says_so(tmp_path):
    _, context = draw(tmp_path, TEXTS, 7, 10**6, "sorted")
    assert context.corpus_used is None
    assert "budget of 1 MB" in context.warnings[0]
