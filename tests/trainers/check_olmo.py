"""OLMo-core's data set class. `.ci/try-newest` makes the environment for this."""

import numpy as np

from support import made
from support.manual import blocks
from tokenmill import Packed
from tokenmill.settings.packs import Pack


def assert_it_reads_the_pack(folder):
    names = {}
    exec(blocks("OLMo-core")[0], names)
    dataset = names["dataset"]
    dataset.prepare()
    rows = [row["input_ids"].tolist() for row in Packed(folder)]
    # It drops the tokens that fill no row, which the pack pads.
    assert len(rows) - 1 <= len(dataset) <= len(rows)
    assert [dataset[at]["input_ids"].tolist() for at in range(len(dataset))] == rows[: len(dataset)]
    return dataset


def test_16_bit_ids(demo):
    assert assert_it_reads_the_pack(demo / "packed/base").dtype == np.uint16


def test_32_bit_ids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    root, packs = tmp_path / "results/demo", {"base": Pack(sequence_length=16, export=("npy",))}
    docs = made.documents("a", 100, top=70_000)
    made.run(root, made.make_bins(root, docs, vocab_size=70_001, pack=packs))
    assert assert_it_reads_the_pack(root / "packed/base").dtype == np.uint32
