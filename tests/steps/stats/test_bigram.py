"""The bigram model against a slow twin, and its step on a small corpus."""

import math
import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from support import in_process
from support.mill import rows, write_jsonl
from support.small_run import EOS, bpe, read
from tokenmill.steps.stats import bigram
from tokenmill.steps.stats.bigram import UNITS_PER_BIT, BigramModel
from tokenmill.storage.ragged import Ragged, offsets_of


def twin(training, size):
    """Interpolated Kneser-Ney from its definition: the chance of `b` after `a`."""
    pairs = Counter(pair for row in training for pair in pairwise([None, *row]))

    def discounted(counts, key, fallback):
        if not counts:
            return fallback
        return (max(counts[key] - 0.75, 0) + 0.75 * len(counts) * fallback) / counts.total()

    def chance(a, b):
        novel = discounted(Counter(right for _, right in pairs), b, 1 / size)
        return discounted(Counter({y: n for (x, y), n in pairs.items() if x == a}), b, novel)

    return chance


def bits(chance, row):
    return -sum(math.log2(chance(a, b)) for a, b in pairwise([None, *row]))


def ragged(lists):
    flat = np.array([index for row in lists for index in row], np.uint16)
    return Ragged(flat, offsets_of(np.array(list(map(len, lists)), int)))


@pytest.mark.parametrize("seed", range(6))
def test_the_model_equals_its_twin(seed):
    rng = random.Random(seed)
    training = [rng.choices(range(7), k=rng.randrange(9)) for _ in range(3 * seed)]
    tested = [rng.choices(range(10), k=rng.randrange(9)) for _ in range(20)]
    chance = twin(training, 10)
    assert [sum(chance(a, b) for b in range(10)) for a in (None, 0, 9)] == pytest.approx([1] * 3)
    found = BigramModel(ragged(training), 10).costs(ragged(tested)) / UNITS_PER_BIT
    assert found.tolist() == pytest.approx([bits(chance, row) for row in tested], abs=0.005)


def run(folder, **changes):
    rng = random.Random(0)
    for part in "abc":
        texts = ["".join(rng.choices(["ab", "c", " "], k=20)) + part for _ in range(40)]
        write_jsonl(folder / f"data/{part}.jsonl", texts)
    write_jsonl(folder / "test.jsonl", ["zzzz"] * 50)
    bpe(["ab"]).save(str(folder / "main.json"))
    bpe().save(str(folder / "bytes.json"))
    settings = {
        "name": "n",
        "validation": 0.2,
        "registers": {"r": {"files": "data/*"}, "t": {"files": "test.jsonl", "use": "evaluation"}},
        "tokenizer": {"from": "main.json", "eos": EOS},
        "compare": {"bytes": {"from": "bytes.json", "eos": EOS}},
    }
    in_process.run(folder, settings | changes, "stats")
    return folder / "results/n"


def test_it_is_fitted_on_training_rows_and_scored_on_held_out_ones(tmp_path):
    root = run(tmp_path)
    train, held_out = (
        [row["input_ids"][:-1] for row in rows(root, f"bins/{split}/r/*")]
        for split in ("train", "validation")
    )
    found, sizes = read(root, "bigram"), read(root, "fertility")
    chance = twin(train, 258)
    expected = sum(bits(chance, row) for row in held_out) / sizes["validation"]["r"]["bytes"]
    assert found["training_bytes"] == sizes["train"]["r"]["bytes"]
    assert found["total"]["bits_per_byte"]["tokenizer"]["value"] == pytest.approx(
        expected, abs=1e-3
    )
    assert found["total"] == found["registers"]["r"]
    assert found["registers"]["t"]["bits_per_byte"]["tokenizer"]["value"] > 8


def test_its_text_is_bounded_and_never_the_measured_text(tmp_path, monkeypatch):
    monkeypatch.setattr(bigram, "BIGRAM_BYTES", 300)
    assert 300 <= read(run(tmp_path / "bounded"), "bigram")["training_bytes"] < 345
    assert read(run(tmp_path / "seen", validation=0), "bigram")["training_bytes"] == 0
