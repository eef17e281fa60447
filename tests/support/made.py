"""Made-up bins, and the pack and export stages run on them in this process."""

import json
import random
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
from msgspec.structs import replace

from support import in_process
from tokenmill.corpus.source import Source
from tokenmill.layout import Layout, Shard
from tokenmill.settings.model import BinSettings, Settings
from tokenmill.settings.packs import pack_mode
from tokenmill.settings.registers import Register
from tokenmill.settings.types import SPLITS
from tokenmill.steps.shard_inputs import hashing_task
from tokenmill.storage import tables
from tokenmill.storage.ragged import Ragged, id_dtype, offsets_of
from tokenmill.store import Store
from tokenmill.tasks import Outcome, flatten
from tokenmill.tokenizer.components import BYTE_SYMBOLS
from tokenmill.tokenizer.definition import Definition

EOS, PAD = 256, 257


class Document(NamedTuple):
    register: str
    source: str
    row: int
    ids: tuple
    masks: tuple | None = None
    split: str = "train"

    @property
    def origin(self):
        return self.register, self.source, self.row


def documents(register, count, longest=40, *, seed=0, top=255, sources=3):
    """Registers whose names start with `chat` hold conversations."""
    rng = random.Random(f"{register} {seed}")
    made = []
    for number in range(count):
        length = rng.randint(2, rng.choice([longest, max(2, longest // 4)]))
        ids = (*rng.choices(range(top - 255, top + 1), k=length - 1), EOS)
        masks = (*rng.choices([0, 1], k=length - 1), 1) if register.startswith("chat") else None
        split = "validation" if rng.random() < 0.1 else "train"
        source = f"part {number % sources}.jsonl"
        made.append(Document(register, source, number // sources, ids, masks, split))
    return sorted(made)


def ragged(rows, dtype):
    values = np.array([value for row in rows for value in row], dtype)
    return Ragged(values, offsets_of([len(row) for row in rows]))


def write_tokenizer(root, vocab_size, pad):
    """Ids below 256 are bytes."""
    specials = {"<|endoftext|>": EOS, "<|pad|>": PAD}
    vocab = {symbol: byte for byte, symbol in enumerate(BYTE_SYMBOLS)} | specials
    if vocab_size > len(vocab):
        vocab["last"] = vocab_size - 1
    tokenizer = {
        "added_tokens": [{"id": i, "content": t, "special": True} for t, i in specials.items()],
        "decoder": {"type": "ByteLevel"},
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    }
    Definition(tokenizer, "<|endoftext|>", pad).write(root / "tokenizer", merges=False)
    (root / "tokenizer/chat_template.jinja").write_text("{{ raise_exception('None.') }}")


def write_shard(root, shard, docs, dtype):
    for split in SPLITS:
        rows = [doc for doc in docs if doc.split == split]
        columns = [ragged([doc.ids for doc in rows], dtype)]
        if shard.chat:
            columns.append(ragged([doc.masks for doc in rows], np.uint8))
        columns.append(Ragged.from_texts([doc.source for doc in rows]))
        columns.append(np.array([doc.row for doc in rows], np.int64))
        schema = tables.bin_schema(dtype, masks=shard.chat)
        path = "{folder}/{0}/{register}/{shard}.parquet".format(split, **shard.wildcards)
        with tables.write_table(root / path, schema) as writer:
            writer.write(*columns)


def as_given(settings):
    """Settings as a user could have written them, for a layout that no file describes."""
    return {"registers": {name: {"files": name} for name in settings.registers}}


def make_bins(root, docs, *, per_shard=50, vocab_size=258, pad="<|pad|>", parts=1, **settings):
    """`parts` is about how many files a pack of all the documents gets."""
    write_tokenizer(root, vocab_size, pad)
    registers, sources, shards = {}, {}, {}
    for name in sorted({doc.register for doc in docs}):
        own = [doc for doc in docs if doc.register == name]
        chat = own[0].masks is not None
        registers[name] = Register(kind="chat" if chat else "text")
        sources[name] = [Source(s, s, 10**6, "") for s in sorted({doc.source for doc in own})]
        shards[name] = []
        for start in range(0, len(own), per_shard):
            part = own[start : start + per_shard]
            used = tuple(s for s in sources[name] if any(doc.source == s.name for doc in part))
            size = 4 * sum(len(doc.ids) for doc in part)
            shards[name].append(Shard(name, f"{start:06d}", used, size, chat))
            write_shard(root, shards[name][-1], part, id_dtype(vocab_size))
    bins = BinSettings(shard_size=4 * sum(len(doc.ids) for doc in docs) // parts + 1)
    packs = settings.get("pack", {})
    settings["pack"] = {n: replace(p, mode=pack_mode(p, registers)) for n, p in packs.items()}
    settings = Settings(name="made", registers=registers, bins=bins, validation=0.1, **settings)
    return Layout(settings, sources, shards, vocab_size, root, as_given(settings))


def run(root, layout):
    """Run both stages, with specs and results through JSON as in a job; return the warnings."""
    hashes = {source.name: source.name for source in flatten(layout.sources)}
    upstream, warnings = {hashing_task(s): Outcome(sha256=hashes) for s in layout.all_shards}, []
    for task in in_process.planned(layout, "pack", "export").values():
        warnings += in_process.call(root, task, upstream).warnings
        paths = (*task.paths, *flatten(task.inputs))
        assert all(Store(root).file(path).is_file() for path in paths)
    return warnings


def build(root, docs, pack, **options):
    """Make the pack `p` of these documents; return the warnings."""
    return run(root, make_bins(root, docs, pack={"p": pack}, **options))


def rows(root, split="train", pack="p"):
    paths = sorted((root / "packed" / pack / split).glob("*.parquet"))
    return [row for path in paths for row in pq.read_table(path).to_pylist()]


def pieces(root, split="train", pack="p"):
    """Origin, offset, ids and masks of every piece in the order of the stream."""
    sources = json.loads((root / "packed" / pack / "sources.json").read_text())
    for row in rows(root, split, pack):
        at = 0
        names = ("seq_lengths", "source_ids", "source_rows", "source_offsets")
        for length, source, number, offset in zip(*map(row.get, names), strict=True):
            origin = sources[source]["register"], sources[source]["source"], number
            masks = row.get("assistant_masks", [])[at : at + length]
            yield origin, offset, tuple(row["input_ids"][at : at + length]), tuple(masks)
            at += length


def drawn(root, docs, split="train"):
    """The documents in the order of their first pieces, after checking every piece's tokens."""
    by_origin = {doc.origin: doc for doc in docs}
    order, covered = [], Counter()
    for origin, offset, ids, _ in pieces(root, split):
        assert ids and ids == by_origin[origin].ids[offset : offset + len(ids)]
        covered.update((origin, offset + at) for at in range(len(ids)))
        if not offset:
            order.append(by_origin[origin])
    whole = Counter((doc.origin, at) for doc in order for at in range(len(doc.ids)))
    assert covered <= whole
    assert (whole - covered).total() == stats(root)[split]["unlabelled_tokens"]
    return order


def stats(root, pack="p"):
    return json.loads((root / f"stats/pack/{pack}.json").read_text())


def artefacts(root):
    paths = [path for top in ("packed", "export", "stats") for path in (root / top).rglob("*")]
    return {str(path.relative_to(root)): path.read_bytes() for path in paths if path.is_file()}
