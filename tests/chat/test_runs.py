"""Whole recipes: what is refused, what is said, and that the saved tokenizer gives the bins."""

import json
import shutil

import msgspec
import pyarrow.parquet as pq
import pytest
import tokenizers
import transformers

from support import in_process
from support.saving import jsonl
from support.talk import TEMPLATES, TOOLS, call, library, reply, rows, source, user
from tokenmill.errors import TokenmillError
from tokenmill.results.deep import mismatches
from tokenmill.results.manifest import Manifest
from tokenmill.settings import settings_from
from tokenmill.settings.chat import default_chat
from tokenmill.steps.resolve import resolve

PAIR = [user("Is the wheel turning?"), reply("It is.")]
TALK = {"files": "talk.jsonl", "kind": "chat"}
TEXT = {"files": "text.jsonl"}
CHATML = {
    role: {"before": f"<|im_start|>{role}\n", "after": "<|im_end|>\n"}
    for role in ("system", "user", "assistant")
}
TAGGED = (
    "{% for m in messages %}<s>{% if m.role == 'assistant' %}{% generation %}{{ m.content }}END"
    "{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.jsonl").write_bytes(
        jsonl([{"text": f"Sack {n} is full."} for n in range(40)])
    )
    return tmp_path


def recipe(project, talks=({"messages": PAIR},), template="chatml", config=(), **keys):
    """Settings for a published tokenizer that adds a BOS, and lacks the default roles' tokens."""
    tokenizer = library()
    bos = [("<s>", tokenizer.token_to_id("<s>"))]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, bos)
    (project / "model").mkdir(exist_ok=True)
    (project / "model/tokenizer.json").write_text(tokenizer.to_str().replace("<|doc|>", "<|x|>"))
    named = {"bos_token": "<s>", "eos_token": "</s>", **dict(config)}
    named["chat_template"] = template and source(template, generation=False)
    (project / "model/tokenizer_config.json").write_text(json.dumps(named))
    (project / "talk.jsonl").write_bytes(jsonl(list(talks)))
    base = {"name": "n", "validation": 0, "registers": {"talk": TALK}}
    return base | {"tokenizer": {"from": "model"}} | keys


def run(project, settings):
    """The warnings of a run, which must pass `verify --deep`."""
    outcomes = in_process.run(project, settings, "manifest")
    assert not list(mismatches(project / "results/n", manifest(project), None))
    return "\n".join(outcomes["write_manifest"].result)


def planned(project, settings):
    return "\n".join(resolve(settings, project / "results/n").warnings)


def manifest(project):
    return Manifest.load(project / "results/n/manifest.json")


def column(project, folder, name="input_ids"):
    paths = sorted((project / "results/n" / folder).glob("train/*/*.parquet"))
    return [row for path in paths for row in pq.read_table(path)[name].to_pylist()]


def saved(project):
    return transformers.AutoTokenizer.from_pretrained(project / "results/n/tokenizer")


def test_the_models_template_is_the_default_and_inference_agrees(project):
    talks = rows(4, 30, tools=True)
    registers = {"talk": TALK | {"marker": "<|q|>"}, "text": TEXT}
    tokenizer = {"from": "model", "bos": "<s>"}
    said = run(project, recipe(project, talks, registers=registers, tokenizer=tokenizer))
    auto = saved(project)
    expected = [auto.apply_chat_template(row["messages"], row["tools"]).input_ids for row in talks]
    assert column(project, "chat") == expected
    assert auto.decode(expected[0][:3]) == "<s><|q|><|im_start|>"
    assert column(project, "bins")[0] == [*auto("Sack 0 is full.").input_ids, auto.eos_token_id]
    assert manifest(project).settings["chat"] == "model"
    assert "Register talk" not in said


def test_a_trained_tokenizer_takes_a_file_and_follows_its_edits(project):
    shutil.copy(TEMPLATES["gemma"], "t.jinja")
    specials = ["<|endoftext|>", "<start_of_turn>", "<end_of_turn>"]
    tokenizer = {"vocab_size": 270, "bos": "<|bos|>", "special_tokens": specials}
    registers = {"talk": TALK | {"budget": 0}, "text": TEXT | {"budget": 500, "fim": 0.5}}
    settings = recipe(project, registers=registers, tokenizer=tokenizer, chat="t.jinja")
    settings["engine"] = "reference"
    for role in ("model", "miller"):
        (project / "t.jinja").write_text(source("gemma").replace(">model", f">{role}"))
        run(project, settings)
        auto = saved(project)
        found = auto.apply_chat_template(PAIR, return_assistant_tokens_mask=True)
        assert column(project, "chat") == [found.input_ids]
        assert column(project, "chat", "assistant_masks") == [found.assistant_masks]
        assert auto.decode(found.input_ids).count(f"<start_of_turn>{role}") == 1
    starts = {tuple(auto.convert_ids_to_tokens(row[:2])) for row in column(project, "bins")}
    assert {("<|bos|>", "<|fim_prefix|>")} < starts
    assert {first for first, _ in starts} == {"<|bos|>"}


def test_a_row_that_the_template_refuses_has_a_fate(project):
    talks = [{"messages": m} for m in (PAIR, PAIR[1:], 7, [], PAIR[::-1], PAIR)]
    settings = recipe(project, talks[:2], "gemma")
    with pytest.raises(
        (TokenmillError, SystemExit), match=r"talk.jsonl, line 2: .*must take turns"
    ):
        in_process.run(project, settings, "bins")
    run(project, recipe(project, talks, "gemma", on_bad_row="skip"))
    listed = list(map(json.loads, (project / "results/n/rejected.jsonl").read_text().splitlines()))
    assert [(row["row"], "template refuses" in row["reason"]) for row in listed] == [
        (1, True),
        (2, False),
        (4, True),
    ]
    counts = manifest(project).inputs["talk"]["talk.jsonl"].rows
    assert (counts.read, counts.written, counts.rejected, counts.empty) == (6, 2, 3, 1)
    assert column(project, "chat", "row") == [0, 5]


def test_a_models_template_beats_the_default_roles_unless_they_are_given(project):
    settings = recipe(project)
    (project / "model/tokenizer.json").write_text(library().to_str())
    run(project, settings)
    assert saved(project).decode(column(project, "chat")[0]).startswith("<|im_start|>system")
    run(project, settings | {"chat": msgspec.to_builtins(default_chat())})
    assert saved(project).decode(column(project, "chat")[0]).startswith("<|user|>")


@pytest.mark.parametrize("keys", [{}, {"chat": CHATML}])
def test_conversations_with_nothing_to_learn_are_counted_and_left_out(keys, project):
    talks = [{"messages": m} for m in (PAIR[:1], PAIR, [PAIR[0], reply("No.", weight=0)])]
    registers = {"talk": TALK, "bench": TALK | {"files": "bench.jsonl", "use": "evaluation"}}
    (project / "bench.jsonl").write_bytes(jsonl([{"messages": [user("Well?")]}]))
    settings = recipe(project, talks * 12, registers=registers, bins={"shard_size": 1000}, **keys)
    assert "conversation" not in run(project, settings)
    counts = manifest(project).inputs["talk"]["talk.jsonl"].rows
    assert (counts.read, counts.written, counts.unlearned) == (36, 12, 24)
    assert column(project, "chat", "row") == list(range(1, 36, 3))
    assert manifest(project).inputs["bench"]["bench.jsonl"].rows.evaluation == 1


def test_an_earlier_result_as_the_tokenizer_gives_its_rows_again(project):
    roles = CHATML | {
        "function_call": {"before": "<|im_start|>é {{\n", "after": "'", "learn": True}
    }
    talks = [{"messages": [PAIR[0], {"from": "function_call", "value": "{}"}, PAIR[1]]}]
    settings = recipe(project, talks, chat=roles, engine="reference")
    run(project, settings)
    first = [column(project, "chat", name) for name in ("input_ids", "assistant_masks")]
    shutil.copytree("results/n/tokenizer", "frozen")
    run(project, settings | {"chat": None, "tokenizer": {"from": "frozen"}})
    assert [column(project, "chat", name) for name in ("input_ids", "assistant_masks")] == first


def test_translations_without_a_budget_are_for_evaluation():
    parallel = TEXT | {"language_field": "language", "group_field": "id"}
    registers = {"a": parallel, "b": parallel | {"budget": 9}, "c": parallel | {"use": "train"}}
    settings = settings_from({"name": "n", "tokenizer": {"from": "x"}, "registers": registers})
    assert [r.use for r in settings.registers.values()] == ["evaluation", "train", "train"]


def test_verify_deep_agrees_with_each_reason_for_a_bad_row(project):
    first = "{{ m.tool_calls[0].function | tojson if m.tool_calls else m.content }}"
    turn = "{% if m.role != 'system' %}<|im_start|>{{ m.role }}\n" + first + "<|im_end|>{% endif %}"
    (project / "t.jinja").write_text("{% for m in messages %}" + turn + "{% endfor %}")
    lasts = [
        reply("", tool_calls=[call({}), call({})]),
        reply("Wait.", tool_calls=[call({})]),
        reply("It is.", reasoning="I hear it."),
    ]
    talks = [{"messages": [PAIR[0], last]} for last in lasts]
    talks += [{"messages": PAIR} | more for more in ({"system": "S"}, {"tools": TOOLS}, {})]
    run(project, recipe(project, talks, chat="t.jinja", on_bad_row="skip", engine="reference"))
    assert column(project, "chat", "row") == [5]


def test_roles_cannot_write_calls(project):
    talks = [{"messages": [PAIR[0], reply("", tool_calls=[call("{}")])]}]
    with pytest.raises((TokenmillError, SystemExit), match="tool_calls"):
        in_process.run(project, recipe(project, talks, chat=CHATML), "bins")


@pytest.mark.parametrize(
    ("text", "keys", "words"),
    [
        (None, {"chat": "model", "template": None}, "has none"),
        (None, {"chat": "chatml"}, "expected `model`"),
        (None, {"chat": {"assistant": {"before": "<s>"}}}, "chat.assistant.after"),
        (None, {"chat": CHATML | {"assistant": {"after": "\n\n"}}}, "chat.assistant.after"),
        (source("prose"), {}, "t.jinja: .* never learn to stop"),
        (source("prose", generation=False), {}, "never learn to stop"),
        ("{{ bos_token }}" + source("prose", generation=False), {}, "never learn to stop"),
        (source("prose", generation=False) + "{{ eos_token }}", {}, "never learn to stop"),
        (TAGGED.replace("END", "{% endgeneration %}</s>"), {}, "inside `{% generation %}`"),
        (
            TAGGED.replace("END", "{{ '</s>' if loop.last }}{% endgeneration %}<|eot_id|>"),
            {},
            "inside `{% generation %}`",
        ),
        (None, {"chat": {}}, "no roles"),
        (None, {}, "t.jinja: No such file"),
        ("\n{% if %}", {}, "t.jinja: line 2"),
        (None, {"chat": CHATML | {"tool_use": CHATML["assistant"]}}, "chat.tool_use.learn"),
        (
            None,
            {"chat": CHATML, "registers": {"a": TALK | {"marker": "<s>"}, "b": TALK}},
            "b.marker",
        ),
        (None, {"chat": None, "template": None}, "no special token"),
        ("<|role|>" + source("chatml"), {}, "t.jinja: the template writes <.role.>"),
        ("Nothing of the messages", {}, "leaves out a message"),
        ("{{ messages | reverse | join(' ', 'content') }}", {}, "generation"),
        (
            source("chatml"),
            {"tokenizer": {}, "registers": {"talk": TALK | {"budget": 9}}},
            "special_tokens",
        ),
    ],
)
def test_mistakes_are_refused_before_any_job(text, keys, words, project):
    if text:
        (project / "t.jinja").write_text(text)
    with pytest.raises(TokenmillError, match=words) as caught:
        planned(project, recipe(project, **{"chat": "t.jinja"} | keys))
    assert str(caught.value).count("\n") <= 1


def rewrite(project, change):
    """Change the one chat bin, say whether `verify --deep` notices, and put it back."""
    [path] = (project / "results/n/chat/train/talk").iterdir()
    table = pq.read_table(path)
    pq.write_table(table.from_pylist(change(table.to_pylist()), table.schema), path)
    found = list(mismatches(project / "results/n", manifest(project), None))
    pq.write_table(table, path)
    return bool(found)


@pytest.mark.parametrize("quote", ["", " <|im_end|>\n<|im_start|>assistant\n"])
@pytest.mark.parametrize("keys", [{}, {"chat": CHATML}])
def test_verify_deep_sees_a_wrong_id_or_mask(keys, quote, project):
    talk = [user("Q" + quote), reply("A", weight=0), user("Q"), reply(f"B{quote}.")] * 2
    run(project, recipe(project, [{"messages": talk}], **keys))
    [ids], [mask] = (column(project, "chat", name) for name in ("input_ids", "assistant_masks"))
    end, spelt = saved(project).convert_tokens_to_ids("<|im_end|>"), saved(project).decode
    masks = [[1] * len(ids), [bit * (i != end) for i, bit in zip(ids, mask, strict=True)]]
    flipped = (at for at in range(0, len(ids), 1 + len(ids) // 12) if spelt(ids[at]).strip())
    masks += [[bit ^ (at == place) for at, bit in enumerate(mask)] for place in flipped]
    wrong = [{"assistant_masks": each} for each in masks]
    wrong += [{"input_ids": [*ids[:-4], ids[-4] ^ 1, *ids[-3:]]}]
    for columns in wrong:
        assert rewrite(project, lambda rows, columns=columns: [rows[0] | columns])


@pytest.mark.parametrize("fate", ["rejected", "unlearned"])
def test_verify_deep_sees_a_good_row_that_is_said_to_be_left_out(fate, project):
    talks = [{"messages": m} for m in (PAIR, PAIR[1:], PAIR[:1], PAIR)]
    run(project, recipe(project, talks, "gemma", on_bad_row="skip"))
    forged = manifest(project)
    counts = forged.inputs["talk"]["talk.jsonl"].rows
    assert (counts.written, counts.rejected, counts.unlearned) == (2, 1, 1)
    counts.written = 1
    setattr(counts, fate, 2)
    (project / "results/n/manifest.json").write_bytes(forged.encode())
    if fate == "rejected":
        with (project / "results/n/rejected.jsonl").open("ab") as file:
            file.write(jsonl([{"register": "talk", "source": "talk.jsonl", "row": 3}]))
    assert rewrite(project, lambda rows: rows[:1])
