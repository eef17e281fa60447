"""Parity against a twin that follows docs/training-algorithm.md and recounts everything."""

import random
from collections import Counter
from itertools import pairwise

import pytest

from tokenmill.settings import tokenizer_settings
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.components import splitter
from tokenmill.tokenizer.training import merge, run
from tokenmill.tokenizer.training.trainer import Language

ALPHABETS = {"aa": "abc ", "bb": "bcddd ", "cc": "éñ語a ", "dd": "xy "}


def text(rng, language, size):
    return "".join(rng.choices(ALPHABETS[language], k=size))


def slow_parity(start, samples, translations, settings):
    split = splitter(None, start["pre_tokenizer"]).pre_tokenizer.pre_tokenize_str
    tokens = list(start["model"]["vocab"])[:262]

    def words(content):
        return [list(map(tokens.index, piece)) for piece, _ in split(content)]

    def best(some):
        counts = Counter(pair for word in some for pair in pairwise(word))
        ranked = sorted((-n, pair) for pair, n in counts.items() if n >= settings.min_frequency)
        return ranked[0][1] if ranked else None

    def apply(pair):
        for some in (*samples.values(), *translations.values()):
            for word in some:
                for at in range(len(word) if pair[0] in word else 0):
                    if tuple(word[at : at + 2]) == pair:
                        word[at : at + 2] = [len(tokens)]
        tokens.append(tokens[pair[0]] + tokens[pair[1]])

    samples, translations = ({k: words(v) for k, v in d.items()} for d in (samples, translations))
    switch = 262 + int((settings.vocab_size - 262) * settings.pooled)
    while len(tokens) < switch and (pair := best([w for some in samples.values() for w in some])):
        apply(pair)
    left, spent = sorted(translations), []
    while len(tokens) < settings.vocab_size and left:
        language = max(left, key=lambda name: sum(map(len, translations[name])))
        if pair := best(samples[language]):
            apply(pair)
        else:
            left.remove(language)
            spent.append(language)
    return tokens, spent


@pytest.mark.parametrize("seed", range(16))
def test_parity_equals_its_twin_and_names_a_language_that_runs_out(monkeypatch, seed):
    monkeypatch.setattr(merge, "SPARE_PLACES", 0)
    rng = random.Random(seed)
    samples = {name: text(rng, name, rng.choice([0, 30, 600, 900])) for name in ALPHABETS}
    translations = {name: text(rng, name, rng.randint(80, 120)) for name in ["aa", "bb", "cc"]}
    keys = {"pooled": rng.choice([0, 0.25, 0.5]), "min_frequency": rng.choice([1, 2, 3])}
    settings = tokenizer_settings(
        {"strategy": "parity", "translations": "x", "vocab_size": 340, **keys}
    )
    languages = {
        name: Language(lambda n=name: [Ragged.from_texts([samples[n]])], Ragged.from_texts([same]))
        for name, same in translations.items()
    }
    everything = [Ragged.from_texts(list(samples.values()))]
    data = run.data_of(
        lambda: everything, settings, rng.choice(["fast", "reference"]), seed % 3 + 1
    )
    ((definition, warnings),) = run.train(data._replace(languages=languages), [settings])
    tokens, spent = slow_parity(definition.json, samples, translations, settings)
    assert list(definition.json["model"]["vocab"]) == tokens
    assert [name for name in ALPHABETS if f"{name} (after" in "".join(warnings)] == sorted(spent)
