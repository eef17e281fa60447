"""`train.py PEER TEXT VOCAB_SIZE`: byte-level BPE with the GPT-2 split, on one plain file."""

import io
import os
import sys
from pathlib import Path

SPLIT = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def passages(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        while lines := file.readlines(1 << 13):
            yield "".join(lines)


def tokenizers(path, size):
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, min_frequency=2, initial_alphabet=alphabet)
    tokenizer.train_from_iterator(passages(path), trainer)


def rustbpe(path, size):
    import rustbpe

    rustbpe.Tokenizer().train_from_iterator(passages(path), size, pattern=SPLIT)


def gigatoken(path, size):
    import gigatoken

    gigatoken.train_bpe(path, size, [])


def sentencepiece(path, size):
    """Its BPE has a split of its own, and characters with a fallback to bytes."""
    from sentencepiece import SentencePieceTrainer

    SentencePieceTrainer.train(
        input=path,
        model_writer=io.BytesIO(),
        model_type="bpe",
        vocab_size=size,
        byte_fallback=True,
        normalization_rule_name="identity",
        max_sentence_length=1 << 30,  # It would skip longer lines.
        num_threads=len(os.sched_getaffinity(0)),
    )


def gigabpe(path, size):
    import gigabpe

    gigabpe.train_bpe([path], vocab_size=size, pretokenizer="bytelevel", min_frequency=2)


if __name__ == "__main__":
    peers = tokenizers, rustbpe, gigatoken, sentencepiece, gigabpe
    trainers = {peer.__name__: peer for peer in peers}
    trainers[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
