import dataclasses
import json
import random
from collections import Counter
from itertools import pairwise

import msgspec
import pytest
import xxhash

from support import made
from support.made import EOS, PAD, Document, build, documents, drawn, rows, stats
from tokenmill.errors import TokenmillError
from tokenmill.settings.packs import Pack
from tokenmill.steps.pack import draw, shuffle
from tokenmill.steps.pack import rows as arrange
from tokenmill.storage import tables

TEXT = documents("a", 200) + documents("b", 80, 100)


def tokens(docs, register=None, split="train"):
    chosen = (d for d in docs if d.split == split and register in (None, d.register))
    return sum(len(doc.ids) for doc in chosen)


def tiny_limits(monkeypatch):
    monkeypatch.setattr(shuffle, "PARTITION_MEMORY", 9_000)
    monkeypatch.setattr(shuffle, "SORT_MEMORY", 8_000)
    monkeypatch.setattr(shuffle, "BATCH_TOKENS", 50)
    monkeypatch.setattr(shuffle, "MAX_FILES", 3)


@pytest.mark.parametrize("mode", ["concat", "fit"])
@pytest.mark.parametrize("seed", range(12))
def test_the_default_pack_holds_exactly_the_text_documents(tmp_path, monkeypatch, mode, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(tables, "GROUP_VALUES", rng.choice([200, 10**6]))
    monkeypatch.setattr(arrange, "WINDOW_TOKENS", rng.choice([300, 10**6]))
    if seed % 2:
        tiny_limits(monkeypatch)
    length = [3, 7, 16, 33, 200, 5000][seed // 2]
    wide = seed % 3 == 0
    top = 70_000 if wide else 255
    text = [
        doc
        for name in "abc"
        for doc in documents(name, rng.choice([1, 5, 70]), rng.choice([3, 90]), seed=seed, top=top)
    ]
    options = {"parts": rng.choice([1, 3, 7]), "vocab_size": 70_001 if wide else 258}
    pack = Pack(sequence_length=length, mode=mode, seed=seed)
    build(tmp_path, text + documents("chat", 5), pack, per_shard=20, **options)

    for split in ("train", "validation"):
        assert sorted(drawn(tmp_path, text, split)) == [d for d in text if d.split == split]
        packed = rows(tmp_path, split)
        for row in packed:
            used = sum(row["seq_lengths"])
            assert used and row["input_ids"][used:] == [PAD] * (length - used)
        figures = stats(tmp_path)[split]
        assert figures["tokens"] + figures["unlabelled_tokens"] == tokens(text, split=split)
        assert figures["padding"] == sum(row["input_ids"].count(PAD) for row in packed)
        if mode == "concat":
            stream = [id for doc in drawn(tmp_path, text, split) for id in doc.ids]
            # A last row of one token has no label.
            del stream[len(stream) - (len(stream) % length == 1) :]
            stream += [PAD] * (-len(stream) % length)
            assert [id for row in packed for id in row["input_ids"]] == stream
        else:
            sizes = {doc.origin: len(doc.ids) for doc in text}
            for origin, offset, ids, _ in made.pieces(tmp_path, split):
                assert len(ids) == min(length, sizes[origin] - offset)


def splitmix(state, count):
    key = (state + (count + 1) * 0x9E3779B97F4A7C15) % 2**64
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
    return key ^ key >> 31


def epoch_order(docs, seed, epoch):
    def key(doc):
        state = xxhash.xxh3_64_intdigest(f"{doc.register}\0{doc.source}".encode(), seed)
        return splitmix(splitmix(state, doc.row), epoch)

    return sorted((doc for doc in docs if doc.split == "train"), key=key)


@pytest.mark.parametrize("seed,per_shard,parts", [(1, 500, 1), (1, 13, 5), (2**62, 40, 2)])
def test_the_order_is_that_of_the_documented_hash(tmp_path, seed, per_shard, parts):
    build(tmp_path, TEXT, Pack(sequence_length=32, seed=seed), per_shard=per_shard, parts=parts)
    assert drawn(tmp_path, TEXT) == epoch_order(TEXT, seed, 0)


@pytest.mark.parametrize("mode", ["concat", "fit"])
def test_memory_limits_do_not_show_in_the_bytes(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(arrange, "WINDOW_TOKENS", 700)
    pack = Pack(sequence_length=24, mode=mode, tokens=9000, export=("megatron",))
    build(tmp_path / "roomy", TEXT, pack, parts=2)
    tiny_limits(monkeypatch)
    build(tmp_path / "tight", TEXT, pack, parts=2)
    assert made.artefacts(tmp_path / "tight") == made.artefacts(tmp_path / "roomy")


def test_equal_positions_lose_and_double_nothing(tmp_path, monkeypatch):
    exact = draw.positions
    monkeypatch.setattr(draw, "positions", lambda *arguments: exact(*arguments).round(1))
    tiny_limits(monkeypatch)
    build(tmp_path, TEXT, Pack(sequence_length=64), parts=5)
    assert sorted(drawn(tmp_path, TEXT)) == [doc for doc in TEXT if doc.split == "train"]


@pytest.mark.parametrize("total", [1, 700, 4000, 15_000])
def test_a_register_gives_whole_reshuffled_epochs_up_to_its_share(tmp_path, total):
    pack = Pack(sequence_length=32, tokens=total, mix={"a": 0.3, "b": 0.7}, seed=5)
    warnings = build(tmp_path, TEXT, pack, parts=2)
    order = drawn(tmp_path, TEXT)
    for register, tenths in ("a", 3), ("b", 7):
        own = [doc for doc in TEXT if doc.register == register]
        expected, size = [], 0
        for doc in (doc for epoch in range(20) for doc in epoch_order(own, 5, epoch)):
            if size * 10 < total * tenths:
                expected.append(doc)
                size += len(doc.ids)
        assert [doc for doc in order if doc.register == register] == expected
        figures = stats(tmp_path)["train"]["registers"][register]
        assert figures["tokens"] + figures["unlabelled_tokens"] == size
        assert figures["documents"] == len(expected)
        assert figures["epochs"] == pytest.approx(size / tokens(own), abs=1e-6)
        assert any(f"`{register}` is repeated" in w for w in warnings) == (size > 4 * tokens(own))
    held_out = [doc for doc in TEXT if doc.split == "validation"]
    assert sorted(drawn(tmp_path, TEXT, "validation")) == held_out


def test_the_mix_holds_throughout_the_stream(tmp_path):
    docs = documents("a", 3000, 6) + documents("b", 100, 6)
    build(tmp_path, docs, Pack(sequence_length=64, tokens=4000, mix={"a": 1, "b": 1}), parts=2)
    order = [doc.register for doc in drawn(tmp_path, docs)]
    for start, stop in pairwise(range(0, len(order), len(order) // 5)):
        assert 0.4 < order[start:stop].count("a") / (stop - start) < 0.6


def test_without_tokens_the_scarcest_register_is_used_up_and_none_repeats(tmp_path):
    build(tmp_path, TEXT, Pack(sequence_length=32, mix={"a": 1, "b": 3}))
    order = drawn(tmp_path, TEXT)
    assert len(set(order)) == len(order)
    assert tokens(order, "b") == tokens(TEXT, "b")
    assert 0 <= tokens(order, "a") - tokens(TEXT, "b") / 3 < 40


def test_tokens_without_a_mix_weighs_registers_by_size(tmp_path):
    build(tmp_path, TEXT, Pack(sequence_length=32, tokens=2 * tokens(TEXT)))
    assert Counter(drawn(tmp_path, TEXT)) == {doc: 2 for doc in TEXT if doc.split == "train"}


def test_a_register_without_training_documents(tmp_path):
    docs = [*TEXT, Document("c", "c.txt", 0, (1, EOS), split="validation")]
    build(tmp_path / "default", docs, Pack(sequence_length=8, tokens=100))
    assert stats(tmp_path / "default")["train"]["registers"]["c"]["tokens"] == 0
    with pytest.raises(TokenmillError, match=r"pack\.p: the register `c` has no training"):
        build(tmp_path / "named", docs, Pack(sequence_length=8, mix={"a": 1, "c": 1}))


@pytest.mark.parametrize("mode", ["concat", "fit"])
def test_masks_stay_with_their_tokens_and_text_is_all_ones(tmp_path, mode):
    docs = documents("a", 50) + documents("chat", 50, 30)
    build(tmp_path, docs, Pack(sequence_length=32, mode=mode, mix={"a": 1, "chat": 2}), parts=3)
    masks = {doc.origin: doc.masks or (1,) * len(doc.ids) for doc in docs}
    assert {doc.register for doc in drawn(tmp_path, docs)} == {"a", "chat"}
    for origin, offset, ids, mask in made.pieces(tmp_path):
        assert mask == masks[origin][offset : offset + len(ids)]
    assert not any(any(r["assistant_masks"][sum(r["seq_lengths"]) :]) for r in rows(tmp_path))


@pytest.mark.parametrize("epochs", [None, 3])
def test_fit_leaves_out_counts_and_lists_long_conversations(tmp_path, epochs):
    docs = documents("chat", 150)
    kept = [doc for doc in docs if len(doc.ids) <= 20]
    total = epochs and epochs * tokens(kept)
    pack = Pack(sequence_length=20, mode="fit", mix={"chat": 1}, tokens=total)
    (warning,) = build(tmp_path, docs, pack, parts=2)
    assert Counter(drawn(tmp_path, docs)) == {d: epochs or 1 for d in kept if d.split == "train"}
    lines = (tmp_path / "stats/pack/p.left_out.jsonl").read_text().splitlines()
    listed = sorted(tuple(json.loads(line).values()) for line in lines)
    assert listed == [(*d.origin, d.split, len(d.ids)) for d in docs if len(d.ids) > 20]
    assert sum(split["left_out"] for split in stats(tmp_path).values()) == len(listed)
    assert f"left out {len(listed)} conversations" in warning


def test_fit_pads_little_and_leaves_rows_in_no_order_of_length(tmp_path):
    first = second = 0
    # Best fit puts about 15% fewer pieces in the first half, give or take 4% from seed to seed.
    for seed in range(4):
        root, docs = tmp_path / str(seed), documents("a", 1500, 100, seed=seed)
        build(root, docs, Pack(sequence_length=64, mode="fit"))
        assert stats(root)["train"]["padding_share"] < 0.01
        counts = [len(row["seq_lengths"]) for row in rows(root)]
        half = len(counts) // 2
        first, second = first + sum(counts[:half]), second + sum(counts[half:])
    assert 0.8 < first / second < 1.25


def test_best_fit_picks_the_fullest_row_that_has_room():
    rng = random.Random(0)
    sizes = [rng.randint(1, 30) for _ in range(400)]
    rooms = {}
    for piece, (size, row) in enumerate(zip(sizes, arrange.best_fit(sizes, 30), strict=True)):
        best = min((room for room in rooms.values() if room >= size), default=None)
        assert rooms.get(row) == best and (best or row == piece)
        rooms[row] = rooms.get(row, 30) - size


def test_concat_pads_with_eos_where_there_is_no_pad_token(tmp_path):
    build(tmp_path, [Document("a", "a", 0, (1, 2, EOS))], Pack(sequence_length=5), pad=None)
    ((ids, lengths),) = [(row["input_ids"], row["seq_lengths"]) for row in rows(tmp_path)]
    assert (ids, lengths) == ([1, 2, EOS, EOS, EOS], [3])


def test_nothing_held_out_means_no_validation_files(tmp_path):
    layout = made.make_bins(tmp_path, TEXT, pack={"p": Pack(sequence_length=8)}, export=("llmc",))
    settings = msgspec.structs.replace(layout.settings, validation=0.0)
    assert made.run(tmp_path, dataclasses.replace(layout, settings=settings)) == []
    assert not [path for path in made.artefacts(tmp_path) if "validation" in path]


def test_a_bucket_that_lost_a_block_fails_the_job(tmp_path, monkeypatch):
    read = shuffle._read
    monkeypatch.setattr(shuffle, "_read", lambda paths: list(read(paths))[1:])
    with pytest.raises(TokenmillError, match="Delete that folder"):
        build(tmp_path, TEXT, Pack(sequence_length=8), parts=2)


def test_datasets_reads_a_glob_even_with_files_that_have_no_rows(tmp_path):
    datasets = pytest.importorskip("datasets")
    build(tmp_path, TEXT, Pack(sequence_length=2000), parts=6)
    files = str(tmp_path / "packed/p/train/*.parquet")
    loaded = datasets.Dataset.from_parquet(files, cache_dir=str(tmp_path / "cache"))
    assert loaded.to_list() == rows(tmp_path)
