"""Continuing BPE where a published tokenizer stopped.

The sample's words are encoded with the old merges, and then merged further. New merges rank after
all old ones, so every old id keeps its token and every new token can be reached.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain

import numpy as np

from tokenmill.errors import TokenmillError
from tokenmill.settings.pattern import backtracking_refused
from tokenmill.settings.tokenizer import TokenizerSettings
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import BYTE_SYMBOLS, Json, Split
from tokenmill.tokenizer.definition import Definition

_SPACE_MARK = "▁"
# SentencePiece cuts no text, but learns within words and leaves digits single. So does this.
_SENTENCEPIECE_WORDS = Split(digits=1, join_marks=True)
_WORDS_AT_ONCE = 1 << 16
# In a sample with a smaller share of ASCII letters, they are stray names and get no tokens.
MIN_ASCII_SHARE = 0.1


def check(base: Definition, settings: TokenizerSettings) -> None:
    """Refuse all but byte-level and SentencePiece-style BPE, and marks that cannot be joined."""
    json, model = base.json, base.json["model"]
    if model["type"] != "BPE":
        what = f"a {model['type']} tokenizer"
    elif model["continuing_subword_prefix"] or model["end_of_word_suffix"]:
        what = "a BPE that marks the middle or the end of a word"
    elif _is_byte_level(json) or _SPACE_MARK in str([json["normalizer"], json["pre_tokenizer"]]):
        if settings.join_marks:
            with_joined_marks(base)
        return
    else:
        what = "a BPE of another kind"
    raise TokenmillError(
        f"extend: {settings.origin} is {what}, and only byte-level and SentencePiece-style BPE "
        "can be extended. `added_tokens` works with any tokenizer."
    )


def with_joined_marks(base: Definition) -> Definition:
    """Return the tokenizer with a split that keeps combining marks inside words."""

    def joined(step: Json) -> Json:
        if step["type"] == "ByteLevel" and step["use_regex"]:
            # Behind a split of ours, ByteLevel would add its space to each pre-token.
            raise TokenmillError(
                "join_marks: this tokenizer sets add_prefix_space, which works only with the split "
                "that is built into it. Remove this key."
            )
        regex = step.get("pattern", {}).get("Regex")
        return step | {"pattern": {"Regex": components.with_marks(regex)}} if regex else step

    steps = components.explicit_steps(base.json["pre_tokenizer"])
    changed = list(map(joined, steps))
    if changed == steps:
        return base
    return replace(base, json=base.json | {"pre_tokenizer": components.sequence(*changed)})


def loading_warnings(base: Definition, settings: TokenizerSettings) -> list[str]:
    """Warn where `transformers` would put the old split back."""
    if not settings.join_marks or components.recognize(base.json["pre_tokenizer"]) != Split(
        "qwen3"
    ):
        return []
    return [
        "In the folder of a model of type qwen2, AutoTokenizer undoes join_marks and gives other "
        "ids. Load the tokenizer there with PreTrainedTokenizerFast.from_pretrained."
    ]


def extend(
    base: Definition, settings: TokenizerSettings, batches: Iterable[Ragged], threads: int
) -> Definition:
    """Return the tokenizer with up to `settings.extend` tokens learned from the texts."""
    check(base, settings)
    if settings.join_marks:
        base = with_joined_marks(base)
    words, weights = _count(base.json, batches, threads)
    tokens, merges = _learn(base, words, weights, settings)
    ids = {token: index for index, token in enumerate(tokens, base.vocab_size)}
    model = components.with_vocab(base.json["model"], base.added | ids)
    return replace(base, json=base.json | {"model": model | {"merges": model["merges"] + merges}})


def _is_byte_level(json: Json) -> bool:
    return any(step["type"] == "ByteLevel" for step in components.steps(json["pre_tokenizer"]))


def _in_byte_symbols(text: bytes) -> str:
    return text.decode("latin-1").translate(BYTE_SYMBOLS)


def _count(json: Json, batches: Iterable[Ragged], threads: int) -> tuple[list[str], Array]:
    """The distinct words as the model sees them, with their counts."""
    from tokenmill.tokenizer.kernels.split import padded
    from tokenmill.tokenizer.training.count import count_texts, count_words

    split = components.recognize(json["pre_tokenizer"])
    if split and json["normalizer"] in (None, components.normalizer("nfc")):
        words, weights = count_texts(
            batches, split, "nfc" if json["normalizer"] else "none", threads
        )
        return [_in_byte_symbols(bytes(word)) for word in words.views()], weights
    library = components.splitter(json["normalizer"], json["pre_tokenizer"])

    @backtracking_refused()
    def pieces(batch: Ragged) -> list[str]:
        texts = batch.texts()
        if library.normalizer:
            texts = list(map(library.normalizer.normalize_str, texts))
        if not library.pre_tokenizer:
            return texts
        return [
            piece for text in texts for piece, _ in library.pre_tokenizer.pre_tokenize_str(text)
        ]

    def cut(batch: Ragged) -> list[tuple[Array, Array]]:
        found = Ragged.from_texts(pieces(batch))
        return [(padded(found.values), found.offsets)]

    if _is_byte_level(json):
        words, weights = count_words(batches, cut, threads)
        return words.texts(), weights
    plain = (
        Ragged.from_texts([p.replace(_SPACE_MARK, " ") for p in pieces(each)]) for each in batches
    )
    words, weights = count_texts(plain, _SENTENCEPIECE_WORDS, "none", threads)
    return [word.replace(" ", _SPACE_MARK) for word in words.texts()], weights


def _learn(
    base: Definition, words: list[str], weights: Array, settings: TokenizerSettings
) -> tuple[list[str], list[list[str]]]:
    """The new tokens in the order of their ids, and the merges that make them."""
    from tokenmill.tokenizer.kernels.pairs import lay_out
    from tokenmill.tokenizer.training.strategy import merger_for

    missing = _missing_characters(base, words, weights)
    allowed = _token_filter(
        base, settings, _ascii_share(base.json, words, weights) >= MIN_ASCII_SHARE
    )
    # Symbols are numbered as the ids are, then the missing characters, then the merges.
    numbers = {char: index for index, char in enumerate(missing, base.vocab_size)}
    spelling = {index: token for token, index in (base.vocab | numbers).items()}
    known = base.vocab_size + len(missing)
    # An ASCII character is one token in any case, and a new id would only change old texts.
    waiting = [char for char in reversed(missing) if not char.isascii() and allowed(char)]
    symbols = np.arange(known)
    symbols[[numbers[char] for char in missing.keys() - waiting]] = -1
    encoded = _encode(base.json["model"], numbers, words)
    wanted = min(settings.extend or 0, len(encoded.values) + len(missing))
    array = lay_out(encoded, weights, np.stack([symbols] * 2), known + wanted)
    merger = merger_for("bpe", array, settings.min_frequency)
    made: dict[str, list[str] | None] = {}

    def admit_characters(count: int) -> None:
        """A character is at least as frequent as any pair with it, so it gets its id first."""
        while waiting and missing[waiting[-1]] >= count:
            made[waiting.pop()] = None

    while len(made) < wanted and (pair := merger.best()):
        halves = [spelling[pair[0]], spelling[pair[1]]]
        if allowed(token := "".join(halves)):
            spelling[known] = token
            admit_characters(merger.merge(*pair, known))
            made[token], known = halves, known + 1
    admit_characters(max(settings.min_frequency, 1))
    tokens = list(made)[:wanted]
    return tokens, [merge for token in tokens if (merge := made[token])]


def _missing_characters(base: Definition, words: list[str], weights: Array) -> dict[str, int]:
    """The characters that the model has no token for, with their counts, most frequent first."""
    lacking = set(chain.from_iterable(words)).difference(base.json["model"]["vocab"])
    counts: Counter[str] = Counter()
    for word, weight in zip(words, weights.tolist(), strict=True):
        if not lacking.isdisjoint(word):
            for char in filter(lacking.__contains__, word):
                counts[char] += weight
    return dict(sorted(counts.items(), key=lambda entry: (-entry[1], entry[0])))


def _encode(model: Json, characters: dict[str, int], words: list[str]) -> Ragged:
    tokenizer = components.splitter(None, None, model | {"vocab": model["vocab"] | characters})
    parts = [Ragged(np.empty(0, np.uint32), offsets_of([]))]
    for start in range(0, len(words), _WORDS_AT_ONCE):
        rows = [
            row.ids for row in tokenizer.encode_batch_fast(words[start : start + _WORDS_AT_ONCE])
        ]
        ids = np.fromiter(chain.from_iterable(rows), np.uint32)
        parts.append(Ragged(ids, offsets_of(list(map(len, rows)))))
    return Ragged.concatenate(parts)


def _ascii_share(json: Json, words: list[str], weights: Array) -> float:
    """The share of the sample's bytes that are ASCII letters."""
    plain = Ragged.from_texts([word.replace(_SPACE_MARK, " ") for word in words])
    letters = offsets_of((plain.values | 0x20) - np.uint8(ord("a")) < 26)
    sizes = np.array(list(map(len, words))) if _is_byte_level(json) else plain.lengths
    return int(np.diff(letters[plain.offsets]) @ weights) / max(int(sizes @ weights), 1)


def _token_filter(
    base: Definition, settings: TokenizerSettings, ascii_too: bool
) -> Callable[[str], bool]:
    """A token must be new, and hold no added token, which is cut out before the model runs."""
    added = [*base.added, *settings.new_special_tokens, *settings.added_tokens]
    ascii_symbols = {_SPACE_MARK, *map(chr, range(128))}
    if _is_byte_level(base.json):
        added, ascii_symbols = (
            [_in_byte_symbols(token.encode()) for token in added],
            {*BYTE_SYMBOLS[:128]},
        )
    contains_added = re.compile("|".join(map(re.escape, added)) or "(?!)").search

    def allowed(token: str) -> bool:
        is_new = token not in base.vocab and not contains_added(token)
        return is_new and (ascii_too or not ascii_symbols.issuperset(token))

    return allowed
