"""Unigram over characters, trained by `sentencepiece` on the counted pre-tokens.

That library gives spaces, tabs, line ends and a few symbols meanings of its own. So it never sees
the real characters: each has a harmless stand-in, and the pieces are translated back.
"""

import io
import re
import tempfile
from collections import Counter
from collections.abc import Iterable
from itertools import chain

import numpy as np
import xxhash

from tokenmill.settings.kinds import UNIGRAM_THREADS
from tokenmill.settings.tokenizer import UNK
from tokenmill.storage.ragged import Ragged, offsets_of
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import Json
from tokenmill.tokenizer.kernels.characters import CODE_POINTS
from tokenmill.tokenizer.kernels.counts import Counts
from tokenmill.tokenizer.training.kinds import LONGEST_PIECE
from tokenmill.tokenizer.training.trainer import BaseTrainer, Learned, TrainingData

# The library's time and memory grow with the bytes of distinct text that it is given. It gets
# this many for every 32,768 tokens.
MAX_DISTINCT = 8_000_000
# With byte fallback, the rarest characters that make up one in so many are left to the bytes.
_RARE_ONE_IN = 2000
# Scores are multiples of this, so that their sums are exact and their last bits never matter.
_STEP = 2**-8
# Candidates for each place in the vocabulary.
_SEEDS = 2
_BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
_STAND_INS = (range(0x3F, 0x7F), range(0x100, 0x2000), range(0x10000, CODE_POINTS))
_LEFT_OUT = " "
_PIECE = re.compile(f"[^{_LEFT_OUT}]{{1,{LONGEST_PIECE}}}")
_OPTIONS: Json = {
    "input_format": "tsv",
    "model_type": "unigram",
    "hard_vocab_limit": False,
    "bos_id": -1,
    "eos_id": -1,
    "character_coverage": 1.0,
    "max_sentencepiece_length": LONGEST_PIECE,
    "normalization_rule_name": "identity",
    "add_dummy_prefix": False,
    "remove_extra_whitespaces": False,
    "split_by_whitespace": False,
    "split_by_unicode_script": False,
    "split_by_number": False,
    "shuffle_input_sentence": False,
    "num_threads": UNIGRAM_THREADS,
    "minloglevel": 2,
}


class UnigramTrainer(BaseTrainer):
    """Unigram over characters, with bytes or the unknown token for the rare ones."""

    def learn(self, data: TrainingData) -> Learned:
        """Choose the pieces and their scores."""
        scores = self._scores(data.counts())
        vocab = {token: index for index, token in enumerate(scores)}
        return Learned(vocab, scores=list(scores.values()))

    def alphabet(self) -> list[str]:
        """Return the byte tokens, if rare characters fall back to them."""
        return _BYTES if self.settings.oov == "split" else []

    def pre_tokenizer(self) -> Json:
        """Return the split alone, since the pieces are spelt in characters."""
        return components.split(self.split.regex)

    def model(self, learned: Learned) -> Json:
        """Return the Unigram model with these pieces and scores."""
        return {
            "type": "Unigram",
            "unk_id": learned.vocab[UNK],
            "vocab": [list(entry) for entry in zip(learned.vocab, learned.scores, strict=True)],
            "byte_fallback": self.settings.oov == "split",
        }

    def decoder(self) -> Json:
        """Return the steps that turn byte tokens back into characters."""
        return {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]}

    def reachable_specials(self, model: Json) -> Iterable[str]:
        """Return the special tokens that spell a byte token, or can stand inside one pre-token."""
        specials = self.settings.special_tokens
        return (token for token in specials if token in _BYTES or self.in_a_pretoken(token, token))

    def _scores(self, counts: Counts) -> dict[str, float]:
        size, oov = self.size, self.settings.oov
        scores = dict.fromkeys(self.first_tokens() + self.alphabet(), 0.0)
        room = max(size - len(scores), 0)
        seen = _characters(counts)
        if alphabet := _alphabet(seen, room * 3 // 4, oov):
            stand_ins = dict(zip(alphabet, map(chr, chain(*_STAND_INS)), strict=False))
            counts = _subsample(counts, MAX_DISTINCT * -(-size // 32768))
            words = _words(counts, dict.fromkeys(seen, _LEFT_OUT) | stand_ins)
            back = {ord(stand_in): code for code, stand_in in stand_ins.items()}
            for piece, score in _train(words, _seeds(words, _SEEDS * room), room):
                scores[piece.translate(back)] = round(score / _STEP) * _STEP
        return scores


def _characters(counts: Counts) -> dict[int, int]:
    """How often each code point occurs, the most frequent first."""
    totals, step = np.zeros(CODE_POINTS, np.int64), 1 << 16
    for start in range(0, counts.words.rows, step):
        values, offsets = counts.words.slice(start, start + step)
        codes = np.frombuffer(values.tobytes().decode().encode("utf-32-le"), "<u4")
        weights = counts.weights[start : start + step].repeat(np.diff(offsets))
        np.add.at(totals, codes, weights[values & 0xC0 != 0x80])
    codes = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
    return dict(zip(codes.tolist(), totals[codes].tolist(), strict=True))


def _alphabet(seen: dict[int, int], most: int, oov: str) -> list[int]:
    if oov == "split":
        running = np.cumsum([0, *seen.values()])
        most = min(most, int(running.searchsorted(running[-1] - running[-1] // _RARE_ONE_IN)))
    return list(seen)[:most]


def _subsample(counts: Counts, size: int) -> Counts:
    """Of the words rarer than a threshold, a hash picks a few to stand for all, without bias."""
    words, weights = counts
    threshold = 1
    while words.lengths @ np.minimum(weights, threshold) > size * threshold:
        threshold *= 2
    if threshold == 1:
        return counts
    hashes = (xxhash.xxh32_intdigest(words.row(row).data) for row in range(words.rows))
    kept = np.flatnonzero(np.fromiter(hashes, np.int64, words.rows) % threshold < weights)
    return Counts(words.take(kept), np.maximum(weights[kept], threshold))


def _words(counts: Counts, stand_ins: dict[int, str]) -> dict[str, int]:
    """The words in stand-ins, sorted, because the order of the counts is an accident."""
    pieces = Counter(set(stand_ins.values()) - {_LEFT_OUT})
    for word, weight in zip(counts.words.texts(), counts.weights.tolist(), strict=True):
        for piece in _PIECE.findall(word.translate(stand_ins)):
            pieces[piece] += weight
    return dict(sorted(pieces.items()))


def _seeds(words: dict[str, int], size: int) -> dict[str, int]:
    """Candidate pieces with their counts, from BPE merges.

    The library's own search ignores the words' counts. It is also slower, and compresses worse.
    """
    from tokenmill.tokenizer.kernels.pairs import lay_out
    from tokenmill.tokenizer.training.merge import Merger

    codes = np.frombuffer("".join(words).encode("utf-32-le"), "<u4")
    alphabet, values = np.unique_inverse(codes)
    rows = Ragged(values.astype(np.uint32), offsets_of(list(map(len, words))))
    pieces, size = list(map(chr, alphabet)), min(size, len(codes) + len(alphabet))
    same = np.stack([np.arange(len(pieces))] * 2)
    merger = Merger(lay_out(rows, np.array(list(words.values())), same, size), 2, 0)
    seeds = {}
    while len(pieces) < size and (pair := merger.best()):
        pieces.append(pieces[pair[0]] + pieces[pair[1]])
        seeds[pieces[-1]] = merger.merge(*pair, len(pieces) - 1)
    return seeds


def _train(words: dict[str, int], seeds: dict[str, int], size: int) -> list[tuple[str, float]]:
    import sentencepiece

    model = io.BytesIO()
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.writelines(f"{piece}\t{count}\n" for piece, count in seeds.items())
        file.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(f"{word}\t{count}" for word, count in words.items()),
            seed_sentencepieces_file=file.name,
            model_writer=model,
            vocab_size=size + 1,  # Its own unknown piece comes first.
            **_OPTIONS,
        )
    trained = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [(trained.id_to_piece(id), trained.get_score(id)) for id in range(1, len(trained))]
