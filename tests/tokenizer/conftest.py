import functools
import json

import pytest
import tokenizers

from support.awkward_text import awkward_texts
from tokenmill.settings.tokenizer import SPECIAL_TOKENS
from tokenmill.tokenizer import components
from tokenmill.tokenizer.definition import Definition


@functools.cache
def _trained(split):
    empty = {"type": "BPE", "vocab": {}, "merges": []}
    bare = {"pre_tokenizer": components.pre_tokenizer(split), "model": empty}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(bare))
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=1500,
        special_tokens=list(SPECIAL_TOKENS),
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(awkward_texts(0, 1500), trainer)
    return tokenizer.to_str()


@pytest.fixture
def library():
    """Makes a small byte-level BPE with none of our code."""

    def make(split="gpt2", *, nfc=False, added=()):
        tokenizer = tokenizers.Tokenizer.from_str(_trained(split))
        tokenizer.normalizer = tokenizers.normalizers.NFC() if nfc else None
        tokenizer.add_tokens(list(added))
        return tokenizer

    return make


@pytest.fixture
def define():
    return lambda tokenizer: Definition(json.loads(tokenizer.to_str()), "<|endoftext|>", "<|pad|>")


@pytest.fixture
def expect():
    """The ids that a tokenizer of the library gives when special tokens stay text."""

    def ids(tokenizer, texts):
        tokenizer.encode_special_tokens = True
        return [found.ids for found in tokenizer.encode_batch(texts, add_special_tokens=False)]

    return ids


@pytest.fixture
def encode():
    from tokenmill.storage.ragged import Ragged

    def ids(encoder, texts, by=None):
        """With `by`, that backend must encode all the text, or at least the given share of it."""
        before, rows = encoder.bytes_by_backend.copy(), Ragged.from_texts(texts)
        found = encoder.encode(rows)
        if by:
            backend, share = (by, 1) if isinstance(by, str) else by
            done = encoder.bytes_by_backend - before
            assert done[backend] >= share * len(rows.values) > 0, done
        encoder.finish()
        assert found.values.dtype == encoder.dtype
        return [found.row(row).tolist() for row in range(found.rows)]

    return ids
