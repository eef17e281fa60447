"""The encoder that runs on our kernels, against the `tokenizers` library, for each shape."""

import functools
import itertools
import json
import random
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
import sentencepiece
import tokenizers
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers

from support.awkward_text import PIECES, awkward_texts
from tokenmill import Tokenizer, TokenmillError
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import Split
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding import encoder as encoder_module
from tokenmill.tokenizer.encoding import guarded
from tokenmill.tokenizer.encoding.encoder import Encoder
from tokenmill.tokenizer.encoding.kernel_backend import KernelBackend
from tokenmill.tokenizer.encoding.reference import Reference
from tokenmill.tokenizer.encoding.route import encoder_cost
from tokenmill.tokenizer.kernels import word_table

SAMPLE = awkward_texts(0, 1200)
UNSEEN = ["ᚠᚢ", "\x02", "Ａ\u0301", "ｶﾞ", "…", "¨", "İ", "=\u0338", "\u0600 a", "ㄱㅏ", "กำ", "が"]
UNSEEN += ["\U0001d15f", "\u1b44", "\u0323", "कि", "\u094d", "\u200c", "Ａ\u094d", "\u0cc0"]
TEXTS = ["", *awkward_texts(1, 400), "", "x" * 300, "#" * 5 + "é" * 200, " " * 500, "ab" * 3000]
TEXTS += ["".join(random.Random(n).choices([*PIECES, *UNSEEN * 4], k=8)) for n in range(400)]
UNK, BYTES = "<|unk|>", [f"<0x{byte:02X}>" for byte in range(256)]


def kernels(name):
    """Under NFC, a row with an added token or a possible loss is left to the reference."""
    return ("kernels", 0.25) if "NFC" in str(json.loads(saved(name))["normalizer"]) else "kernels"


def with_parts(tokenizer, **parts):
    return tokenizers.Tokenizer.from_str(json.dumps(json.loads(tokenizer.to_str()) | parts))


def ours(**settings):
    trained = Tokenizer.train(SAMPLE, threads=1, **{"vocab_size": 900} | settings)
    return tokenizers.Tokenizer.from_str(json.dumps(trained._definition.json))


def trained_bpe(tokenizer, specials=(UNK,), **options):
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=900, special_tokens=list(specials), show_progress=False, **options
    )
    tokenizer.train_from_iterator(SAMPLE, trainer)
    return tokenizer


def byte_bpe(split, **options):
    """It lacks the bytes that the sample lacks, as SmolLM2 does."""
    empty = tokenizers.Tokenizer(models.BPE(**options))
    empty.decoder = decoders.ByteLevel()
    return trained_bpe(with_parts(empty, pre_tokenizer=split))


def sentencepiece_bpe(normalizer=(), pre_tokenizer=None, *, across_words=False, without=()):
    learner = tokenizers.Tokenizer(models.BPE(unk_token=UNK, fuse_unk=True, byte_fallback=True))
    # Digits stand alone, so that no token holds the name of a byte.
    marks = pre_tokenizers.Metaspace(split=not across_words)
    learner.pre_tokenizer = pre_tokenizers.Sequence([marks, pre_tokenizers.Digits(True)])
    data = json.loads(trained_bpe(learner, [UNK, *sorted(set(BYTES) - set(without))]).to_str())
    tokenizer = with_parts(learner, added_tokens=data["added_tokens"][:1])
    tokenizer.normalizer = normalizers.Sequence(list(normalizer))
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    return tokenizer


def substrings(normalizer, mark=""):
    """A vocabulary with gaps. The library's own trainers give another one on every run."""
    rng, words = random.Random(2), normalizer.normalize_str(" ".join(SAMPLE[:300])).split()
    marked = [mark + word for word in rng.choices(words, k=3000)]
    parts = [word[(at := rng.randrange(len(word))) : at + rng.randint(1, 4)] for word in marked]
    return [part for part in dict.fromkeys([mark, *parts]) if part and not {*part} & {*"ǅ日,"}]


def bert(**options):
    normalizer = normalizers.BertNormalizer(**options)
    parts = substrings(normalizer)
    vocab = dict.fromkeys([UNK, *parts, *(f"##{part}" for part in parts)])
    ids = {token: index for index, token in enumerate(vocab)}
    tokenizer = tokenizers.Tokenizer(
        models.WordPiece(ids, unk_token=UNK, max_input_chars_per_word=9)
    )
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens([UNK])
    return tokenizer


def precompiled():
    """The table that XLM-R and T5 carry."""
    rules = sentencepiece.SentencePieceNormalizer(rule_name="nmt_nfkc").serialized_model_proto()
    proto = sentencepiece_model_pb2.ModelProto.FromString(rules)
    return normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap)


def unigram(normalizer, *splits):
    rng = random.Random(3)
    # Few scores, for many ties, and ones whose sums are rounded.
    scores = [-rng.uniform(1, 9) for _ in range(4)]
    vocab = [(part, rng.choice(scores)) for part in substrings(normalizer, "▁")]
    tokenizer = tokenizers.Tokenizer(models.Unigram([("no text has this", 0.0), *vocab], 0))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizers.Sequence([*splits])
    tokenizer.add_special_tokens(["no text has this"])
    return tokenizer


SPACES = normalizers.Replace(" ", "▁")
WORDS = pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()
WHITESPACE = {"type": "WhitespaceSplit"}
UNACCENTED = {"type": "Sequence", "normalizers": [{"type": "NFKD"}, {"type": "StripAccents"}]}
DIGITS = {"type": "Digits", "individual_digits": True}
NUMBERS = components.sequence(components.split(r"\p{N}"), components.byte_level(use_regex=False))
SHAPES = {
    "superword": lambda: ours(model="superword", vocab_size=1500),
    "superword nfc": lambda: ours(model="superword", pretokenizer="o200k", normalizer="nfc"),
    "superword lacking bytes": lambda: byte_bpe(NUMBERS),
    "maxmatch": lambda: ours(model="maxmatch", pretokenizer="llama3"),
    "wordpiece": lambda: ours(model="wordpiece"),
    "wordpiece nfc": lambda: ours(model="wordpiece", pretokenizer="qwen3", normalizer="nfc"),
    "unigram": lambda: ours(model="unigram", vocab_size=500),
    "unigram unknown": lambda: ours(model="unigram", oov="approximation", vocab_size=250),
    "bpe unknown": lambda: ours(oov="approximation", normalizer="nfc"),
    "smollm2": lambda: byte_bpe(components.sequence(DIGITS, components.pre_tokenizer("gpt2"))),
    "join_marks": lambda: byte_bpe(Split(join_marks=True, digits_first=True).pre_tokenizer()),
    "digits": lambda: byte_bpe(Split("gpt2", 2).pre_tokenizer(), ignore_merges=True),
    "fused": lambda: byte_bpe(Split("o200k", 1).pre_tokenizer(), unk_token=UNK, fuse_unk=True),
    "llama2": lambda: sentencepiece_bpe([normalizers.Prepend("▁"), SPACES]),
    "mistral": lambda: sentencepiece_bpe((), pre_tokenizers.Metaspace("▁", "first", False)),
    "gemma": lambda: sentencepiece_bpe(
        [SPACES], pre_tokenizers.Split(" ", "merged_with_previous"), without=["<0x09>"]
    ),
    "marks across words": lambda: sentencepiece_bpe(
        (), pre_tokenizers.Metaspace("▁", "never", False), across_words=True
    ),
    "metaspace": lambda: sentencepiece_bpe((), pre_tokenizers.Metaspace(), across_words=True),
    "metaspace unigram": lambda: unigram(normalizers.NFC(), WORDS[1]),
    "bert": bert,
    "bert cased": lambda: bert(lowercase=False, handle_chinese_chars=False, clean_text=False),
    "xlm-r": lambda: unigram(precompiled(), *WORDS),
    "nfkc": lambda: unigram(normalizers.NFKC(), *WORDS),
    "bare words": lambda: with_parts(bert(), normalizer=None, pre_tokenizer=WHITESPACE),
    "accents stripped": lambda: with_parts(bert(), normalizer=UNACCENTED),
    "bert unigram": lambda: unigram(
        normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer(), WORDS[1]
    ),
    "words bpe": lambda: sentencepiece_bpe([precompiled()], pre_tokenizers.Sequence([*WORDS])),
}


@functools.cache
def saved(name):
    return SHAPES[name]().to_str()


def library_of(name):
    return tokenizers.Tokenizer.from_str(saved(name))


def compiled(text, threads=1):
    encoder = Encoder(Definition(json.loads(text)), threads=threads)
    encoder.load()
    assert +encoder.bytes_by_backend == {"kernels": 384}
    encoder.finish()
    return encoder


@pytest.fixture
def no_audit(monkeypatch):
    monkeypatch.setattr(guarded.Audit, "_windows", lambda self, texts: [])


@pytest.mark.parametrize("name", SHAPES)
def test_ids_and_loss_equal_the_reference(name, encode, expect, no_audit):
    encoder = compiled(saved(name))
    slow = Encoder(encoder.definition, "reference")
    expected = expect(library_of(name), TEXTS)
    assert encode(slow, TEXTS, by="reference") == expected
    for passes in (1, 2):  # The second comes from the cache.
        assert encode(encoder, TEXTS, by=kernels(name)) == expected
        assert encoder.lost == passes * slow.lost


@pytest.mark.parametrize("name", ["wordpiece", "smollm2", "llama2", "bert", "xlm-r"])
def test_the_audit_changes_neither_ids_nor_loss(name, encode):
    texts = [*TEXTS[::8], "\x01 so the end " * 300, "ᚠ" * 9000]
    encoder = compiled(saved(name))
    slow = Encoder(encoder.definition, "reference")
    assert encode(encoder, texts, by="kernels") == encode(slow, texts, by="reference")
    assert encoder.lost == slow.lost


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_a_deleted_first_character_does_not_shift_the_loss(engine, encode):
    encoder = Encoder(Definition(json.loads(saved("xlm-r"))), engine)
    encoder.load()
    encode(encoder, ["\x01the ᚠᚢ"], by="kernels" if engine == "fast" else engine)
    assert encoder.lost == len("\x01ᚠᚢ".encode())


@pytest.mark.parametrize("name", ["bert", "xlm-r"])
def test_only_words_with_contextual_characters_reach_the_reference(
    name, encode, expect, no_audit, monkeypatch
):
    encoder, asked, right = compiled(saved(name)), [], Reference.encode_with_spans
    monkeypatch.setattr(
        Reference, "encode_with_spans", lambda self, t: asked.extend(t.texts()) or right(self, t)
    )
    word = " a\u1b44" if name == "bert" else " e\u0301"
    texts = [f"The MILL, ᚠᚢ{word} 日本 café{word}"]
    assert encode(encoder, texts, by="kernels") == expect(library_of(name), texts)
    assert asked == [word]


def test_the_reference_takes_the_first_512_kb_and_short_lone_texts(encode):
    encoder = Encoder(Definition(json.loads(saved("maxmatch"))))
    encode(encoder, ["the end " * 65_536], by="reference")
    encode(encoder, ["a"], by="kernels")
    encoder.bytes_by_backend.clear()
    for size in (192, 193):
        encoder.encode_one(b"a" * size)
    assert encoder.bytes_by_backend == {"reference": 192, "kernels": 193}


@functools.cache
def code_point_texts():
    """Each character alone, within a word, after letters that NFKC maps, and twice.

    Of runs that are all alike, such as ideographs and unassigned planes, only a sample gets all
    that. The rest stand only within a word.
    """
    characters = list(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    categories = np.array(list(map(unicodedata.category, characters)))
    alike = np.isin(categories, ["Cn", "Co", "Lo", "So"]) & (categories == np.roll(categories, 1))
    alike[::199] = False
    probes = [f" {c} a{c}a ª{c} Ａ{c} {c}{c}1" for c in itertools.compress(characters, ~alike)]
    probes += [f" a{c}a" for c in itertools.compress(characters, alike)]
    return ["".join(probes[at : at + 50]) for at in range(0, len(probes), 50)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["superword", "join_marks", "wordpiece", "unigram", "llama2", "bert", "xlm-r"]
)
def test_every_code_point(name, no_audit):
    encoder = compiled(saved(name))
    slow, texts = Encoder(encoder.definition, "reference"), Ragged.from_texts(code_point_texts())
    assert all(map(np.array_equal, encoder.encode(texts), slow.encode(texts)))
    assert encoder.lost == slow.lost
    assert not encoder.bytes_by_backend["reference"]


@pytest.mark.parametrize("seed", range(10))
def test_merges_across_words_in_any_order(seed, encode, expect, no_audit):
    """Tokens are made in several ways, merges are listed twice, and parts come after wholes."""
    rng = random.Random(seed)
    tokens, merges = list("abĠ"), []
    while len(merges) < 40:
        if len("".join(pair := rng.choices(tokens, k=2))) < 7:
            merges.append(pair)
            tokens.append("".join(pair))
    if seed % 2:
        rng.shuffle(merges)
    vocab = {t: i for i, t in enumerate(dict.fromkeys([*components.BYTE_SYMBOLS, *tokens]))}
    model = {"type": "BPE", "vocab": vocab, "merges": merges, "ignore_merges": seed == 0}
    library = components.splitter(None, NUMBERS, model)
    texts = ["".join(rng.choices("aabb  1", k=rng.choice([2, 5, 20, 300]))) for _ in range(150)]
    assert encode(compiled(library.to_str()), texts, by="kernels") == expect(library, texts)


@pytest.mark.parametrize(
    "name", ["superword nfc", "smollm2", "llama2", "mistral", "gemma", "metaspace", "bert"]
)
def test_added_tokens_are_found_as_the_library_finds_them(name, encode, expect, no_audit):
    library = library_of(name)
    # `unk` is hidden within the special token, and the others overlap.
    tokens = ["<think>", "日本"] if name == "bert" else ["\n", "\n\n", "ab", "ba", "unk", "▁▁"]
    library.add_tokens([AddedToken(token, normalized=False) for token in tokens])
    if name in ("superword nfc", "smollm2", "mistral"):
        library.add_tokens([AddedToken(token, normalized=True) for token in ("aab", "the")])
    texts = [*TEXTS[:300], "abab", "", "\n", "aab", f"a {UNK} unk", "▁▁▁ a", "the end", "ab"]
    assert encode(compiled(library.to_str()), texts, by=kernels(name)) == expect(library, texts)


@pytest.mark.parametrize(("words", "size"), [(48, 1 << 20), (1 << 12, 2000)])
def test_the_cache_is_bounded(words, size, encode, expect, monkeypatch):
    monkeypatch.setattr(word_table, "MOST_WORDS", words)
    monkeypatch.setattr(word_table, "MOST_BYTES", size)
    encoder, library = compiled(saved("maxmatch")), library_of("maxmatch")
    for seed in range(30):
        texts = awkward_texts(seed, 8)
        assert encode(encoder, texts, by="kernels") == expect(library, texts)
        cache = encoder._guarded[0]._backend._cache
        assert cache._ids.rows <= words
        assert cache._ids.size <= size + 4 * len("".join(texts).encode())


def test_an_interrupted_call_leaves_no_wrong_word_in_the_cache(encode, expect):
    encoder = compiled(saved("maxmatch"))
    cache = encoder._guarded[0]._backend._cache
    encode_words, cache._encode_words = cache._encode_words, lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        encode(encoder, TEXTS[:50])
    cache._encode_words = encode_words
    assert encode(encoder, TEXTS[:99], by="kernels") == expect(library_of("maxmatch"), TEXTS[:99])


@pytest.mark.parametrize("name", ["superword", "bert"])
def test_threads_change_neither_ids_nor_loss(name):
    texts = Ragged.from_texts(TEXTS * 30)
    one, many = compiled(saved(name)), compiled(saved(name), threads=3)
    assert all(map(np.array_equal, one.encode(texts), many.encode(texts)))
    assert (many.lost, len(many._guarded)) == (one.lost, 3)
    assert not many.bytes_by_backend["reference"]


@pytest.mark.parametrize("name", ["gigatoken", "superword nfc", "mistral", "xlm-r"])
def test_a_thread_may_get_one_row_or_only_empty_ones(name, library, encode, expect, monkeypatch):
    monkeypatch.setattr(encoder_module, "_group_size", lambda *_: 1)
    tokenizer = library(nfc=True) if name == "gigatoken" else library_of(name)
    encoder = Encoder(Definition(json.loads(tokenizer.to_str())))
    encoder.load()
    backend = name if name == "gigatoken" else "kernels"
    texts = ["", "\x01 a b", "", "", " ", "\x01", "e\u0301", "", ""]
    assert encode(encoder, texts, by=backend) == expect(tokenizer, texts)


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("llama2", {"byte_fallback": False}, "neither byte-level"),
        ("smollm2", {"end_of_word_suffix": "</w>"}, "end_of_word_suffix"),
        ("smollm2", {"byte_fallback": True}, "lacks some bytes"),
        ("smollm2", {"type": "WordLevel"}, "WordLevel"),
        ("bert", {"unk_token": "no such token"}, "unknown token"),
        ("xlm-r", {"unk_id": 1}, "not special"),
        ("xlm-r", {"byte_fallback": True}, "lacks some bytes"),
    ],
)
def test_other_models_run_on_the_reference(name, changes, reason):
    data = json.loads(saved(name))
    encoder = Encoder(Definition(data | {"model": data["model"] | changes}))
    assert encoder.engine == "reference"
    assert reason in encoder.reason


@pytest.mark.parametrize("size", [300, 9000, 200_000])
def test_the_audit_catches_a_wrong_kernel_where_text_cannot_be_cut(size, encode, monkeypatch):
    right = KernelBackend.encode
    encoder = compiled(saved("llama2"))

    def wrong(*arguments):
        ids, lost = right(*arguments)
        return ids._replace(values=ids.values | 1), lost

    monkeypatch.setattr(KernelBackend, "encode", wrong)
    with pytest.raises(TokenmillError, match="disagree"):
        encode(encoder, ["the abab 12 " * (size // 12)] * 3)


def test_the_audit_of_long_documents_that_cannot_be_cut_stays_small(encode, monkeypatch):
    checked, right = [], Reference.encode
    encoder = compiled(saved("llama2"))
    monkeypatch.setattr(
        Reference, "encode", lambda self, t: checked.append(len(t.values)) or right(self, t)
    )
    encode(encoder, ["the abab 12 " * 8000] * 50, by="kernels")
    assert 16_000 <= sum(checked) <= 60_000


@pytest.mark.parametrize("name", ["superword", "xlm-r"])
def test_one_text_at_a_time(name, expect, monkeypatch):
    monkeypatch.setattr(guarded, "LEAST", guarded.WINDOW)
    encoder, texts = compiled(saved(name)), [*TEXTS[:300], "ab " * 30_000]
    found = [encoder.encode_one(text.encode()).tolist() for text in texts]
    assert (found, encoder.lost) == (expect(library_of(name), texts), 0)
    short = [size for text in texts if (size := len(text.encode())) <= 192]
    assert encoder.bytes_by_backend["reference"] == sum(short)


def test_a_job_asks_for_the_time_of_the_encoder_that_will_run():
    definition = Definition(json.loads(saved("smollm2")))
    custom = Definition(definition.json | {"pre_tokenizer": Split(pattern=".").pre_tokenizer()})
    fast, slow = encoder_cost(definition, "fast"), encoder_cost(definition, "reference")
    assert encoder_cost(custom, "fast") == slow
    assert 2 * 10**9 / slow.bytes_per_second > 60 * 60 > 20 * 2 * 10**9 / fast.bytes_per_second
    llama = Definition(json.loads(saved("llama2")))
    assert encoder_cost(llama, "fast", spans=True).bytes_per_second == slow.bytes_per_second


def test_numba_is_imported_only_for_much_text_on_the_kernels(library, tmp_path):
    (tmp_path / "plain.json").write_text(library().to_str())
    (tmp_path / "other.json").write_text(saved("superword"))
    script = """if True:
        import sys, tokenmill
        from tokenmill.tokenizer.encoding.route import encoder_cost
        plain, other = map(tokenmill.Tokenizer.load, ["plain.json", "other.json"])
        encoder_cost(plain._definition, "fast"), encoder_cost(other._definition, "fast")
        assert not {"numba", "gigatoken"} & sys.modules.keys()
        plain.count("the end " * 100_000), other.count("the end " * 1000)
        assert "numba" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
