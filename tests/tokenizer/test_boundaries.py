"""How the rows of an imported tokenizer start, end and are cut, against `tokenizers`."""

import hashlib
import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import tokenizers
import transformers
from tokenizers import decoders, normalizers, pre_tokenizers

from support import in_process, mill
from tokenmill import Packed, Tokenizer, TokenmillError
from tokenmill.results import deep
from tokenmill.results.manifest import Manifest
from tokenmill.settings.tokenizer import FIM
from tokenmill.tokenizer import fim

TEXTS = [f"{' ' * (n % 3)}total += sack.weight * {n}\n    return total" for n in range(40)]
TALK = [{"role": "user", "content": "a sack"}, {"role": "assistant", "content": "the total"}]
TURNS = "{% for m in messages %}{{ m.role + m.content + END }}{% endfor %}"


def publish(folder, specials, *, start="", template=None, layout=None, **config):
    """A model's folder. `layout` gives a BPE over characters its normalizer and split."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    if layout:
        tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = layout
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=290, special_tokens=specials, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    if start:
        ids = [(token, tokenizer.token_to_id(token)) for token in start.split()]
        adding = tokenizers.processors.TemplateProcessing(f"{start} $A", special_tokens=ids)
        tokenizer.post_processor = adding
    (folder / "model").mkdir()
    tokenizer.save(str(folder / "model/tokenizer.json"))
    config |= {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
    (folder / "model/tokenizer_config.json").write_text(json.dumps(config))
    return tokenizer


def run(folder, keys, *stages, name="a", register=(), **more):
    """The ids of each row in the bins."""
    mill.write_jsonl(folder / "text.jsonl", TEXTS)
    registers = {"text": {"files": "text.jsonl", **dict(register)}} | more.pop("registers", {})
    settings = {"name": name, "registers": registers, "tokenizer": keys, "validation": 0}
    in_process.run(folder, settings | more, *stages)
    result = folder / "results" / name
    return [
        row["input_ids"]
        for kind in ("bins", "chat")
        for row in mill.rows(result, f"{kind}/train/*/*")
    ]


def mismatches(folder):
    with chdir(folder):
        return list(deep.mismatches(Path("results/a"), Manifest.load(Path("results/a")), None))


@pytest.mark.parametrize("start", ["<s>", "[gMASK] <sop>"])
def test_the_bins_start_as_the_tokenizer_starts_a_text(start, tmp_path):
    source = publish(tmp_path, ["</s>", *start.split()], start=start, eos_token="</s>")
    assert run(tmp_path, {"from": "model"}) == [[*source.encode(text).ids, 0] for text in TEXTS]
    assert mismatches(tmp_path) == []
    assert mill.manifest(tmp_path, "a")["settings"]["tokenizer"]["bos"] == start.replace(" ", "")
    bare = [[*source.encode(text, add_special_tokens=False).ids, 0] for text in TEXTS]
    assert run(tmp_path, {"from": "model", "bos": None}, "bins", name="b") == bare
    assert run(tmp_path, {"from": "results/b"}, "bins", name="c") == bare


def test_an_instruct_models_documents_end_with_its_end_of_text(tmp_path):
    template = TURNS.replace("END", "eos_token")
    publish(tmp_path, ["<|eot_id|>", "<|end_of_text|>"], eos_token="<|eot_id|>", template=template)
    rows = run(tmp_path, {"from": "model"}, pack={"p": {"sequence_length": 16}})
    result = tmp_path / "results/a"
    assert {row[-1] for row in rows} == {1}
    assert transformers.AutoTokenizer.from_pretrained(result / "tokenizer").eos_token_id == 0
    assert Packed(result / "packed/p").eos_id == 1
    assert mismatches(tmp_path) == []
    for source in (tmp_path / "model", result):
        assert Tokenizer.load(source).encode(TEXTS[0], add_eos=True) == rows[0]
    run(tmp_path, {"from": "model", "eos": "<|end_of_text|>"}, "tokenizer", name="b")
    for path in (result / "tokenizer").iterdir():
        assert (tmp_path / "results/b/tokenizer" / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("specials", "ending", "expected"),
    [
        (["<|im_end|>", "<|endoftext|>"], None, 1),
        (["<end_of_turn>", "<eos>"], "'<end_of_turn>'", 1),
        (["<|stop|>", "</s>"], "eos_token", 1),
        (["<|EOT|>", "<｜end▁of▁sentence｜>"], "'<|EOT|>'", 1),
        (["</s>", "<|endoftext|>"], "eos_token", 0),
        (["<|stop|>", "<|endoftext|>"], None, 0),
        (["<|stop|>"], "eos_token", 0),
        (["<|stop|>"], "'<|stop|>'", None),
        (["<|im_end|>"], "eos_token", None),
        (["<|im_end|>", "</s>", "<|endoftext|>"], "eos_token", None),
    ],
)
def test_the_end_is_inferred_or_else_asked_for(specials, ending, expected, tmp_path):
    template = ending and TURNS.replace("END", ending)
    publish(tmp_path, specials, eos_token=specials[0], template=template)
    if expected is not None:
        assert Tokenizer.load(tmp_path / "model").encode("", add_eos=True) == [expected]
        return
    with pytest.raises(TokenmillError, match=r"tokenizer\.eos: .* ends a chat turn"):
        run(tmp_path, {"from": "model"}, "bins")
    with pytest.raises(TokenmillError, match="eos="):
        Tokenizer.load(tmp_path / "model").encode("", add_eos=True)
    assert Tokenizer.load(tmp_path / "model", eos=specials[0]).encode("", add_eos=True) == [0]


@pytest.mark.parametrize("others", [[], ["<|endoftext|>"]])
def test_from_an_earlier_result_gives_its_bins(others, tmp_path):
    mill.write_jsonl(tmp_path / "talk.jsonl", [{"messages": TALK}])
    keys = {"special_tokens": ["<|end|>", "<|turn|>", *others], "vocab_size": 280}
    keys |= {"bos": "<|go|>", "eos": "<|end|>", "fim": ["<|p|>", "<|m|>", "<|s|>"]}
    roles = {
        role: {"before": f"<|turn|>{role}", "after": "<|end|>"} for role in ("user", "assistant")
    }
    talk = {"talk": {"files": "talk.jsonl", "kind": "chat", "budget": 0}}
    shared = {"register": {"fim": 0.5, "budget": "1 MB"}, "registers": talk}
    first = run(tmp_path, keys, "bins", "tokenizer", chat=roles, **shared)
    shutil.copytree(tmp_path / "results/a/tokenizer", tmp_path / "copy")
    assert run(tmp_path, {"from": "copy"}, "bins", "tokenizer", name="b", **shared) == first


def test_from_a_result_of_an_earlier_release_gives_its_bins(tmp_path):
    """Only its manifest says that its bins have no BOS, and end with the saved eos."""
    specials = ["<|im_end|>", "<|endoftext|>", "<s>"]
    source = publish(tmp_path, specials, start="<s>", eos_token="<|im_end|>")
    folder = shutil.copytree(tmp_path / "model", tmp_path / "old/tokenizer")
    digest = hashlib.sha256((folder / "tokenizer_config.json").read_bytes()).hexdigest()
    artefacts = {"tokenizer/tokenizer_config.json": {"sha256": digest}}
    manifest = {"format": 1, "settings": {"tokenizer": {"eos": None}}, "artefacts": artefacts}
    (tmp_path / "old/manifest.json").write_text(json.dumps(manifest))
    bare = [[*source.encode(text, add_special_tokens=False).ids, 0] for text in TEXTS]
    assert run(tmp_path, {"from": "old"}, "bins") == bare


LLAMA_DECODER = decoders.Sequence(
    [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
)
SPACED = {
    "prepend": (
        normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]),
        None,
        LLAMA_DECODER,
    ),
    "first": (None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False), LLAMA_DECODER),
    "always": (None, pre_tokenizers.Metaspace(), decoders.Metaspace()),
    "bytes": (None, pre_tokenizers.ByteLevel(add_prefix_space=True), decoders.ByteLevel()),
}


@pytest.mark.parametrize("layout", SPACED)
def test_a_part_after_a_cut_gets_no_space(layout, tmp_path, monkeypatch):
    source = publish(tmp_path, ["</s>", *FIM], layout=SPACED[layout], eos_token="</s>")
    for text, row in zip(TEXTS, run(tmp_path, {"from": "model"}, register={"fim": 1}), strict=True):
        suffix, middle = row.index(3), row.index(2)
        in_order = row[1:suffix] + row[middle + 1 : -1] + row[suffix + 1 : middle]
        assert "".join(map(source.id_to_token, in_order)) == "".join(source.encode(text).tokens)
    assert mismatches(tmp_path) == []
    shutil.rmtree(tmp_path / "results")
    shutil.rmtree(tmp_path / "manifests")
    monkeypatch.setattr(fim, "continuation", lambda definition: None)
    monkeypatch.setattr(fim, "can_cut_anywhere", lambda definition: True)
    run(tmp_path, {"from": "model"}, register={"fim": 1})
    assert "is not in the train bins" in mismatches(tmp_path)[0]


def test_a_tokenizer_that_cannot_go_on_inside_a_word_takes_no_fim(tmp_path):
    by_words = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    publish(
        tmp_path, ["</s>", *FIM], layout=(None, by_words, decoders.Metaspace()), eos_token="</s>"
    )
    with pytest.raises(TokenmillError, match=r"registers\.text\.fim"):
        run(tmp_path, {"from": "model"}, "bins", register={"fim": 1})
