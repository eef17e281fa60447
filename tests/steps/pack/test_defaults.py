"""What a pack does with no key set, and what it refuses."""

import gzip
import json
import resource
import shutil
import subprocess
import sys
from types import SimpleNamespace

import msgspec
import pytest
import yaml
from steps.pack.test_phases import settings

from support import in_process, made, mill
from support.made import EOS, Document, documents
from tokenmill import Packed, TokenmillError
from tokenmill.results.deep_pack import wrong_pack_rows
from tokenmill.results.manifest import Manifest
from tokenmill.settings import Settings
from tokenmill.settings.packs import Pack
from tokenmill.store import Store

CHAT = {"talk": {"kind": "chat"}}
TEXT = documents("a", 60) + documents("tiny", 2)


def test_a_mix_with_chat_is_packed_whole_unless_told_otherwise():
    mix = {"a": 9, "talk": 1}
    packs = settings(CHAT, text={}, chat={"mix": mix}, cut={"mix": mix, "mode": "concat"}).pack
    modes = {name: pack.mode for name, pack in packs.items()}
    assert modes == {"text": "concat", "chat": "fit", "cut": "concat"}


def test_a_text_pack_cuts_no_validation_conversation_unless_told_to(tmp_path):
    mill.write_jsonl(tmp_path / "a.jsonl", [f"text number {n} " * 9 for n in range(40)])
    talks = [
        [{"role": "user", "content": f"hi {n}"}, {"role": "assistant", "content": "yes " * n}]
        for n in (*range(1, 9), 500)
    ]
    (tmp_path / "t.jsonl").write_text("".join(json.dumps({"messages": t}) + "\n" for t in talks))
    given = {
        "name": "n",
        "tokenizer": {"vocab_size": 300},
        "registers": {
            "a": {"files": "a.jsonl", "budget": "1 kB"},
            "talk": {"files": "t.jsonl", "kind": "chat", "use": "validation"},
        },
        "pack": {"p": {"sequence_length": 64}, "cut": {"sequence_length": 64, "mode": "concat"}},
    }
    in_process.run(tmp_path, given, "manifest")
    root = tmp_path / "results/n"

    def offsets(pack):
        pieces = made.pieces(root, "validation", pack)
        return [offset for (register, *_), offset, *_ in pieces if register == "talk"]

    assert offsets("p") == [0] * 8 and made.stats(root)["validation"]["left_out"] == 1
    assert any(offsets("cut"))
    assert made.rows(root) == made.rows(root, pack="cut")
    recorded = msgspec.convert(Manifest.load(root).settings, Settings)
    assert list(wrong_pack_rows(root, recorded)) == []


def test_conversations_stay_whole_and_eos_pads_without_a_label(tmp_path):
    docs = documents("chat", 40, 20)
    assert made.build(tmp_path, docs, Pack(sequence_length=47, mix={"chat": 1}), pad=None) == []
    pieces = sorted(ids for _, _, ids, _ in made.pieces(tmp_path))
    assert pieces == sorted(doc.ids for doc in docs if doc.split == "train")
    assert made.stats(tmp_path)["train"]["padding"]
    for row, given in zip(made.rows(tmp_path), Packed(tmp_path / "packed/p"), strict=True):
        used = sum(row["seq_lengths"])
        assert set(given["input_ids"][used:]) <= {EOS} and set(given["labels"][used:]) <= {-100}


@pytest.mark.parametrize(
    ("registers", "keys"),
    [(CHAT, {"mix": {"a": 1, "talk": 1}}), ({"talk": {"kind": "chat", "use": "validation"}}, {})],
)
def test_an_export_that_would_lose_masks_is_refused(registers, keys):
    with pytest.raises(TokenmillError, match=r"(?s)pack\.x\.export: .*`pack\.x\.masks: false`"):
        settings(registers, x=keys | {"export": "npy"})
    assert settings(registers, x=keys | {"export": "npy", "masks": False}).pack["x"].export


def test_a_pack_of_no_register_is_refused():
    with pytest.raises(TokenmillError, match=r"pack\.x: .*`mix`"):
        settings({"a": {"kind": "chat"}, "b": {"kind": "chat"}}, x={})


def test_without_masks_whole_conversations_are_learned(tmp_path):
    docs = documents("chat", 40, 20) + documents("a", 20, 20)
    made.build(tmp_path, docs, Pack(sequence_length=32, mix={"a": 1, "chat": 1}, masks=False))
    for row, given in zip(made.rows(tmp_path), Packed(tmp_path / "packed/p"), strict=True):
        assert "assistant_masks" not in row
        assert (given["labels"] >= 0).sum() == sum(length - 1 for length in row["seq_lengths"])


@pytest.mark.parametrize("mode", ["concat", "fit"])
def test_only_rows_with_no_label_are_dropped_and_their_tokens_are_counted(tmp_path, mode):
    docs = [
        doc._replace(masks=(1, *[0] * len(doc.ids[1:]))) if doc.row % 2 else doc
        for doc in documents("chat", 90, 8)
    ]
    pack = Pack(sequence_length=8, mode=mode, mix={"chat": 1})
    assert made.build(tmp_path / "some", docs, pack) == []
    # Masks play no part in the order, so this pack has the rows that the other would have had.
    made.build(tmp_path / "all", [d._replace(masks=(1,) * len(d.ids)) for d in docs], pack)
    masks = {doc.origin: doc.masks for doc in docs}
    for split in ("train", "validation"):
        pieces, expected = made.pieces(tmp_path / "all", split), []
        for row in made.rows(tmp_path / "all", split):
            own = [next(pieces) for _ in row["seq_lengths"]]
            if any(any(masks[origin][at + 1 : at + len(ids)]) for origin, at, ids, _ in own):
                expected.append(row["input_ids"])
        assert [row["input_ids"] for row in made.rows(tmp_path / "some", split)] == expected
        stats = made.stats(tmp_path / "some")[split]
        tokens = sum(len(doc.ids) for doc in docs if doc.split == split)
        assert stats["tokens"] + stats["unlabelled_tokens"] == tokens
        assert stats["registers"]["chat"]["unlabelled_tokens"] == stats["unlabelled_tokens"]
    assert made.stats(tmp_path / "some")["train"]["unlabelled_rows"]


@pytest.mark.parametrize("mode", ["concat", "fit"])
def test_an_eos_that_is_alone_in_its_row_is_dropped(tmp_path, mode):
    docs = [Document("a", "a", 0, (1, 2, 3, EOS))]
    made.build(tmp_path, docs, Pack(sequence_length=3, mode=mode))
    assert [row["input_ids"] for row in made.rows(tmp_path)] == [[1, 2, 3]]
    assert made.stats(tmp_path)["train"]["unlabelled_tokens"] == 1


def test_a_pack_without_a_training_row_is_an_error(tmp_path):
    docs = [Document("chat", "a", 0, (1, 2, 3, EOS), (0, 1, 1, 1))]
    with pytest.raises(TokenmillError, match=r"pack\.p\.sequence_length: no training conv"):
        made.build(tmp_path, docs, Pack(sequence_length=3, mix={"chat": 1}))
    with pytest.raises(TokenmillError, match=r"pack\.p: .*`validation`"):
        made.build(
            tmp_path, [Document("a", "a", 0, (1, EOS), None, "validation")], Pack(sequence_length=3)
        )


def test_the_limit_on_epochs_is_exact_and_counts_the_chain(tmp_path):
    docs = [Document("a", "a", 0, (1, 2, EOS))]
    made.build(tmp_path / "at", docs, Pack(sequence_length=8, tokens=3000))
    first, second = (
        Pack(sequence_length=8, tokens=2000),
        Pack(sequence_length=8, tokens=1001, after="p"),
    )
    layout = made.make_bins(tmp_path, docs, pack={"p": first, "q": second})
    with pytest.raises(TokenmillError, match=r"pack\.q\.tokens: .*the limit is 1,000"):
        made.run(tmp_path, layout)
    assert not (tmp_path / "packed").exists()


def test_a_tiny_register_with_a_large_weight_is_refused(tmp_path):
    pack = Pack(sequence_length=8, tokens=200_000, mix={"a": 1, "tiny": 9})
    with pytest.raises(TokenmillError, match=r"pack\.p\.tokens: this would repeat tiny"):
        made.build(tmp_path, TEXT, pack)
    assert not list(Store(tmp_path).file(".work/pack").rglob("*.bucket"))


@pytest.mark.parametrize(
    ("pack", "free"),
    [(Pack(sequence_length=8, tokens=10_000), 20_000), (Pack(sequence_length=1 << 22), 100)],
    ids=["tokens", "sequence_length"],
)
def test_what_the_free_space_cannot_hold_is_refused_before_the_shuffle(
    tmp_path, monkeypatch, pack, free
):
    layout = made.make_bins(tmp_path, documents("a", 600), parts=20, pack={"p": pack})
    (tmp_path / "results/made").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**9, free=free))
    with pytest.raises(TokenmillError, match=r"pack\.p\.tokens: packing needs"):
        made.run(tmp_path, layout)
    assert not list(Store(tmp_path).file(".work/pack").rglob("*.bucket"))


def capped():
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))


@pytest.mark.parametrize(
    ("file", "tokens", "message"),
    [("a.jsonl", "1e15", "epochs"), ("a.jsonl", "100M", "epochs"), ("a.jsonl.gz", "1e15", "disk")],
)
def test_a_huge_pack_is_refused_before_any_job(tmp_path, file, tokens, message):
    plain = mill.write_jsonl(tmp_path / "a.jsonl", ["some words"] * 99)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(plain.read_bytes()))
    given = {
        "name": "n",
        "registers": {"a": {"files": file, "budget": "1 kB"}},
        "pack": {"p": {"sequence_length": 64, "tokens": tokens}},
    }
    (tmp_path / "s.yaml").write_text(yaml.safe_dump(given))
    command = [sys.executable, "-m", "tokenmill", "run", "s.yaml"]
    done = subprocess.run(command, cwd=tmp_path, preexec_fn=capped, capture_output=True, text=True)
    said = done.stdout + done.stderr
    assert done.returncode == 1 and "pack.p.tokens" in said and message in said
    assert "Traceback" not in said and not list(tmp_path.rglob("*.parquet"))
