"""Byte-level BPE from counted pre-tokens, with the ids and merges of the reference's trainer."""

import numpy as np

from tokenmill.config.model import TokenizerSettings
from tokenmill.tokenizer.shape import BYTE_SYMBOLS, Json
from tokenmill.train.cells import lay_out
from tokenmill.train.counts import Counts
from tokenmill.train.merge import Merger
from tokenmill.train.vocabulary import reserved_tokens, tokenizer_json


def learn(counts: Counts, settings: TokenizerSettings) -> Json:
    """The `tokenizer.json`. Its vocabulary is short if the sample runs out of pairs."""
    tokens = list(dict.fromkeys(reserved_tokens(settings) + sorted(BYTE_SYMBOLS)))
    vocab = {token: index for index, token in enumerate(tokens)}
    merger = _merger(counts, vocab, settings)
    del counts  # Frees the table, if the caller kept no name for it.
    merges = []
    while len(vocab) < settings.vocab_size and (pair := merger.best()):
        left, right = tokens[pair[0]], tokens[pair[1]]
        merges.append((left, right))
        # Text that is merged whole always gets there by the same steps, so a token can exist
        # already only as a reserved one. That is in no word yet, and the merge takes its id.
        if left + right not in vocab:
            vocab[left + right] = len(tokens)
            tokens.append(left + right)
        merger.merge(*pair, vocab[left + right])
    return tokenizer_json(settings, vocab, merges)


def _merger(counts: Counts, vocab: dict[str, int], settings: TokenizerSettings) -> Merger:
    alphabet = np.array([vocab[symbol] for symbol in BYTE_SYMBOLS], np.int64)
    limit = len(vocab) + min(max(settings.vocab_size - len(vocab), 0), len(counts.words.values))
    cells = lay_out(counts.words, counts.weights, alphabet, limit)
    # A guess at a count well below the last merge's. A wrong one costs time only.
    floor = int(counts.weights.sum()) // (32 * limit)
    return Merger(cells, settings.min_frequency, floor)
