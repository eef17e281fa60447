import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import tokenizers

from support.awkward_text import awkward_texts
from tokenmill.tokenizer import components


@pytest.fixture(scope="session")
def ask():
    """`ask(name, *arguments)` calls a function of answer.mjs."""
    if not shutil.which("node"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("these tests need `node` on PATH")

    def ask_(name, *arguments):
        command = ["node", Path(__file__).with_name("answer.mjs"), name]
        given = json.dumps(arguments).encode()
        return json.loads(subprocess.check_output(command, input=given))

    return ask_


@pytest.fixture(scope="session")
def trained():
    """`trained(split, normalizer)` is a new reference tokenizer that knows awkward text well."""

    @functools.cache
    def model():
        # Learned with no split, so that a missed cut shows in the ids.
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False, use_regex=False)
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=3000,
            special_tokens=["<|endoftext|>", "<|pad|>", "<|user|>"],
            initial_alphabet=list(components.BYTE_SYMBOLS),
            show_progress=False,
        )
        # The reference alone would let merges arrive at a special token, so none may spell one.
        texts = [text.replace("|>", "|!") for text in awkward_texts(0, 3000, 8)]
        tokenizer.train_from_iterator(texts, trainer)
        return tokenizer.to_str()

    def trained_(split="gpt2", normalizer="none", **options):
        whole = json.loads(model())
        whole["pre_tokenizer"] = components.pre_tokenizer(split)
        whole["normalizer"] = components.normalizer(normalizer)
        whole["model"] |= options
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(whole))
        tokenizer.encode_special_tokens = True
        return tokenizer

    return trained_
