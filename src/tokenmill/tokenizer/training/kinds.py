"""A trainer for each line of `settings.kinds.KINDS`. All but Unigram learn by merging pairs."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from tokenmill.errors import listing
from tokenmill.settings.kinds import SUPERWORD_MB
from tokenmill.settings.tokenizer import UNK, TokenizerSettings
from tokenmill.settings.types import MB
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import BYTE_SYMBOLS, Json
from tokenmill.tokenizer.kernels.counts import Counts
from tokenmill.tokenizer.training.trainer import BaseTrainer, Batches, Learned, TrainingData

# The reference's longest match is worse than quadratic in a word's length, so words are cut.
LONGEST_PIECE = 128
# The share of the merges that stay within pre-tokens. docs/choosing.md has the measurement.
ORDINARY_PERCENT = 60
# Without a limit, licence headers and other boilerplate become single tokens.
MAX_WORDS = 4
SUPERWORD_TEXT = SUPERWORD_MB * MB
_BLOCK = 1 << 16
_WORD = re.compile("[^" + "".join(BYTE_SYMBOLS[byte] for byte in b" \t\r\n") + "]+")


class BpeTrainer(BaseTrainer):
    """Byte-level BPE, with the ids and merges of the `tokenizers` trainer."""

    prefix = ""  # before a token that continues a word

    def learn(self, data: TrainingData) -> Learned:
        """Merge pairs until the vocabulary is full, in the library if the engine asks for that."""
        if self.settings.trains_in_library(data.engine):
            from tokenmill.tokenizer.training import reference

            return reference.learn(data.batches, self)
        from tokenmill.tokenizer.training.learn import Learner

        counts = self.counts(data)
        learner = Learner(self, counts, self.prefix)
        array = learner.lay_out_bytes(counts)
        del counts
        # A named split cuts each special token's text apart, but a user's may not.
        learner.merge(array, self.size, self.allows if self.settings.pattern else bool)
        return Learned(learner.vocab, learner.merges)

    def allows(self, token: str) -> bool:
        """Say whether a merge may make this token."""
        return token not in self._specials

    @cached_property
    def _specials(self) -> set[str]:
        return set(self.settings.specials)

    def counts(self, data: TrainingData) -> Counts:
        """Return the counted words that the merges are learned from."""
        return data.counts()

    def first_tokens(self) -> list[str]:
        """Return the special and added tokens. One that would decode to other bytes is refused."""
        components.check_decodes(self.settings.added_tokens)
        return super().first_tokens()

    def pre_tokenizer(self) -> Json:
        """Return the split, followed by the spelling of bytes as symbols."""
        return self.split.pre_tokenizer()

    def alphabet(self) -> list[str]:
        """Return the 256 byte symbols."""
        return sorted(BYTE_SYMBOLS)

    def tokenizer_json(self, learned: Learned) -> Json:
        """Return the file for `size` tokens. A larger vocabulary is cut down to its first ones."""
        vocab, merges, _ = learned
        first, skip = set(self.first_tokens()), len(self.prefix)
        # How many merges it takes to get each token that is new.
        ends = [0, *(at for at, (a, b) in enumerate(merges, 1) if a + b[skip:] not in first)]
        if (spare := min(len(vocab) - self.size, len(ends) - 1)) >= 0:
            size = len(vocab) - spare
            vocab = {token: index for token, index in vocab.items() if index < size}
            merges = merges[: ends[-1 - spare]]
        return super().tokenizer_json(Learned(vocab, merges))

    def decoder(self) -> Json:
        """Return the step that turns symbols back into bytes."""
        return components.byte_level(use_regex=True)

    def model(self, learned: Learned) -> Json:
        """Return the BPE model with these tokens and merges."""
        return {
            "type": "BPE",
            "dropout": None,
            "unk_token": UNK if self.settings.oov == "approximation" else None,
            "continuing_subword_prefix": None,
            "end_of_word_suffix": None,
            "fuse_unk": False,
            "byte_fallback": False,
            "ignore_merges": False,
            "vocab": learned.vocab,
            "merges": [list(pair) for pair in learned.merges],
        }

    def reachable_specials(self, model: Json) -> Iterable[str]:
        """Return the special tokens that a byte or a merge spells."""
        made = {*BYTE_SYMBOLS, *map("".join, model["merges"])}
        return filter(made.__contains__, self.settings.special_tokens)


class MaxMatchTrainer(BpeTrainer):
    """The vocabulary of BPE, encoded by longest match."""

    cuts = f".{{1,{LONGEST_PIECE}}}"
    set_apart = b""  # the bytes that `cuts` makes pre-tokens of their own

    def counts(self, data: TrainingData) -> Counts:
        """Return the counted words, cut as the saved pre-tokenizer will cut them."""
        from tokenmill.tokenizer.training.count import cut_words

        return cut_words(data.counts(), self.set_apart, LONGEST_PIECE)

    def pre_tokenizer(self) -> Json:
        """Return BPE's pre-tokenizer, followed by the cuts that keep words short."""
        usual = super().pre_tokenizer()
        return components.sequence(
            *usual.get("pretokenizers", [usual]), components.split(self.cuts)
        )

    def model(self, learned: Learned) -> Json:
        """Return a WordPiece model, which is how the library does a longest match."""
        return {
            "type": "WordPiece",
            "unk_token": UNK,  # The format demands one, even with every byte in the vocabulary.
            "continuing_subword_prefix": self.prefix,
            "max_input_chars_per_word": LONGEST_PIECE,
            "vocab": learned.vocab,
        }

    def reachable_specials(self, model: Json) -> Iterable[str]:
        """Return the special tokens that can stand inside one pre-token."""
        for token in self.settings.special_tokens:
            bare = token.removeprefix(self.prefix) or token
            if set(bare) <= set(BYTE_SYMBOLS):
                text = bytes(map(BYTE_SYMBOLS.index, bare)).decode(errors="replace")
                if self.in_a_pretoken(text, bare):
                    yield token


class WordPieceTrainer(MaxMatchTrainer):
    """Longest match, with `##` before each token that continues a word."""

    prefix = "##"
    # A word that began with ## would be taken for a continuation.
    cuts = f"#|[^#]{{1,{LONGEST_PIECE}}}"
    set_apart = b"#"

    def decoder(self) -> Json:
        """Drop each token's `##`, and then turn symbols back into bytes."""
        bare = {"type": "Replace", "pattern": {"Regex": f"^{self.prefix}"}, "content": ""}
        return {"type": "Sequence", "decoders": [bare, super().decoder()]}


class SuperwordTrainer(BpeTrainer):
    """Ordinary merges first, then merges across spaces and punctuation, as in SuperBPE."""

    def learn(self, data: TrainingData) -> Learned:
        """Merge within words up to the switch, and within whole phrases after it."""
        from tokenmill.tokenizer.training.learn import Learner

        counts = data.counts()
        size = int(counts.words.lengths @ counts.weights)
        learner = Learner(self, counts)
        start = len(learner.vocab)
        switch = start + (self.size - start) * ORDINARY_PERCENT // 100
        learner.merge(learner.lay_out_bytes(counts), switch, self.allows)
        del counts
        texts = _every_nth_block(max(-(-size // SUPERWORD_TEXT), 1), data.batches())
        phrases = learner.encoder()(self.count(texts, data.threads, phrases=True))
        learner.merge(phrases, self.size, self.allows)
        return Learned(learner.vocab, learner.merges)

    def allows(self, token: str) -> bool:
        """Say whether a merge may make this token, which must not have too many words."""
        return super().allows(token) and len(_WORD.findall(token)) <= MAX_WORDS

    def pre_tokenizer(self) -> Json:
        """Return a split that cuts out only numbers."""
        numbers = components.split(self.split.numbers)
        return components.sequence(numbers, components.byte_level(use_regex=False))


def _every_nth_block(nth: int, batches: Iterable[Ragged]) -> Iterator[Ragged]:
    """The texts that start in every `nth` block of the sample, however it is batched."""
    before = 0
    for batch in batches:
        yield batch.take(np.flatnonzero((before + batch.offsets[:-1]) // _BLOCK % nth == 0))
        before += len(batch.values)


class ParityTrainer(BpeTrainer):
    """BPE whose later merges each go to the language that needs most tokens."""

    def learn(self, data: TrainingData) -> Learned:
        """Merge on the whole sample for the `pooled` share, and then language by language."""
        from tokenmill.tokenizer.training.learn import Learner
        from tokenmill.tokenizer.training.strategy import FollowingMerger, ParityMerger

        settings, counts = self.settings, data.counts()
        learner = Learner(self, counts)
        start = len(learner.vocab)
        switch = start + int((self.size - start) * settings.pooled)
        learner.merge(learner.lay_out_bytes(counts), switch, self.allows)
        encode = learner.encoder(len(counts.words.values))
        del counts

        def follower(batches: Batches) -> FollowingMerger:
            return FollowingMerger(
                encode(self.count(batches(), data.threads)), settings.min_frequency
            )

        def steering(texts: Ragged) -> FollowingMerger:
            return follower(lambda: [texts])

        balancer = ParityMerger(
            {name: follower(language.sample) for name, language in data.languages.items()},
            {name: steering(language.translations) for name, language in data.languages.items()},
        )
        learner.grow(balancer, self.size, self.allows)
        if spent := [f"{name} (after {balancer.served[name]:,})" for name in balancer.exhausted]:
            self.warnings.append(
                f"Parity ran out of merges for {listing(spent)}. Raise the budgets of the "
                "registers with that `language`, or add text to them."
            )
        return Learned(learner.vocab, learner.merges)


def trainer_for(settings: TokenizerSettings) -> BaseTrainer:
    """Return the trainer of the kind that these settings ask for."""
    if settings.model == "unigram":
        from tokenmill.tokenizer.training.unigram import UnigramTrainer

        return UnigramTrainer(settings)
    merging = {
        "bpe": BpeTrainer,
        "maxmatch": MaxMatchTrainer,
        "wordpiece": WordPieceTrainer,
        "superword": SuperwordTrainer,
        "parity": ParityTrainer,
    }
    return merging[settings.kind_name](settings)
