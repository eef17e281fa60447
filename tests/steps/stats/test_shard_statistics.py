import random
from collections import Counter

import numpy as np
import pytest
import xxhash

from tokenmill.steps.tokenize import statistics
from tokenmill.steps.tokenize.statistics import RegisterStatistics, ShardStatistics, cut
from tokenmill.storage.ragged import Ragged, offsets_of


def rows_of(lists):
    values = np.array([id for row in lists for id in row], np.uint16)
    return Ragged(values, offsets_of([len(row) for row in lists]))


def noted(path, documents, batch=1000):
    """`documents` are (split, text) pairs, and each byte of a text is an id."""
    taken = ShardStatistics(256)
    for start in range(0, len(documents), batch):
        for split in ("train", "validation"):
            texts = [text for its, text in documents[start : start + batch] if its == split]
            taken.add(split, Ragged.from_texts(texts), rows_of([t.encode() for t in texts]))
    taken.save(path)
    return path


def documents(count, share=0.3):
    rng = random.Random(1)
    words = ["mill", "é", "水車", "\n", "  ", "a" * 40]
    return [
        (
            "validation" if rng.random() < share else "train",
            " ".join(rng.choices(words, k=rng.randint(1, 30))),
        )
        for _ in range(count)
    ]


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(statistics, "PASSAGE_BYTES", 32)
    monkeypatch.setattr(statistics, "KEPT_BYTES", 700)
    monkeypatch.setattr(statistics, "_STEP", 50)


def test_uses_count_training_rows_and_lengths_count_all(tmp_path):
    rows = [("train", "a"), ("train", "abab"), ("train", "aaaaa"), ("validation", "zzz")]
    found = RegisterStatistics(
        256, [noted(tmp_path / "n.npz", rows)], [Ragged.from_texts(["a", "abab", "aaaaa"])]
    )
    assert {chr(id): found.uses[id] for id in np.flatnonzero(found.uses)} == {"a": 8, "b": 2}
    assert found.lengths[:, :5].tolist() == [[1, 0, 2, 1, 0], [1, 0, 7, 5, 0]]
    assert (found.basis, found.passages.texts()) == ("held_out", ["zzz"])


def test_passages_end_with_a_word_or_else_a_character(small_limits):
    text = "x" * 20 + "  " + "y" * 20 + " " + "水" * 15
    pieces = [str(piece, "utf-8") for piece in cut(memoryview(text.encode()))]
    assert pieces == ["x" * 20, "  " + "y" * 20, " " + "水" * 10, "水" * 5]


def lowest(texts):
    """The passages with the lowest hashes, up to 700 bytes."""
    every = [bytes(part) for text in texts for part in cut(memoryview(text))]
    kept = []
    for passage in sorted(every, key=lambda data: xxhash.xxh3_64_intdigest(data, 2**63)):
        if sum(map(len, kept)) < 700:
            kept.append(passage)
    return kept


@pytest.mark.parametrize(
    ("share", "basis"), [(0, "unsampled"), (0.003, "unsampled"), (0.3, "held_out")]
)
@pytest.mark.parametrize(("shard", "batch"), [(300, 300), (300, 1), (7, 3)])
def test_batches_and_shards_change_nothing(tmp_path, small_limits, share, basis, shard, batch):
    rows = documents(300, share)
    paths = [noted(tmp_path / f"{i}.npz", rows[i : i + shard], batch) for i in range(0, 300, shard)]
    found = RegisterStatistics(256, paths, [])

    held_out = [text.encode() for split, text in rows if split == "validation"]
    assert bool(held_out) == bool(share)
    expected = lowest(held_out if len(held_out) >= 5 else [text.encode() for _, text in rows])
    assert ([bytes(view) for view in found.passages.views()], found.basis) == (expected, basis)
    uses = Counter(byte for its, text in rows if its == "train" for byte in text.encode())
    assert found.uses.tolist() == [uses[byte] for byte in range(256)]


def test_a_shard_without_documents(tmp_path):
    found = RegisterStatistics(256, [noted(tmp_path / "n.npz", [])], [])
    assert (found.passages.rows, found.uses.sum(), found.lengths.sum()) == (0, 0, 0)


def test_the_messages_of_a_conversation_are_one_document(tmp_path):
    shard = ShardStatistics(256)
    texts = Ragged.from_texts(["hi", "one", "hi", "two", "three"])
    shard.add("validation", texts, Ragged.from_texts(["a", "b"]), np.array([2, 3]))
    shard.save(tmp_path / "n.npz")
    found = RegisterStatistics(256, [tmp_path / "n.npz"], [])
    together = {key: [] for key in found.documents.tolist()}
    for key, text in zip(found.documents.tolist(), found.passages.texts(), strict=True):
        together[key].append(text)
    assert sorted(map(sorted, together.values())) == [["hi", "one"], ["hi", "three", "two"]]


@pytest.mark.parametrize(
    ("held_out", "taken", "basis", "measured"),
    [
        (2, 4.5, "unsampled", [0, 1, 7, 8, 9]),
        (0, 7.1, "unsampled", [8, 9]),
        (2, 7.5, "held_out", [0, 1]),
        (0, 9.5, "training", list(range(10))),
        (5, 1, "held_out", [0, 1, 2, 3, 4]),
    ],
)
def test_a_thin_hold_out_gains_the_documents_that_the_sample_did_not_touch(
    tmp_path, small_limits, held_out, taken, basis, measured
):
    texts = [f"{n}{'a' * 18}{n} {n}{'b' * 17}{n}" for n in range(10)]
    rows = [("validation" if n < held_out else "train", text) for n, text in enumerate(texts)]
    *whole, last = texts[held_out : held_out + int(taken) + 1]
    sample = Ragged.from_texts([*whole, last[: round(40 * (taken % 1))]])
    found = RegisterStatistics(256, [noted(tmp_path / "n.npz", rows)], [sample])
    numbers = sorted(int(passage[-1]) for passage in found.passages.texts())
    assert (found.basis, numbers) == (basis, sorted(measured * 2))
