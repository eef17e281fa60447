"""Holding an imported SentencePiece model or tekken.json to the library that it was made for."""

import io

import pytest
import sentencepiece

from support.awkward_text import awkward_texts
from tokenmill import Tokenizer

# Beside the usual: what normalization tables compose, and what `Precompiled` alone gets wrong.
TEXTS = [*awkward_texts(4, 500), "ｶﾞ ª\u0301 Ａ\u0301 ﬁ\u0301 ㄱㅏ ～", "\u0628\u0651\u064e", "\x01"]
TEXTS += [
    "\U00011935\U00011930",
    "a\u034f\ufe00\u034f",
    " " * 70,
    "[REF] [INST] <s> <unk>",
    "##<0x41>",
]


def train(folder, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(awkward_texts(3, 300)),
        model_writer=model,
        **{"vocab_size": 500, "hard_vocab_limit": False, "num_threads": 1, "minloglevel": 2},
        **options,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return folder / "tokenizer.model"


def assert_like_sentencepiece(path):
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(path))
    ours = Tokenizer.load(path)
    assert ours.vocab_size == theirs.vocab_size()
    pairs = zip(ours.encode_batch(TEXTS), map(theirs.encode, TEXTS), strict=True)
    others = [pair for pair in pairs if pair[0] != pair[1]]
    # SentencePiece adds a Unigram's scores up in 32 bits, so its rounding decides a tie.
    assert len(others) <= len(TEXTS) // 20
    for found, expected in others:
        assert theirs.decode(found) == theirs.decode(expected)
        scores = [sum(map(theirs.get_score, ids)) for ids in (found, expected)]
        assert scores[0] == pytest.approx(scores[1], abs=1e-4)
    return len(others)


def assert_like_mistral_common(path):
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    theirs, ours = Tekkenizer.from_file(path), Tokenizer.load(path)
    assert (ours.vocab_size, ours.eos_id) == (theirs.n_words, theirs.eos_id)
    assert ours.special_tokens == {
        theirs.id_to_piece(i): i for i in range(theirs.num_special_tokens)
    }
    assert ours.encode_batch(TEXTS) == [theirs.encode(text, False, False) for text in TEXTS]
    assert ours.lossless
