import doctest
import functools
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tokenizers

from support.awkward_text import awkward_texts
from tokenmill import Tokenizer, TokenmillError
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding import encoder
from tokenmill.tokenizer.encoding.cuts import Cutter

SAMPLE = awkward_texts(0, 1500)
TEXTS = ["", *awkward_texts(1, 150), "x" * 300, "unseen \x02 ᚠ", ""]
KINDS = {
    "bpe": {},
    "maxmatch": {"model": "maxmatch"},
    "superword": {"model": "superword"},
    "superword llama3": {"model": "superword", "pretokenizer": "llama3"},
    "unigram": {"model": "unigram", "vocab_size": 500},
    "wordpiece": {"model": "wordpiece"},
    "bpe approximation": {"oov": "approximation"},
    "unigram approximation": {"model": "unigram", "oov": "approximation", "vocab_size": 250},
    "utf-16": {"alphabet": "utf-16", "pretokenizer": "qwen3"},
}
LOSSY = {"wordpiece", "bpe approximation", "unigram approximation"}


@functools.cache
def trained(kind="bpe"):
    settings = {"vocab_size": 700, "added_tokens": ["<think>"]} | KINDS[kind]
    return Tokenizer.train(iter(SAMPLE), threads=1, **settings)


def library_of(tokenizer, folder):
    tokenizer.save(folder)
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_keeps_text_as_text_and_loads_again(kind, tmp_path):
    tokenizer = trained(kind)
    rows = tokenizer.encode_batch(TEXTS)
    assert rows == [tokenizer.encode(text) for text in TEXTS]
    assert list(map(len, rows)) == list(map(tokenizer.count, TEXTS))
    controls = {i for token, i in tokenizer.special_tokens.items() if "unk" not in token.lower()}
    assert not controls & {index for row in rows for index in row}
    assert tokenizer.lossless == (kind not in LOSSY) == (tokenizer.decode_batch(rows) == TEXTS)
    assert tokenizer.encode("<think>") == list(tokenizer.added_tokens.values())
    assert tokenizer.encode("<|pad|>", allow_special=True) == [tokenizer.pad_id]
    tokenizer.save(tmp_path)
    for again in (Tokenizer.load(tmp_path), pickle.loads(pickle.dumps(tokenizer))):
        assert again.encode_batch(TEXTS) == rows
        assert (again.vocab, again.eos_id, again.pad_id) == (tokenizer.vocab, 0, 5)


@pytest.mark.parametrize("allow_special", [False, True])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "utf-16"])
def test_ids_and_offsets_equal_the_librarys(kind, allow_special, tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "PIECE", 1)
    tokenizer, library = trained(kind), library_of(trained(kind), tmp_path)
    library.encode_special_tokens = not allow_special
    for text in TEXTS[::2]:
        expected, found = library.encode(text), tokenizer.tokens(text, allow_special=allow_special)
        assert [token.id for token in found] == expected.ids
        assert [(token.start, token.end) for token in found] == expected.offsets
        assert tokenizer.decode(expected.ids) == library.decode(expected.ids, False)


@pytest.mark.parametrize("normalizer", ["none", "nfc"])
def test_a_superword_text_is_cut_only_where_no_token_can_span(normalizer, tmp_path):
    tokenizer = Tokenizer.train(SAMPLE, model="superword", normalizer=normalizer, vocab_size=1500)
    library, texts = library_of(tokenizer, tmp_path), awkward_texts(2, 1000)
    library.encode_special_tokens = True
    pieces = Cutter(Definition.load(tmp_path)).pieces(Ragged.from_texts(texts), 1).texts()
    assert len(pieces) > 2 * len(texts)
    parts, whole = ([i for t in some for i in library.encode(t).ids] for some in (pieces, texts))
    assert parts == whole


def test_offsets_point_into_the_text_before_nfc():
    tokenizer = Tokenizer.train(["é b"] * 2, vocab_size=264, normalizer="nfc")
    assert [token[1:] for token in tokenizer.tokens("e\u0301 b")][1:] == [(" b", 2, 4)]


def test_utf16_merges_its_own_bytes_and_no_other_library_loads_it(tmp_path):
    # Read as UTF-16, the bytes of this special token are the three ideographs.
    text = b"<|ab|>".decode("utf-16-le")
    wide = Tokenizer.train([text] * 2, alphabet="utf-16", special_tokens=["<|ab|>"], vocab_size=262)
    assert (wide.encode(text), wide.vocab_size) == ([261], 262)
    assert (wide.decode([261]), wide.decode([0])) == (text, "<|ab|>")
    assert [token[1:] for token in wide.tokens("😀" + text)] == [("😀", 0, 1)] * 4 + [(text, 1, 4)]
    wide.save(tmp_path)
    [file] = tmp_path.iterdir()
    with pytest.raises(Exception, match=r"line \d+"):
        tokenizers.Tokenizer.from_file(str(file))


def test_both_engines_train_the_same_tokenizer_from_a_generator():
    keys = {"vocab_size": 700, "added_tokens": ["<think>"]}
    reference = Tokenizer.train(iter(SAMPLE), engine="reference", **keys)
    assert (reference.engine, trained().engine) == ("reference", "fast")
    assert reference.vocab == trained().vocab


def test_a_short_vocabulary_warns():
    with pytest.warns(UserWarning, match="only 263 of the 32,768"):
        Tokenizer.train(["ab", "ab"])


def test_threads_can_share_one():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(trained().encode, TEXTS)) == trained().encode_batch(TEXTS)


def test_decode_keeps_or_skips_specials_and_takes_arrays():
    tokenizer = trained()
    ids = tokenizer.encode("a<think>", add_eos=True)
    assert tokenizer.decode(np.array(ids, np.uint16)) == "a<think><|endoftext|>"
    assert tokenizer.decode(iter(ids), skip_special=True) == "a<think>"
    assert tokenizer.decode(tokenizer.encode("ᚠ")[:1]) == "\ufffd"
    assert (tokenizer.decode([]), tokenizer.decode_batch([]), tokenizer.encode_batch([])) == (
        "",
        [],
        [],
    )


@pytest.mark.parametrize("kind", ["bpe", "unigram", "utf-16"])
@pytest.mark.parametrize("wrong", [-1, 700, 2**32 + 10, 2**70])
def test_an_id_out_of_range_is_an_error(kind, wrong):
    with pytest.raises(TokenmillError, match="out of range"):
        trained(kind).decode([10, wrong])


def test_model_inputs(tmp_path):
    library = library_of(trained(), tmp_path)
    marks = [("<|doc|>", 1), ("<|endoftext|>", 0)]
    processor = tokenizers.processors.TemplateProcessing("<|doc|> $A <|endoftext|>", None, marks)
    library.post_processor = processor
    library.save(str(tmp_path / "tokenizer.json"))
    tokenizer = Tokenizer.load(tmp_path)
    [z], [q] = tokenizer.encode("z"), tokenizer.encode("Q")
    assert tokenizer.encode("z", post_process=True, add_eos=True) == library.encode("z").ids
    inputs = tokenizer.model_inputs(["z", "QQQQ"], max_length=4, padding_side="left")
    assert {array.dtype for array in inputs.values()} == {np.dtype(np.int64)}
    assert {name: array.tolist() for name, array in inputs.items()} == {
        "input_ids": [[5, 1, z, 0], [1, q, q, 0]],
        "attention_mask": [[0, 1, 1, 1], [1, 1, 1, 1]],
        "position_ids": [[0, 0, 1, 2], [0, 1, 2, 3]],
    }
    right = tokenizer.model_inputs(["z", "QQ"], post_process=False)
    assert right["input_ids"].tolist() == [[z, 5], [q, q]]
    assert tokenizer.model_inputs([])["input_ids"].shape == (0, 0)


def test_a_missing_pad_or_eos_matters_only_where_it_is_needed():
    tokenizer = Tokenizer.train(SAMPLE[:50], vocab_size=260, special_tokens=["<|a|>"])
    assert tokenizer.model_inputs(["z"])["attention_mask"].tolist() == [[1]]
    with pytest.raises(TokenmillError, match=r"no pad token.*<\|a\|>"):
        tokenizer.model_inputs(["z", "zQ"])
    with pytest.raises(TokenmillError, match="no eos token"):
        tokenizer.encode("z", add_eos=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: trained().encode("a\ud800"), TokenmillError, "surrogate at character 1"),
        (lambda: trained().encode_batch("text"), TypeError, "put it in a list"),
        (lambda: trained().encode_batch(["a", None]), TypeError, "Text 1 is NoneType"),
        (lambda: trained().decode([1.5]), TypeError, "float"),
        (lambda: trained().model_inputs(["a"], max_length=0), TokenmillError, "no room"),
        (lambda: trained().model_inputs(["a"], names=["mask"]), TokenmillError, "attention_mask"),
        (lambda: Tokenizer.train("text"), TypeError, "put it in a list"),
        (lambda: Tokenizer.train(["a"], vocab_sise=300), TokenmillError, "vocab_size"),
        (lambda: Tokenizer.train(["a"], alphabet="utf16"), TokenmillError, "utf-16"),
        (lambda: Tokenizer.train([], alphabet="utf-16", model="unigram"), TokenmillError, "bpe"),
        (lambda: Tokenizer.load("no/such/folder"), TokenmillError, "no such file"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_save_writes_the_given_chat_template(tmp_path):
    trained().save(tmp_path, chat={"user": {"before": "<|q|>"}})
    assert "'<|q|>'" in (tmp_path / "chat_template.jinja").read_text()
    with pytest.raises(TokenmillError, match=r"<\|im_start\|>"):
        trained().save(tmp_path, chat={"user": {"before": "<|im_start|>"}})


@pytest.mark.hub
def test_the_examples_in_the_docs(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    page = (Path(__file__).parents[1] / "docs/api.md").read_text("utf-8")
    examples = "\n".join(re.findall(r"```pycon\n(.*?)```", page, re.DOTALL))
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(examples, {}, "api.md", None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert (failed, attempted) == (0, page.count(">>> "))
