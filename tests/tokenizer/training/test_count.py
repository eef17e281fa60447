import random
from collections import Counter

import numpy as np
import pytest
from tokenizers import normalizers, pre_tokenizers

from support import make_characters
from support.awkward_text import awkward_texts
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import BYTE_SYMBOLS, PATTERNS, Split
from tokenmill.tokenizer.kernels import characters, split
from tokenmill.tokenizer.kernels.counts import Counts
from tokenmill.tokenizer.kernels.word_table import WordCounter
from tokenmill.tokenizer.training import count
from tokenmill.tokenizer.training.count import count_texts

SPLITS = ["gpt2", *PATTERNS]
BYTES = {symbol: byte for byte, symbol in enumerate(BYTE_SYMBOLS)}
SCALARS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]


def as_dict(counts):
    table = dict(zip(map(bytes, counts.words.views()), counts.weights.tolist(), strict=True))
    assert len(table) == counts.words.rows
    return table


def reference_counts(texts, pretokenizer, normalizer="none"):
    tokenizer = components.splitter(
        components.normalizer(normalizer),
        (pretokenizer if isinstance(pretokenizer, Split) else Split(pretokenizer)).pre_tokenizer(),
    )
    if tokenizer.normalizer:
        texts = map(tokenizer.normalizer.normalize_str, texts)
    cut = tokenizer.pre_tokenizer.pre_tokenize_str
    pieces = Counter(piece for text in texts for piece, _ in cut(text))
    return {bytes(map(BYTES.get, piece)): times for piece, times in pieces.items()}


def batched(texts, size):
    return (Ragged.from_texts(texts[at : at + size]) for at in range(0, len(texts), size))


def dense_texts(seed, alphabet, count, longest):
    rng = random.Random(seed)
    return ["".join(rng.choices(alphabet, k=rng.randint(0, longest))) for _ in range(count)]


@pytest.mark.parametrize("normalizer", ["none", "nfc"])
@pytest.mark.parametrize("pretokenizer", SPLITS)
def test_counts_equal_the_reference_on_awkward_text(pretokenizer, normalizer):
    texts = awkward_texts(1, 1500)
    counts = count_texts(batched(texts, 400), pretokenizer, normalizer, 2)
    assert as_dict(counts) == reference_counts(texts, pretokenizer, normalizer)


@pytest.mark.parametrize("pretokenizer", SPLITS)
def test_short_documents_of_every_class_split_as_in_the_reference(pretokenizer):
    texts = dense_texts(2, "''  \u3000\n\r/!sSſrelLǅ日ʰ\u0301\u03011٣😀", 15000, 9)
    counts = count_texts(batched(texts, 15000), pretokenizer, "none", 1)
    assert as_dict(counts) == reference_counts(texts, pretokenizer)


VARIANTS = [
    *(Split(name, digits) for name in SPLITS for digits in (1, 2, 3)),
    *(Split(name, join_marks=True) for name in SPLITS),
    Split(digits=1, join_marks=True),
    Split(digits_first=True),
    Split(digits_first=True, join_marks=True),
    Split(pattern=r"\p{L}+|\s*\d|x*"),
]


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: "-".join(map(str, variant[:4])))
def test_varied_splits_equal_the_reference_and_are_recognized(variant):
    letters = "''  \u3000\n/!sSl日\u0301\u0301111٣½😀\U00011de0\U00016ff6"
    texts = [*dense_texts(7, letters, 2500, 9), *awkward_texts(8, 40)]
    expected = reference_counts(texts, variant)
    assert as_dict(count_texts(batched(texts, 999), variant, "none", 2)) == expected
    found = components.recognize(variant.pre_tokenizer())
    assert found is None if variant.pattern else found.regex == variant.regex
    if variant.digits:
        numbers = (sum(map(str(word, "utf-8").count, "1٣½")) for word in expected)
        assert max(numbers) == variant.digits


def test_marks_are_joined_as_qwen_joined_them():
    assert components.with_marks(PATTERNS["qwen3"]) == PATTERNS["qwen3.5"]
    assert components.with_marks(r"\[\p{L}[\]\p{L}]") == r"\[[\p{L}\p{M}][\]\p{L}\p{M}]"


def test_the_digit_classes_are_those_of_the_references_digits_step():
    pieces = pre_tokenizers.Digits(True).pre_tokenize_str("--".join(["", *SCALARS[:0x20000], ""]))
    digits = [ord(piece) for piece, _ in pieces if len(piece) == 1]
    assert digits == np.flatnonzero(characters.table("digit_classes") == characters.NUMBER).tolist()


@pytest.mark.slow
def test_the_tables_hold_what_the_reference_says_of_every_code_point():
    assert characters.DATA.read_text() == make_characters.render()
    texts = Ragged.from_texts(SCALARS)
    kinds = split.look_up(split.padded(texts.values), "classes")[: len(texts.values)]
    expected = make_characters.classes()[list(map(ord, SCALARS))]
    assert np.array_equal(kinds, np.repeat(expected, texts.lengths))


@pytest.mark.parametrize("chunk", [1, 5, 1024])
def test_nfc_in_chunks_equals_nfc_of_the_whole(monkeypatch, chunk):
    monkeypatch.setattr(count, "NFC_CHUNK", chunk)
    unstable = list(map(chr, np.flatnonzero(characters.table("unstable"))))
    composed = "éệǖΐ가각ொஔ\u0cca"
    parts = normalizers.NFD().normalize_str(composed)
    texts = dense_texts(3, [*unstable, *(composed + parts + "a \u07fd") * 60], 3000, 20)
    texts.append(normalizers.NFD().normalize_str("".join(SCALARS[:0x3000])))
    expected = list(map(normalizers.NFC().normalize_str, texts))
    assert count.to_nfc(Ragged.from_texts(texts)).texts() == expected


@pytest.mark.parametrize(("threads", "size"), [(1, 5000), (2, 7), (8, 100)])
def test_threads_and_batches_do_not_change_the_counts(monkeypatch, threads, size):
    monkeypatch.setattr(count, "WORDS_PER_THREAD", 300)
    monkeypatch.setattr(split, "CHUNK", 97)
    texts = ["", *awkward_texts(4, 1000), "", ""]
    counts = count_texts(batched(texts, size), "gpt2", "none", threads)
    assert as_dict(counts) == reference_counts(texts, "gpt2")


def test_the_word_table_counts_like_a_counter():
    rng = random.Random(5)
    words = [bytes(rng.choices(b"\0\xff", k=rng.randint(1, 26))) for _ in range(100_000)]
    weights = [rng.randrange(1, 2**40) for _ in words]
    expected = Counter()
    for word, weight in zip(words, weights, strict=True):
        expected[word] += weight
    table, rows = WordCounter(), Ragged.from_bytes(words)
    for times in (1, 2):
        table.add(split.padded(rows.values), rows.offsets, np.array(weights))
        assert as_dict(table.counts()) == {word: n * times for word, n in expected.items()}


@pytest.mark.parametrize("pretokenizer", SPLITS)
def test_huge_runs_are_single_pretokens(pretokenizer):
    texts = [" " * 5_000_000, "a" * 1_000_000, "A" * 1_000_000]
    counts = count_texts(batched(texts, 3), pretokenizer, "none", 1)
    assert as_dict(counts) == {text.encode(): 1 for text in texts}


def test_an_error_in_the_batches_reaches_the_caller():
    def batches():
        yield Ragged.from_texts(["a b"])
        raise OSError("unreadable")

    with pytest.raises(OSError, match="unreadable"):
        count_texts(batches(), "gpt2", "none", 3)


@pytest.mark.parametrize("texts", [[], awkward_texts(6, 50)])
def test_counts_survive_a_file(tmp_path, texts):
    count_texts(batched(texts, 9), "gpt2", "none", 2).save(tmp_path / "counts")
    assert as_dict(Counts.load(tmp_path / "counts")) == reference_counts(texts, "gpt2")
