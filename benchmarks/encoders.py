"""Encoding alone, for each shape of tokenizer: Tokenmill against the reference and two peers.

Each figure is one first pass over the settings' text registers, in a process of its own, in
megabytes a CPU second. Loading is left out, and our audit is included. The ids are compared.
"""

import argparse
import io
import json
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import SCRATCH, load_settings

from tokenmill import Tokenizer
from tokenmill.corpus.discovery import find
from tokenmill.corpus.readers.read import read
from tokenmill.corpus.source import ReadOptions
from tokenmill.settings import settings_from
from tokenmill.tokenizer import components
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.reference import text_model

ENCODE = Path(__file__).absolute().parent / "peers/encode.py"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEERS = {"tokenizers": "tokenizers 1.0", "fastokens": "fastokens"}
SAMPLE_CHARACTERS = 15_000_000
LONG_TEXT = 1_000_000


def trained(sample, **settings):
    return Tokenizer.train(sample, **settings)._definition.json


def published(name, sample):
    return Tokenizer.load(name)._definition.json


def sentencepiece_bpe(sample, **layout):
    """Trained with Llama 2's options. Each way to make a token is a merge, ranked by the token."""
    import sentencepiece

    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line for text in sample for line in text.splitlines()),
        model_writer=file,
        model_type="bpe",
        vocab_size=32000,
        hard_vocab_limit=False,
        byte_fallback=True,
        split_digits=True,
        allow_whitespace_only_pieces=True,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
    vocab = {pieces.id_to_piece(index): index for index in range(len(pieces))}
    halves = ([token[:at], token[at:]] for token in vocab for at in range(1, len(token)))
    merges = [pair for pair in halves if all(half in vocab for half in pair)]
    options = {"type": "BPE", "unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    library = components.splitter(model=options | {"vocab": vocab, "merges": merges}, **layout)
    library.add_special_tokens(["<unk>", "<s>", "</s>"])
    return json.loads(library.to_str())


MARKS = [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
]
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
ROWS = {
    "bpe": trained,
    "superword": partial(trained, model="superword"),
    "smollm2": partial(published, SMOLLM2),
    "smollm2-extended": partial(trained, **{"from": SMOLLM2}, extend=4000, join_marks=True),
    "sentencepiece-normalizer": partial(
        sentencepiece_bpe, normalizer={"type": "Sequence", "normalizers": MARKS}, pre_tokenizer=None
    ),
    "sentencepiece-metaspace": partial(sentencepiece_bpe, normalizer=None, pre_tokenizer=METASPACE),
    **{model: partial(trained, model=model) for model in ("maxmatch", "wordpiece", "unigram")},
    "xlm-r": partial(published, "FacebookAI/xlm-roberta-base"),
    "bert": partial(published, "google-bert/bert-base-uncased"),
}


def documents(path):
    settings = settings_from(load_settings(path))
    for register in settings.registers.values():
        if register.kind == "text":
            for source in find(register.files, "files"):
                for batch in read(source, ReadOptions.of(register, settings)):
                    yield from batch.texts.texts()


def joined(texts):
    """The same text as long documents."""
    whole = "\n".join(texts)
    return [whole[at : at + LONG_TEXT] for at in range(0, len(whole), LONG_TEXT)]


def run(options, tokenizer, encoder, texts="texts", threads=1):
    """None if a peer refuses the tokenizer."""
    python = options.python if encoder in PEERS else sys.executable
    file = tokenizer if encoder in ("tokenmill", "count") else tokenizer.with_suffix(".theirs")
    arguments = [encoder, file, tokenizer.with_name(texts), options.every, threads]
    done = subprocess.run([python, ENCODE, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode and encoder not in PEERS:
        sys.exit(done.stderr)
    print(tokenizer.stem, encoder, (done.stderr or done.stdout).splitlines()[-1], file=sys.stderr)
    return None if done.returncode else json.loads(done.stdout)


def rate(figures):
    return figures["bytes"] / figures["cpu"] / 1e6


def against_others(options, tokenizer):
    ours, reference = (run(options, tokenizer, name) for name in ("tokenmill", "reference"))
    if ours["checksum"] != reference["checksum"]:
        sys.exit(f"{tokenizer.stem}: our ids are not the reference's.")
    cells = [f"{rate(ours):.1f}", f"{rate(reference):.2f}", f"{rate(ours) / rate(reference):.1f}"]
    peers = [run(options, tokenizer, name) for name in PEERS if options.python]
    for peer in peers:
        wrong = " (other ids)" if peer and peer["checksum"] != reference["checksum"] else ""
        cells.append(f"{rate(peer):.1f}{wrong}" if peer else "refused")
    if options.python:
        cells.append(
            f"{rate(ours) / max(map(rate, filter(None, peers))):.2f}" if any(peers) else ""
        )
    if options.threads > 1:
        threaded = run(options, tokenizer, "tokenmill", threads=options.threads)
        cells.append(f"{ours['wall'] / threaded['wall']:.2f}")
    return cells


def counting(options, tokenizer):
    each, long = (rate(run(options, tokenizer, "count", texts)) for texts in ("texts", "long"))
    return [f"{each:.1f}", f"{long:.1f}", f"{each / long:.2f}"]


def show(heads, rows):
    print(f"\n| | {' | '.join(heads)} |\n|---|{'--:|' * len(heads)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def compare(options, folder):
    texts = list(documents(options.settings))[:: options.thin]
    sample = texts[:: max(sum(map(len, texts)) // SAMPLE_CHARACTERS, 1)]
    (folder / "texts").write_bytes(pickle.dumps(texts))
    (folder / "long").write_bytes(pickle.dumps(joined(texts)))
    files = {name: folder / f"{name}.json" for name in options.rows}
    for name, file in files.items():
        definition = Definition(ROWS[name](sample))
        file.write_text(json.dumps(definition.json))
        # Tokenmill keeps text from reaching a special token. The others get a file that does so.
        theirs = definition.json | {"model": text_model(definition)}
        file.with_suffix(".theirs").write_text(json.dumps(theirs))
    heads = ["Tokenmill", "reference", "÷ reference"]
    heads += [*PEERS.values(), "÷ the quicker"] if options.python else []
    heads += [f"speed-up on {options.threads} threads"] if options.threads > 1 else []
    show(heads, {name: against_others(options, file) for name, file in files.items()})
    counted = [name for name in ("bpe", "superword") if name in files]
    heads = ["`count`, each document", "`count`, long texts", "ratio"]
    show(heads, {name: counting(options, files[name]) for name in counted})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("settings")
    parser.add_argument("--python", help="one with peers/requirements-encoders.txt installed")
    parser.add_argument("--every", type=int, default=1, help="the reference takes every nth text")
    parser.add_argument("--thin", type=int, default=1, help="all take only every nth text")
    parser.add_argument("--threads", type=int, default=1, help="time us on so many as well")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    SCRATCH.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SCRATCH, prefix=".bench-") as folder:
        compare(parser.parse_args(), Path(folder))


if __name__ == "__main__":
    main()
