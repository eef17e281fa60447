"""A small project with every kind of shard: grouped files, cut files, Parquet and chat."""

import gzip
import random

import pyarrow as pa
import pyarrow.parquet as pq

from support.awkward_text import awkward_texts
from support.mill import write_jsonl

SETTINGS = {
    "name": "t",
    "validation": 0.1,
    "bins": {"shard_size": "40 kB"},
    "tokenizer": {"vocab_size": 600},
    "registers": {
        "web": {"files": "data/web/*", "budget": "3 kB", "marker": "<|doc|>"},
        "big": {"files": "data/big $x {y}'é/*", "field": "a.b", "budget": "20 kB"},
        "talk": {"files": "data/talk.jsonl", "kind": "chat", "budget": 0},
    },
}


def sentences(seed, count):
    rng = random.Random(seed)
    words = ["".join(rng.choices("aeilmnorstü", k=rng.randint(1, 7))) for _ in range(300)]
    return [" ".join(rng.choices(words, k=rng.randint(1, 40))) + "." for _ in range(count)]


def write_corpus(folder):
    """Returns the documents by register and source."""
    web = {"a.jsonl": sentences(1, 60), "b.jsonl.gz": [*awkward_texts(1, 60, 12), ""]}
    web |= {"c.parquet": ["<|endoftext|> is text", *sentences(2, 20)], "d.jsonl": []}
    for name in ("a.jsonl", "b.jsonl.gz", "d.jsonl"):
        write_jsonl(folder / "data/web" / name, web[name])
    packed = folder / "data/web/b.jsonl.gz"
    packed.write_bytes(gzip.compress(packed.read_bytes(), mtime=0))
    pq.write_table(pa.table({"text": web["c.parquet"]}), folder / "data/web/c.parquet")
    big = sentences(3, 560)
    write_jsonl(folder / "data/big $x {y}'é/it's.jsonl", [{"a": {"b": text}} for text in big])
    lines = iter(sentences(4, 60))
    talks = [
        [{"role": role, "content": next(lines)} for role in ("user", "assistant")]
        for _ in range(30)
    ]
    write_jsonl(folder / "data/talk.jsonl", [{"messages": talk} for talk in talks])
    return {"web": web, "big": {"it's.jsonl": big}, "talk": {"talk.jsonl": talks}}


def changed(settings, **changes):
    """`tokenizer__vocab_size=1` reaches into nested keys."""
    for path, value in changes.items():
        key, _, rest = path.partition("__")
        inner = changed(settings.get(key, {}), **{rest: value}) if rest else value
        settings = settings | {key: inner}
    return settings


def finished_at(folder):
    """When each task last ran."""
    done = folder / "results/.work/t/done"
    return {str(p.relative_to(done))[:-5]: p.stat().st_mtime_ns for p in done.rglob("*.json")}


def redone(folder, before):
    return {task for task, time in finished_at(folder).items() if before.get(task) != time}
