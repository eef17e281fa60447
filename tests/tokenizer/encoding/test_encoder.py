import json
import random

import numpy as np
import pytest
import tokenizers
from tokenizers import AddedToken, normalizers, pre_tokenizers

from support import code_points
from support.awkward_text import PIECES, awkward_texts
from tokenmill.errors import TokenmillError
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer import components
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding import encoder as encoder_module
from tokenmill.tokenizer.encoding import gigatoken_backend, guarded
from tokenmill.tokenizer.encoding.cuts import Cutter
from tokenmill.tokenizer.encoding.encoder import Encoder
from tokenmill.tokenizer.encoding.gigatoken_backend import (
    DISPUTED_POINTS,
    GigatokenBackend,
    disputed_rows,
    may_be_disputed,
)
from tokenmill.tokenizer.encoding.reference import Reference

SPLITS = code_points.SPLITS
# Awkward text has rows with a disputed code point, which are left to the reference.
MOSTLY_GIGATOKEN = "gigatoken", 0.25


def undisputed(texts):
    """So that the fast encoder itself gets every text."""
    return [text.translate(dict.fromkeys(DISPUTED_POINTS)) for text in texts]


@pytest.fixture
def no_audit(monkeypatch):
    """The audit would cut the texts, and turn a failure into an error that shows less."""
    monkeypatch.setattr(guarded.Audit, "_windows", lambda self, texts: [])


@pytest.mark.parametrize("nfc", [False, True])
@pytest.mark.parametrize("split", SPLITS)
def test_fast_ids_equal_the_reference(split, nfc, library, define, encode, expect, no_audit):
    tokenizer = library(split, nfc=nfc, added=["<think>", "K;", "é日"][: 3 if nfc else 1])
    texts = ["", *awkward_texts(1, 300), *undisputed(awkward_texts(2, 1200)), ""]
    texts += ["<think>\u0338", "\u212a\u037e", "e\u0301日", "ʕAa", "a\u07fd\u0334"]
    encoder = Encoder(define(tokenizer))
    if nfc:
        # Those two are matched after normalizing, which is the library's default.
        assert [t["normalized"] for t in encoder.definition.json["added_tokens"][-2:]] == [True] * 2
    assert (encoder.engine, encoder.reason) == ("fast", "")
    assert encode(encoder, texts, by=MOSTLY_GIGATOKEN) == expect(tokenizer, texts)


def test_nfc_neither_makes_nor_breaks_an_added_token(library, define, encode, expect, no_audit):
    added = [AddedToken(token, normalized=False) for token in ("<think>", "OK")]
    tokenizer = library("qwen3", nfc=True, added=added)
    texts = ["<think>\u0338", "O\u212a", "OK e\u0301"]
    encoder = Encoder(define(tokenizer))
    assert encode(encoder, texts, by="reference") == expect(tokenizer, texts)
    others = ["<think> OK", "e\u0301"]
    assert encode(encoder, others, by="gigatoken") == expect(tokenizer, others)


def test_only_the_rows_with_a_disputed_code_point_go_to_the_reference(
    library, define, encode, expect
):
    tokenizer, texts = library("o200k"), ["the mill", "aʕAa", "", "日本"]
    encoder = Encoder(define(tokenizer))
    assert encode(encoder, texts) == expect(tokenizer, texts)
    assert encoder.bytes_by_backend == {"gigatoken": 14, "reference": 5}


@pytest.mark.slow
def test_every_code_point_that_the_engines_class_differently_is_disputed():
    assert code_points.disagreements() == DISPUTED_POINTS


def test_disputed_rows_are_found_at_any_place():
    points = [*DISPUTED_POINTS[:60], *(point + 1 for point in DISPUTED_POINTS[::40]), 0x1F600]
    texts = [f"{'é' * index}{chr(point)}" for index, point in enumerate(points)]
    texts += ["a" * shift + "\u088f" for shift in range(2**18 - 3, 2**18 + 1)]
    expected = [row for row, text in enumerate(texts) if ord(text[-1]) in DISPUTED_POINTS]
    assert disputed_rows(Ragged.from_texts(texts)).tolist() == expected
    for text in texts[-4:]:
        assert disputed_rows(Ragged.from_texts([text])).tolist() == [0]


@pytest.mark.parametrize("seed", range(12))
def test_vocabularies_in_any_order_and_with_dead_ends(seed, encode, expect, no_audit):
    rng = random.Random(seed)
    tokens, merges = list("abc"), []
    while len(merges) < 20:
        pair = rng.choices(tokens, k=2)
        if pair not in merges and len("".join(pair)) < 7:
            merges.append(pair)
            tokens.append("".join(pair))
    tokens = list(dict.fromkeys([*components.BYTE_SYMBOLS, *tokens, "abc", "cab", "bb"]))
    rng.shuffle(tokens)
    rng.shuffle(merges)
    vocab = {token: index for index, token in enumerate(tokens)}
    model = {"type": "BPE", "vocab": vocab, "merges": merges, "ignore_merges": seed % 2 == 0}
    tokenizer = tokenizers.Tokenizer.from_str(
        json.dumps({"pre_tokenizer": components.pre_tokenizer("gpt2"), "model": model})
    )
    texts = ["".join(rng.choices("abc", k=rng.choice([2, 3, 5, 20, 300]))) for _ in range(100)]
    encoder = Encoder(Definition(json.loads(tokenizer.to_str())))
    assert encode(encoder, texts, by="gigatoken") == expect(tokenizer, texts)


def after(step):
    return pre_tokenizers.Sequence([step, pre_tokenizers.ByteLevel(False)])


OTHER_SHAPES = [
    ("pre_tokenizer", pre_tokenizers.ByteLevel(add_prefix_space=True), "pre-tokenizer"),
    ("pre_tokenizer", pre_tokenizers.ByteLevel(False, use_regex=False), "pre-tokenizer"),
    ("pre_tokenizer", after(pre_tokenizers.Digits(False)), "pre-tokenizer"),
    ("pre_tokenizer", after(pre_tokenizers.Metaspace()), "pre-tokenizer"),
    ("pre_tokenizer", after(pre_tokenizers.Metaspace(prepend_scheme="first")), "pre-tokenizer"),
    ("pre_tokenizer", after(pre_tokenizers.Metaspace(split=False)), "pre-tokenizer"),
    ("pre_tokenizer", after(pre_tokenizers.Whitespace()), "pre-tokenizer"),
    ("normalizer", normalizers.NFKC(), "normalizer"),
    ("normalizer", normalizers.Strip(), "normalizer"),
    ("normalizer", normalizers.BertNormalizer(), "normalizer"),
    ("added", [AddedToken("the", single_word=True)], "surrounds"),
    ("added", [AddedToken("the", rstrip=True)], "surrounds"),
]


@pytest.mark.parametrize("added", [["ab", "ba"], ["user"], ["  ", "    "]])
def test_added_tokens_that_overlap_are_kept_from_gigatoken(added, library, define, encode, expect):
    tokenizer, texts = library(added=added), awkward_texts(3, 150)
    encoder = Encoder(define(tokenizer))
    encoder.load()
    assert encode(encoder, texts, by="kernels") == expect(tokenizer, texts)


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_threads_give_the_same_ids(engine, library, define, encode, expect, monkeypatch):
    monkeypatch.setitem(encoder_module.LIMITS, "gigatoken", encoder_module.Limits(1 << 15, 1, 8))
    tokenizer, texts = library("qwen3", nfc=True), ["", *undisputed(awkward_texts(8, 3000)), ""]
    encoder = Encoder(define(tokenizer), engine, threads=3)
    backend = "gigatoken" if engine == "fast" else engine
    assert encode(encoder, texts, by=backend) == expect(tokenizer, texts)
    assert len(encoder._guarded) == (3 if engine == "fast" else 0)


@pytest.mark.parametrize("nfc", [False, True])
def test_one_text_at_a_time_has_the_same_guards(nfc, library, define, expect, monkeypatch):
    monkeypatch.setattr(guarded, "LEAST", guarded.WINDOW)
    tokenizer, texts = library("o200k", nfc=nfc), [*awkward_texts(9, 1500, pieces=6), ""]
    encoder = Encoder(define(tokenizer))
    assert [encoder.encode_one(t.encode()).tolist() for t in texts] == expect(tokenizer, texts)
    assert encoder.bytes_by_backend["gigatoken"] > encoder.bytes_by_backend["reference"] > 0
    assert all(may_be_disputed(chr(point).encode()) for point in DISPUTED_POINTS)


def test_one_text_at_a_time_is_still_audited(library, define, monkeypatch):
    encoder, right = Encoder(define(library())), GigatokenBackend.encode_one
    for _ in range(1000):
        encoder.encode_one(b"the abab 12 " * 10)

    def wrong(*arguments):
        ids = right(*arguments)
        return ids ^ (ids < 1000)

    monkeypatch.setattr(GigatokenBackend, "encode_one", wrong)
    with pytest.raises(TokenmillError, match="disagree"):
        for _ in range(100):
            encoder.encode_one(b"the abab 12 " * 10)


@pytest.mark.parametrize(("part", "value", "reason"), OTHER_SHAPES)
def test_other_shapes_run_on_the_reference(
    part, value, reason, library, define, encode, expect, monkeypatch
):
    tokenizer = library(added=value if part == "added" else ())
    if part != "added":
        setattr(tokenizer, part, value)
    monkeypatch.setattr(encoder_module, "PIECE", 1)
    encoder, texts = Encoder(define(tokenizer)), [*awkward_texts(3, 150), "so the end is a b"]
    assert encoder.engine == "reference"
    assert reason in encoder.reason
    assert encode(encoder, texts, by="reference") == expect(tokenizer, texts)


@pytest.mark.parametrize("nfc", [False, True])
@pytest.mark.parametrize("varied", [False, True])
@pytest.mark.parametrize("split", SPLITS)
def test_cutting_at_every_cut_changes_no_id(split, varied, nfc, library, define, expect):
    tokenizer = library(split, nfc=nfc, added=["<think>"] if nfc else ["a a", "1.2"])
    if varied:
        parts = components.Split(split, digits=2, join_marks=True).pre_tokenizer()
        tokenizer.pre_tokenizer = components.splitter(None, parts).pre_tokenizer
    rng, pieces = random.Random(4), [*PIECES, *' \r\n,.;:"+、。，あ語' * 3, "a a", "1.2"]
    texts = ["".join(rng.choices(pieces, k=40)) for _ in range(300)]
    cut = Cutter(define(tokenizer)).pieces(Ragged.from_texts(texts), 1)
    assert cut.rows > 3 * len(texts)
    whole, parts = expect(tokenizer, texts), expect(tokenizer, cut.texts())
    assert np.array_equal(np.concatenate(parts), np.concatenate(whole))


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_long_documents_and_long_words(engine, library, define, encode, expect):
    tokenizer = library("qwen3", nfc=True)
    texts = ["".join(awkward_texts(5, 2500)), "", " " * 140_000 + "a", "ab" * 70_000, "x"]
    by = MOSTLY_GIGATOKEN if engine == "fast" else engine
    assert encode(Encoder(define(tokenizer), engine), texts, by) == expect(tokenizer, texts)


@pytest.mark.parametrize(
    ("start", "limit"),
    [(1, gigatoken_backend.HARMLESS_SIZE), (10**9, 10**9 + gigatoken_backend.HARMLESS_GROWTH)],
)
def test_a_fresh_instance_takes_over_when_memory_has_grown(
    start, limit, library, define, encode, monkeypatch
):
    monkeypatch.setattr(gigatoken_backend, "RENEW_AFTER", 100)
    monkeypatch.setattr(gigatoken_backend, "LOOK_EVERY", 1)
    memory = [start]
    monkeypatch.setattr(gigatoken_backend, "_resident", lambda: memory[0])
    encoder, texts = Encoder(define(library())), undisputed(awkward_texts(6, 20))

    def instance():
        assert encode(encoder, texts, by="gigatoken") == expected
        return encoder._guarded[0]._backend._tokenizer

    expected = encode(encoder, texts)
    first = instance()
    memory[0] = limit
    assert instance() is first
    memory[0] += 1
    assert instance() is not first


def test_a_fresh_instance_takes_over_after_much_text(library, define, encode, expect, monkeypatch):
    tokenizer, texts = library(), ["the mill grinds"] * 10
    monkeypatch.setattr(gigatoken_backend, "RENEW_BY", 800)
    encoder, instances = Encoder(define(tokenizer)), []
    for _ in range(7):
        assert encode(encoder, texts, by="gigatoken") == expect(tokenizer, texts)
        instances.append(encoder._guarded[0]._backend._tokenizer)
    assert [instances.index(instance) for instance in instances] == [0, 0, 0, 3, 3, 3, 6]


def prose(size, rows):
    words = np.random.default_rng(0).choice([b"the ", b"abab ", b"12, ", b"a\n"], size // 3)
    text = np.frombuffer(b"".join(words.tolist())[:size], np.uint8)
    return Ragged(text, np.linspace(0, size, rows + 1).astype(np.int64))


@pytest.mark.parametrize("rows", [1, 2000])
@pytest.mark.parametrize("wrong_from", [0.0, 0.5, 0.93])
def test_the_audit_fails_when_the_fast_encoder_is_wrong(
    rows, wrong_from, library, define, monkeypatch
):
    right = GigatokenBackend.encode

    def wrong(self, texts):
        ids, lost = right(self, texts)
        start = int(len(ids.values) * wrong_from)
        ids.values[start : start + len(ids.values) // 15] ^= 1
        return ids, lost

    monkeypatch.setattr(GigatokenBackend, "encode", wrong)
    encoder = Encoder(define(library()))
    with pytest.raises(TokenmillError, match=r"(?s)disagree.*engine: reference"):
        encoder.encode(prose(300_000, rows))
        encoder.finish()


@pytest.mark.parametrize(("size", "batches"), [(900, 1), (20_000, 1), (700, 60), (1_000_000, 40)])
def test_the_audit_covers_a_thousandth_and_at_least_16_kb(
    size, batches, library, define, monkeypatch
):
    checked, right = [], Reference.encode
    monkeypatch.setattr(
        Reference, "encode", lambda self, t: checked.append(len(t.values)) or right(self, t)
    )
    encoder, batch, total = Encoder(define(library())), prose(size, 7), size * batches
    for _ in range(2 if total < 10**6 else 1):
        checked.clear()
        for _ in range(batches):
            encoder.encode(batch)
        encoder.finish()
        assert min(total, max(16_000, total // 1000)) <= sum(checked) <= 150_000


def test_decoding_gives_the_text_back_and_keeps_specials(library, define):
    encoder = Encoder(define(library("o200k", added=["<think>", "日 本"])))
    texts = ["", *awkward_texts(7, 300), "日 本", ""]
    assert encoder.lossless
    assert encoder.decode(encoder.encode(Ragged.from_texts(texts))).texts() == texts
    assert encoder.decode(Ragged(np.array([0, 5]), np.array([0, 2]))).texts() == [
        "<|endoftext|><|pad|>"
    ]
    assert encoder.lost == 0
    assert not Encoder(define(library(nfc=True))).lossless


SPECIAL = "<|q|>"
REACHING_MODELS = [
    {
        "type": "BPE",
        "vocab": {t: i for i, t in enumerate([SPECIAL, *"<|q>", "<|", "q|", "q|>", "<|q|>>"])},
        "merges": [["<", "|"], ["q", "|"], ["q|", ">"], ["<|", "q|>"], [SPECIAL, ">"]],
    },
    {
        "type": "BPE",
        "vocab": {t: i for i, t in enumerate([SPECIAL, *"<|q>"])},
        "merges": [],
        "ignore_merges": True,
    },
    {"type": "Unigram", "unk_id": 0, "vocab": [[t, -1.0] for t in [SPECIAL, *"<|q>"]]},
    {
        "type": "WordPiece",
        "unk_token": SPECIAL,
        "continuing_subword_prefix": "",
        "max_input_chars_per_word": 100,
        "vocab": {t: i for i, t in enumerate([SPECIAL, *"<|q>"])},
    },
]


@pytest.mark.parametrize("model", REACHING_MODELS)
def test_no_model_makes_a_control_id_out_of_text(model, encode, expect):
    parts = {"decoder": {"type": "Fuse"}, "model": model}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(parts))
    tokenizer.add_special_tokens([SPECIAL])
    tokenizer.add_tokens(["<new>"])
    assert expect(tokenizer, [SPECIAL]) == [[0]]
    encoder = Encoder(Definition(json.loads(tokenizer.to_str())))
    ids, new = encode(encoder, [SPECIAL, "<new>"])
    assert "".join(map(tokenizer.id_to_token, ids)) == SPECIAL
    assert 0 not in ids
    assert new == [tokenizer.token_to_id("<new>")]


@pytest.mark.parametrize(("engine", "by"), [("fast", "kernels"), ("reference", "reference")])
def test_lost_counts_dropped_bytes_and_unknown_words(engine, by, library, define, encode):
    definition = define(library())
    model = definition.json["model"]
    del model["vocab"][components.BYTE_SYMBOLS[2]]
    dropping = Encoder(definition, engine)
    dropping.load()
    encode(dropping, ["a\x02b\x02", "\x02"], by)
    assert (dropping.lost, dropping.lossless, dropping.engine) == (3, False, engine)

    words = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0, "a": 1}))
    words.normalizer = normalizers.BertNormalizer()
    words.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    words.add_special_tokens(["[UNK]"])
    unknowing = Encoder(define(words), engine)
    unknowing.load()
    assert encode(unknowing, ["a Привет\na", "", "a \x00 xy"], by) == [[1, 0, 1], [], [1, 0]]
    assert unknowing.lost == len("Привет\x00xy".encode())
