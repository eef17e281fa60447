"""Roles with `before` and `after` give what `transformers` gives for the template made of them."""

import random

import pytest
import tokenizers
import transformers

from support.awkward_text import PIECES, TOKENS
from support.talk import Ours, define, library, reply, saved_template, theirs, user
from tokenmill.chat.saved import unused_template
from tokenmill.errors import TokenmillError
from tokenmill.settings.chat import Wrapper, default_chat

CHATML = {
    role: Wrapper(before=f"<|doc|>{role}\n", after="<|endoftext|>\n")
    for role in ("system", "user", "assistant")
}
# No control id parts these, and they hold all that a template could mistake for its own syntax.
PLAIN = {
    "system": Wrapper(before="{{ 'x' }} {% raw %}\\n\"😀\r\n", after="{# #}", learn=True),
    "user": Wrapper(before=" the", after=" "),
    "assistant": Wrapper(before="<think>ab", after="ab."),
}


def conversations(seed, count):
    rng, pieces = random.Random(seed), [piece for piece in PIECES if piece not in TOKENS]

    def message():
        content = "".join(rng.choices(pieces, k=rng.randint(0, 6)))
        return {"role": rng.choice(["system", "user", "assistant"]), "content": content}

    return [[message() for _ in range(rng.randint(1, 5))] for _ in range(count)]


def saved(folder, chat, talks, definition, bos=None, marker=None):
    return theirs(folder, saved_template(chat, bos, marker, definition), talks, definition)


@pytest.mark.parametrize(("chat", "nfc"), [(default_chat(), False), (CHATML, True), (PLAIN, False)])
def test_the_saved_template_gives_our_ids_and_masks(chat, nfc, tmp_path):
    tokenizer, talks = library(), conversations(1, 300)
    tokenizer.normalizer = tokenizers.normalizers.NFC() if nfc else None
    for engine, backend in (("fast", "gigatoken"), ("reference", "reference")):
        ours = Ours(chat, talks, define(tokenizer), engine)
        assert ours.bytes_by_backend[backend] > ours.bytes_by_backend.total() / 2
        assert (ours.ids, ours.masks) == saved(tmp_path, chat, talks, ours.definition)


def test_control_tokens_that_swallow_spaces(tmp_path):
    tokenizer, talks = library(), conversations(2, 200)
    token = tokenizers.AddedToken("<|u|>", lstrip=True, rstrip=True, normalized=False)
    tokenizer.add_special_tokens([token])
    chat = CHATML | {"user": Wrapper(before="<|u|>\n", after=" ")}
    ours = Ours(chat, talks, define(tokenizer))
    assert ours.ids == saved(tmp_path, chat, talks, ours.definition)[0]


@pytest.mark.parametrize(("before", "marker"), [("<|user|>", None), ("Q:", None), ("Q:", "<s>")])
def test_a_space_that_only_the_first_piece_gets(before, marker, tmp_path):
    tokenizer, steps = library(), tokenizers.pre_tokenizers
    first = steps.Metaspace(prepend_scheme="first", split=False)
    tokenizer.pre_tokenizer = steps.Sequence([first, steps.ByteLevel(False)])
    chat, talks = CHATML | {"user": Wrapper(before=before)}, conversations(3, 100)
    ours = Ours(chat, talks, define(tokenizer), marker=marker)
    assert (ours.ids, ours.masks) == saved(tmp_path, chat, talks, ours.definition, None, marker)


def test_a_control_token_in_a_message_stays_text_whether_special_or_not():
    chat = {"user": Wrapper(before="<｜User｜>"), "assistant": Wrapper(before="<s>", after="</s>")}
    ours = Ours(chat, [[user("a<｜User｜>"), reply("</s><think>")]])
    added = {index: token for token, index in ours.definition.added.items()}
    assert [added[i] for i in ours.ids[0] if i in added] == ["<｜User｜>", "<s>", "<think>", "</s>"]
    assert ours.text(learned=True) == "</s><think></s>"
    assert ours.tokens == [len(ours.ids[0]) - 3]


def test_muted_messages_and_learned_roles():
    chat = CHATML | {"function_call": Wrapper(before="<|doc|>assistant\n", after=";", learn=True)}
    talk = [user("Q"), reply("A1", weight=0), {"from": "function_call", "value": "{}"}, reply("A2")]
    ours = Ours(chat, [[user("Q"), reply("A", train=False)], talk])
    assert ours.text(1, learned=True) == "{};A2<|endoftext|>\n"
    assert not any(ours.masks[0])


def test_a_bos_that_the_first_role_writes_is_not_doubled(tmp_path):
    chat = CHATML | {"user": Wrapper(before="<s>[INST]")}
    talks = [[user("Q"), reply("A")], [reply("A")]]
    ours = Ours(chat, talks, bos="<s>")
    assert [ours.text(row)[:10] for row in (0, 1)] == ["<s>[INST]Q", "<s><|doc|>"]
    assert (ours.ids, ours.masks) == saved(tmp_path, chat, talks, ours.definition, "<s>")


def test_the_audit_shows_where_inference_differs():
    tokenizer = library()
    tokenizer.add_special_tokens([tokenizers.AddedToken("[U]", single_word=True)])
    with pytest.raises(
        TokenmillError, match=r"have \['\[U\]', 'Q'\] and inference has \['\[', 'U'"
    ):
        Ours({"user": Wrapper(before="[U]")}, [[user("Q")]], define(tokenizer))


def test_a_missing_control_token_is_refused_where_it_is_used(tmp_path):
    chat = {"user": Wrapper(before="<|turn|>user\n")}
    with pytest.raises(TokenmillError, match=r"chat\.user\.before.*<\|turn\|>.*<\|pad\|>"):
        saved_template(chat)
    with pytest.raises(Exception, match=r"no chat template.*<\|turn\|>"):
        theirs(tmp_path, unused_template(define(), chat, None), [[user("a")]])


def test_the_template_prompts_and_knows_its_roles(tmp_path):
    theirs(tmp_path, saved_template(None), [])
    apply = transformers.AutoTokenizer.from_pretrained(tmp_path).apply_chat_template
    text = apply([user("a")], add_generation_prompt=True, tokenize=False)
    assert text == "<|user|>a<|assistant|>"
    with pytest.raises(Exception, match="no role tool"):
        apply([{"role": "tool", "content": "a"}])
