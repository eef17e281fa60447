"""The lab's step-by-step trainers, run by Node, against slow twins."""

import functools
import math
import random
from collections import Counter
from fractions import Fraction
from itertools import pairwise

from tokenizers import models

STEPS, UNKNOWN = 40, "[UNK]"
PROBE = [" abab", "aaaaa", " b", " é𝐀ba", "abzab", " lowest", " newer"]


def corpus(seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices("aaabbé𝐀c", k=rng.randint(1, 7))) for _ in range(25)]
    return " ".join(rng.choices(words, k=45))


CORPORA = ["", "a", "aaaa aaaa aaa", "low low lower newest newest widest", *map(corpus, range(3))]


def pretokens(text):
    """Only a word that has a space before it keeps one."""
    return text.replace(" ", "\n ").splitlines()


def merge_steps(words, score, join):
    """The merges so far, at each step. `max` takes the first of equals, as the lab does."""
    merges = []
    for _ in range(STEPS + 1):
        yield list(merges)
        singles = Counter(symbol for word in words for symbol in word)
        pairs = Counter(pair for word in words for pair in pairwise(word))
        if pairs:
            scores = {(a, b): score(n, singles[a], singles[b]) for (a, b), n in pairs.items()}
            merges.append(max(scores, key=scores.get))
            words = [merged(word, merges[-1], join) for word in words]


def merged(word, pair, join):
    if tuple(word[:2]) == pair:
        return [join(*pair), *merged(word[2:], pair, join)]
    return [word[0], *merged(word[1:], pair, join)] if word else []


def merging_twin(text, spell, score, join, model):
    """Only training is done here. The reference's own model cuts the probe."""
    words = list(map(spell, pretokens(text)))
    for merges in merge_steps(words, score, join):
        learned = list(dict.fromkeys(join(*pair) for pair in merges))
        known = dict.fromkeys([UNKNOWN, *(symbol for word in words for symbol in word), *learned])
        cut = model({token: id for id, token in enumerate(known)}, merges)
        yield {"learned": learned, "cuts": [[token.value for token in cut(w)] for w in PROBE]}


def test_bpe(ask):
    def model(vocab, merges):
        return models.BPE(vocab, merges, unk_token=UNKNOWN).tokenize

    rule = (list, lambda n, a, b: n, lambda a, b: a + b, model)
    assert ask("bpe", CORPORA, PROBE) == [list(merging_twin(text, *rule)) for text in CORPORA]


def test_wordpiece(ask):
    def model(vocab, _):
        return lambda word: models.WordPiece(vocab, unk_token=UNKNOWN).tokenize(word.strip())

    rule = (
        lambda word: ["##" * bool(at) + one for at, one in enumerate(word.strip())],
        lambda n, a, b: Fraction(n, a * b),
        lambda a, b: a + b.removeprefix("##"),
        model,
    )
    assert ask("wordpiece", CORPORA, PROBE) == [list(merging_twin(text, *rule)) for text in CORPORA]


def test_a_long_word_is_cut_for_training(ask):
    whole, cut = ask("bpe", ["ab" * 13, "ab" * 12 + "\nab"], PROBE)
    assert whole == cut


@functools.cache
def all_cuts(word):
    """Those with the longer last piece come first."""
    ends = range(len(word))
    return [(*cut, word[at:]) for at in ends for cut in all_cuts(word[:at])] if word else [()]


def best_cuts(word, costs):
    """Every possible cut with its cost, the cheapest first."""
    cuts = [cut for cut in all_cuts(word) if all(one in costs or len(one) == 1 for one in cut)]
    priced = [(sum(costs.get(one, 100_000) for one in cut), cut) for cut in cuts]
    return sorted(priced, key=lambda entry: entry[0])


def unigram_twin(text):
    words = Counter(pretokens(text))
    spans = [(w, a, b) for w in words.elements() for a in range(len(w)) for b in range(a, len(w))]
    counts = Counter(word[a : b + 1] for word, a, b in spans)
    alphabet = [piece for piece in counts if len(piece) == 1]
    learned = [piece for piece in counts if len(piece) > 1 and counts[piece] > 1]
    learned = sorted(learned, key=lambda piece: -counts[piece] * len(piece))[: 4 * STEPS]
    for _ in range(STEPS + 1):
        total = sum(counts[piece] + 1 for piece in alphabet + learned)
        chances = {piece: (counts[piece] + 1) / total for piece in alphabet + learned}
        costs = {piece: round(-1000 * math.log2(chance)) for piece, chance in chances.items()}
        cuts = [best_cuts(word, costs)[0][1] for word in PROBE]
        cuts = [[piece if piece in costs else UNKNOWN for piece in cut] for cut in cuts]
        yield {"learned": learned, "cuts": cuts}

        counts, loss = Counter(), Counter()
        for word, times in words.items():
            possible = [cut for cut in all_cuts(word) if chances.keys() >= set(cut)]
            options = {cut: math.prod(map(chances.get, cut)) for cut in possible}
            whole = sum(options.values())
            for cut, chance in options.items():
                for piece in cut:
                    counts[piece] += times * chance / whole
            for piece in set().union(*options).intersection(learned):
                without = sum(chance for cut, chance in options.items() if piece not in cut)
                loss[piece] += times * math.log2(whole / without)
        loss = {piece: float(f"{loss[piece]:.6g}") for piece in learned}
        ranked = sorted(learned, key=lambda piece: (loss[piece], -learned.index(piece)))
        weakest = ranked[: min(3, max(0, len(learned) - STEPS))]
        learned = [piece for piece in learned if piece not in weakest]


def test_unigram(ask):
    expected = [list(unigram_twin(text)) for text in CORPORA]
    assert len(expected[-1][0]["learned"]) > len(expected[-1][-1]["learned"]) == STEPS
    assert ask("unigram", CORPORA, PROBE) == expected
