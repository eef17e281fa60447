"""A result folder with figures, made without Snakemake from tokenizers that the reference built."""

import json

import msgspec
import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from tokenmill.layout import ShardResult, Totals
from tokenmill.report import page
from tokenmill.report.recommendation import Recommendation
from tokenmill.results.metrics import Figures
from tokenmill.steps.sample import SampleResult
from tokenmill.steps.stats import judge as step
from tokenmill.steps.stats.plan import MeasureSpec, RegisterSpec
from tokenmill.steps.tokenize.statistics import ShardStatistics
from tokenmill.storage.ragged import Ragged, offsets_of
from tokenmill.storage.tables import SAMPLE, repeated, write_table
from tokenmill.store import Store
from tokenmill.tasks import Outcome, Task, TaskContext
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder

EOS = "<|endoftext|>"


def bpe(merges=(), specials=(EOS,)):
    """The special tokens come first, then the 256 bytes, then the merges."""
    tokens = [*specials, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    vocab = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    tokenizer = Tokenizer(models.BPE(vocab, [tuple(pair) for pair in merges]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(specials))
    return tokenizer


def wordpiece(*pieces):
    vocab = {token: index for index, token in enumerate([EOS, "[UNK]", *pieces])}
    tokenizer = Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens([EOS, "[UNK]"])
    return tokenizer


def sentencepiece(*pieces):
    """A Unigram model that, like XLM-R, splits at whitespace before it marks each word's start."""
    tokenizer = Tokenizer(models.Unigram([(each, -1.0) for each in (EOS, "<unk>", *pieces)], 1))
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens([EOS, "<unk>"])
    return tokenizer


def save(root, tokenizers):
    for folder, tokenizer in tokenizers.items():
        Definition(json.loads(tokenizer.to_str()), EOS).write(root / folder, merges=False)


def judge(root, tokenizers, registers, sampled=None, engine="reference", origin="trained"):
    """`registers` maps names to splits to texts, and `sampled` to bytes. Returns the advice.

    Of a register that is sampled or has held-out text, all training text counts as in the sample.
    """
    save(root, tokenizers)
    encoder = Encoder(Definition.load(root / "tokenizer"), "reference")
    results = {f"sample/{name}": SampleResult(size, 1) for name, size in (sampled or {}).items()}
    specs, samples = {}, []
    for index, (name, splits) in enumerate(registers.items()):
        results[f"bins/{name}"] = _bin(encoder, splits, root / f"{index}.npz")
        sample = f"sample/{name}" if f"sample/{name}" in results else None
        specs[name] = RegisterSpec((f"bins/{name}",), sample, "evaluation" in splits)
        if "train" in splits and (sample or "validation" in splits):
            samples.append(f"{index}/{name.replace('/', '')}.parquet")
            _sample(root / samples[-1], splits["train"])
    upstream = {name: Outcome(result=msgspec.to_builtins(each)) for name, each in results.items()}
    task = Task(
        inputs={
            "statistics": [f"{index}.npz" for index in range(len(registers))],
            "sample": samples,
            "tokenizers": [f"{folder}/tokenizer.json" for folder in tokenizers],
        },
        needs={"totals": [f"bins/{name}" for name in registers]},
        outputs={
            "examples": ["examples.json"],
            "metrics": [f"stats/{name}.json" for name in ("compression", "vocabulary", "corpus")],
        },
    )
    context = TaskContext(Store(root), task, upstream, engine)
    step.judge_tokenizers.run(context, MeasureSpec(specs, origin))
    return context.warnings


def _sample(path, texts):
    with write_table(path, SAMPLE) as table:
        table.write(Ragged.from_texts(texts), repeated("s", len(texts)), np.arange(len(texts)))


def _bin(encoder, splits, path):
    statistics, totals = ShardStatistics(encoder.definition.vocab_size), {}
    for split, documents in splits.items():
        texts = Ragged.from_texts(documents)
        ids = encoder.encode(texts)
        rows = Ragged(np.insert(ids.values, ids.offsets[1:], 0), offsets_of(ids.lengths + 1))
        statistics.add(split, texts, rows)
        totals[split] = Totals(bytes=len(texts.values), tokens=len(ids.values))
    statistics.save(path)
    return ShardResult(totals, {}, "reference")


def read(root, name):
    return json.loads((root / "stats" / f"{name}.json").read_bytes())


def draw_page(root, examples, manifest, lock, warnings, options):
    """The page of the figures under `root`."""
    figures = Figures.load([*root.glob("stats/*.json"), examples])
    pastes = {folder: {"tokenizer": {}} for folder in figures.compression.folders}
    answer = Recommendation(root, figures, manifest["settings"], pastes, options.model_size)
    main = Definition.load(root / "tokenizer")
    return page.render(main, figures, answer, manifest, lock, warnings, options)
