"""Conversations to ids and masks, against `apply_chat_template` in a loop, on one core.

Both have their tokenizer loaded. Only Tokenmill's time includes reading the files, making masks
and auditing. The ids must be equal.
"""

import argparse
import os
import statistics
import sys
import time
from itertools import pairwise
from pathlib import Path

import transformers

from tokenmill.chat.encoder import ChatEncoder
from tokenmill.corpus.readers.read import read
from tokenmill.corpus.source import ReadOptions, Source
from tokenmill.settings import tokenizer_settings
from tokenmill.tokenizer.encoding.encoder import Encoder
from tokenmill.tokenizer.loading import origin


def batches(paths):
    for path in paths:
        source = Source(path.name, str(path), path.stat().st_size, "")
        yield from read(source, ReadOptions("chat", "messages", tools="tools"))


def tokenmill(definition, template, paths):
    """Seconds, reading included, and the ids. A new encoder has no words in its cache."""
    encoder = Encoder(definition)
    encoder.load()
    chat = ChatEncoder(encoder, template)
    first = next(batches(paths))
    chat.encode(first.select(first.rows == first.rows[0]))  # loads what the audits need
    start = time.process_time()
    found = [chat.encode(batch)[0].ids for batch in batches(paths)]
    chat.encoder.finish()
    seconds = time.process_time() - start
    return seconds, [ids.values[a:b].tolist() for ids in found for a, b in pairwise(ids.offsets)]


def reference(auto, template, talks):
    """Seconds, for conversations that are read already, and the ids."""
    start = time.process_time()
    found = [
        auto.apply_chat_template(talk.messages, talk.tools, chat_template=template).input_ids
        for talk in talks
    ]
    return time.process_time() - start, found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, help="rows with `messages`")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--template", type=Path, help="a .jinja file, in place of the model's")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    settings = tokenizer_settings({"from": given.tokenizer})
    files = origin.locate(settings).files
    definition = origin.load(settings, files)
    # `AutoTokenizer` may rebuild the split from the model's class, and then differs from the file.
    auto = transformers.PreTrainedTokenizerFast.from_pretrained(files["tokenizer.json"].parent)
    template = given.template.read_text() if given.template else definition.template
    talks = [talk for batch in batches(given.files) for talk in batch.conversations]
    times = []
    for _ in range(given.repeats):
        ours, found = tokenmill(definition, template, given.files)
        theirs, expected = reference(auto, template, talks)
        if found != expected:
            sys.exit("The ids differ.")
        times.append((ours, theirs, theirs / ours))
    ours, theirs, ratio = map(statistics.median, zip(*times, strict=True))
    print(f"{len(talks):,} conversations: {ours:.2f} s, and {theirs:.2f} s in the loop")
    print(f"apply_chat_template / Tokenmill: {ratio:.1f}")


if __name__ == "__main__":
    main()
