"""Jinja templates give the ids and masks of `transformers`, with `{% generation %}` or without."""

import json

import pytest

from support.talk import (
    NOT_SPECIAL,
    SPECIAL,
    TEMPLATES,
    TOOLS,
    Ours,
    call,
    define,
    library,
    reply,
    rows,
    saved_template,
    source,
    theirs,
    user,
)
from tokenmill.chat.quoting import with_specials
from tokenmill.errors import TokenmillError

BOTH = pytest.mark.parametrize("generation", [True, False])
TALK = [user("Q1"), reply("A1"), user("Q2"), reply("A2")]


def loop(body, after=""):
    return "{% for m in messages %}" + body + "{% endfor %}" + after


def allowing_losses(name):
    return {"reasoning": None} | ({} if "tools" in source(name) else {"tools": None})


CHATML = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
PROMPT = "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"


@pytest.mark.parametrize("name", sorted(TEMPLATES))
def test_ids_and_masks_are_those_of_transformers(name, tmp_path):
    thinks = name in ("reasoning", "deepseek", "chatml")
    given = rows(1, 50, tools=name not in ("gemma", "prose"), reasoning=thinks) + rows(2, 60)
    expected, keys = theirs(tmp_path, source(name), given), allowing_losses(name)
    for generation in (True, False):
        ours = Ours(source(name, generation=generation), given, keys=keys)
        assert not ours.refused
        assert ours.bytes_by_backend["gigatoken"] > 3000
        assert (ours.ids, ours.masks) == expected


@BOTH
@pytest.mark.parametrize("name", sorted(TEMPLATES))
def test_a_quoted_control_token_stays_text(name, generation, tmp_path):
    template = source(name, generation=generation)
    used = [token for token in NOT_SPECIAL if token in template]
    quote = "".join(SPECIAL + used) + "assistant\nMiller: \n\n."
    quoting, calm = ([user(text), reply(text), user(text), reply(text)] for text in (quote, "x"))
    if name not in ("gemma", "prose"):
        for talk, text in ((quoting, quote), (calm, "x")):
            # In a string of JSON, a token may also hide behind escapes.
            arguments = json.dumps({text: text}).replace("<", "\\u003c")
            talk[1:1] = [
                reply("", tool_calls=[call(arguments)]),
                {"role": "tool", "content": text, "tool_call_id": "x"},
            ]
    tools = [{"type": "function", "function": {"name": quote}}]
    given = [{"messages": quoting, "tools": tools}, {"messages": calm, "tools": TOOLS}]
    ours = Ours(template, given, keys=allowing_losses(name))
    controls = [ours.definition.added[token] for token in SPECIAL + used]
    assert [i for i in ours.ids[0] if i in controls] == [i for i in ours.ids[1] if i in controls]
    assert ours.text(learned=True).count(quote) == 2


def test_a_special_token_that_the_template_consumes(tmp_path):
    definition = with_specials(define(), ["<think>", "</think>"])
    thinking = [user("Q"), reply("<think>R1</think>A1"), user("Q"), reply("<think>R2</think>A2")]
    quoting = [user("Use </think>"), *thinking[1:]]
    ours = Ours(source("reasoning", generation=False), [thinking, quoting], definition)
    assert (ours.ids[:1], ours.masks[:1]) == theirs(
        tmp_path, source("reasoning"), [thinking], definition
    )
    assert ours.ids[1].count(definition.added["</think>"]) == 1


def test_a_token_that_is_both_looked_for_and_written_is_refused():
    template = loop("{{ 'Beware' if '</s>' in m.content }}" + CHATML, PROMPT)
    assert "control token" in Ours(template, [[user("</s>"), reply("A")]]).reason()


@BOTH
@pytest.mark.parametrize("flag", [{"weight": 0}, {"train": False}])
def test_a_muted_reply_is_not_learned(flag, generation):
    ours = Ours(
        source("chatml", generation=generation),
        [[user("Q1"), reply("A1", **flag), *TALK[2:]], TALK],
    )
    assert ours.ids[0] == ours.ids[1]
    assert ours.text(learned=True) == "A2<|im_end|>\n"


@pytest.mark.parametrize(
    ("template", "learned"),
    [
        (loop(CHATML), "A1<|im_end|>\nA2<|im_end|>\n"),
        ("{{ messages | length }} turns" + loop(CHATML, PROMPT), "A1<|im_end|>\nA2<|im_end|>\n"),
        (
            loop(CHATML.replace("m.content", "m.content | lower"), PROMPT),
            "a1<|im_end|>\na2<|im_end|>\n",
        ),
        # Opens another reply although not asked to.
        (loop("<s>{{ m.role }}\n{{ m.content }}</s>\n", "<s>assistant\n\n"), "A1</s>\nA2</s>\n"),
        # Ends the last turn in another way.
        (
            loop(
                "<s>{{ m.role }}:{{ m.content }}{{ '<|eom_id|>' if loop.last else '<|eot_id|>' }}"
            ),
            "A1<|eot_id|>A2<|eom_id|>",
        ),
        # Has no end of turn: the next role's token stops the model.
        (loop("{{ '<|' + m.role + '|>' + m.content }}"), "A1<|user|>A2<|user|>"),
        (loop("{{ '\n<|' + m.role + '|>' + m.content }}"), "A1\n<|user|>A2\n<|user|>"),
        # Writes through a macro, where `transformers` loses track.
        (
            "{% macro turn(m) %}<s>{% generation %}{{ m.content }}</s>{% endgeneration %}"
            "{% endmacro %}" + loop("{{ turn(m) if m.role == 'assistant' else m.content }}"),
            "A1</s>A2</s>",
        ),
    ],
)
def test_the_mask_of_unusual_templates(template, learned):
    assert Ours(template, [TALK]).text(learned=True) == learned


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages | reverse %}" + CHATML + "{% endfor %}" + PROMPT,
        loop("{{ m.content }}") + loop(CHATML, PROMPT),
        loop(CHATML, "<|im_start|>assistant\n"),
        loop("{% filter trim %}{% generation %} {{ m.content }}{% endgeneration %}{% endfilter %}"),
    ],
)
def test_a_mask_that_cannot_be_told_is_refused(template):
    assert "does not show where" in Ours(template, [TALK]).reason()


def test_a_row_whose_end_of_turn_lies_outside_the_generation_tag_is_refused():
    calls = "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}"
    turn = (
        "{% generation %}{{ m.content }}" + calls + "{{ '</s>' if not m.tool_calls }}"
        "{% endgeneration %}{{ '<|eom_id|>' if m.tool_calls }}"
    )
    template = loop("<s>{% if m.role == 'user' %}{{ m.content }}{% else %}" + turn + "{% endif %}")
    ours = Ours(template, [TALK, [user("Q"), reply("", tool_calls=[call({})])]])
    assert ours.text(learned=True) == "A1</s>A2</s>"
    assert "inside `{% generation %}`" in ours.refused[1].fault.fix


def test_a_template_that_raises_refuses_only_that_row():
    ours = Ours(source("gemma"), [TALK, TALK[1:], TALK[:2]])
    assert ours.reason(1).endswith("(The user and the model must take turns)")
    assert [ours.text(row, learned=True).count("A") for row in range(len(ours.ids))] == [2, 1]
    assert Ours(source("gemma"), [TALK[1:]]).ids == []


@pytest.mark.parametrize(
    "code",
    [
        "messages.__class__.__mro__",
        "messages.append(1)",
        "m.update(a=1)",
        "lipsum()",
        "loop._iterator.x",
        "'{0.__class__.__mro__}'.format(m)",
        "1 / 0",
    ],
)
def test_the_sandbox_holds(code):
    assert "template fails" in Ours(loop(CHATML + "{{ " + code + " }}"), [TALK]).reason()


@pytest.mark.parametrize("code", ["{% if %}", "{{ messages | random }}", "{% generation %}"])
def test_a_broken_template_names_its_line(code):
    with pytest.raises(TokenmillError, match="line 2"):
        Ours("\n" + code, [TALK])


def test_what_a_template_leaves_out_is_refused_unless_a_key_drops_it():
    narrow = loop("{% if m.role in ('user', 'assistant') %}" + CHATML + "{% endif %}", PROMPT)
    given = [
        [user("Q"), reply("", tool_calls=[call({})])],
        [*TALK, {"role": "tool", "content": "R"}],
        [{"role": "system", "content": "S"}, *TALK],
        {"messages": TALK, "tools": TOOLS},
        [*TALK[:3], reply("A2", reasoning_content="R")],
        [user("Q1"), reply("A1", reasoning_content="R"), *TALK[2:]],
        [{"role": "system", "content": ""}, *TALK],
    ]
    ours = Ours(narrow, given)
    assert "tool_calls" in ours.reason(0)
    assert "role 'tool'" in ours.reason(1)
    keys = {2: "system", 3: "tools", 4: "reasoning"}
    assert all(f"`{key}: null`" in ours.refused[row].fault.fix for row, key in keys.items())
    assert ours.ids == Ours(narrow, [TALK] * 2).ids
    dropping = Ours(narrow, given, keys=dict.fromkeys(keys.values()))
    assert (list(dropping.refused), dropping.ids) == ([0, 1], ours.ids[:1] * 5)


@pytest.mark.parametrize(("thought", "refused"), [("R", True), ("\n\n", False)])
def test_inline_reasoning_that_is_cut_from_the_last_reply(thought, refused):
    ours = Ours(source("deepseek"), [[user("Q"), reply(f"<think>{thought}</think>A")]])
    assert bool(ours.refused) == refused


def test_text_beside_calls_that_is_never_written():
    talks = [[user("Q"), reply("Wait.", tool_calls=[call({})])]]
    assert "text beside tool calls" in Ours(source("llama3"), talks).reason()
    assert not Ours(source("llama3"), talks, keys={"reasoning": None}).refused


def test_a_template_without_an_end_of_turn_is_saved_with_the_stop_tokens(tmp_path):
    opening = "{{ {'user': '<|user|>', 'assistant': '<|assistant|>', 'tool': '[RESULT]'}[m.role] }}"
    calls = "{% for c in m.tool_calls %}[CALL]{{ c.function | tojson }}{% endfor %}"
    template = loop(
        opening + "{{ m.content }}" + calls, "{{ '<|assistant|>' if add_generation_prompt }}"
    )
    calling = [user("Q"), reply("", tool_calls=[call({})])]
    talks = [TALK, calling, [*calling, *TALK], TALK[:3]]
    ours = Ours(template, talks)
    learned = [ours.text(row, learned=True).rpartition("}")[2] for row in range(4)]
    both = "A1<|user|>A2<|user|>"
    assert learned == [both, "[RESULT]", "<|user|>" + both, "A1<|user|>"]
    (tmp_path / "t.jinja").write_text(template)
    saved = saved_template(str(tmp_path / "t.jinja"))
    assert ours.ids == theirs(tmp_path, saved, talks)[0]
    assert Ours(saved, talks).ids == ours.ids


def test_each_of_several_replies_in_a_row_learns_its_end():
    end = "{{ '</s>' if m.role == 'assistant' and loop.last else '<|eot_id|>' }}"
    template = loop("<|im_start|>{{ m.role }}\n{{ m.content }}" + end, PROMPT)
    ours = Ours(template, [[user("Q"), reply("A"), reply("B"), user("Q"), reply("C"), reply("D")]])
    assert ours.text(learned=True) == "A<|eot_id|>B<|eot_id|>C<|eot_id|>D</s>"


@pytest.mark.parametrize("results", [1, 3])
def test_text_that_the_template_writes_after_the_results_of_its_calls(results):
    template = loop(
        "{% if m.role == 'user' %}[INST]{{ m.content }}[/INST]{% elif m.role == 'assistant' %}"
        "{% for c in m.tool_calls %}[CALL]{{ c.function.name }}{{ c.function.arguments | tojson }}"
        "{% endfor %}{% if m.tool_calls %}<|eom_id|>{% endif %}"
        "{% for r in messages[loop.index : loop.index + m.tool_calls | length] %}"
        "[RESULT]{{ r.content }}[/RESULT]{% endfor %}"
        "{{ m.content }}{{ '</s>' if not m.tool_calls }}{% endif %}"
    )
    calling = [user("Q"), reply("Hm. ", tool_calls=[call({"n": 1})] * results)]
    talk = [*calling, *[{"role": "tool", "content": "9 kg"}] * results, reply("Nine.")]
    muted = [talk[0], talk[1] | {"weight": 0}, *talk[2:]]
    ours, learned = Ours(template, [talk * 2, muted]), '[CALL]weigh{"n": 1}' * results
    assert ours.text(learned=True) == f"{learned}<|eom_id|>Hm. Nine.</s>" * 2
    assert ours.text(1, learned=True) == "Nine.</s>"


def test_each_row_has_its_own_variables(tmp_path):
    skip = "{{ '<think></think>' if brief and m.role == 'assistant' }}{{ m.content }}"
    template = "{{ note }}" + loop(
        CHATML.replace("{{ m.content }}", skip),
        PROMPT + "{{ '<think></think>' if brief and add_generation_prompt }}",
    )
    each = [{"brief": True, "note": "N"}, None, '{"brief": false}', {"note": "<|im_end|>"}]
    ours = Ours(template, [{"messages": TALK, "chat_template_kwargs": v} for v in each])
    expected = [theirs(tmp_path, template, [TALK], **v)[0][0] for v in (each[0], {}, {})]
    assert ours.ids[:3] == expected
    assert ours.ids[3].count(ours.definition.added["<|im_end|>"]) == 4
    assert {ours.text(row, learned=True) for row in range(4)} == {"A1<|im_end|>\nA2<|im_end|>\n"}


@pytest.mark.parametrize("token", ["<|tool|>", "<|turn>", "<turn|>", "<end_of_result>"])
def test_a_control_token_that_the_tokenizer_lacks_is_an_error_once_it_is_written(token):
    template = loop(f"{{{{ {token!r} if m.role == 'tool' }}}}" + CHATML, PROMPT)
    with_result = [*TALK, {"role": "tool", "content": "R"}]
    assert Ours(template, [[user(token), reply("A")]]).ids
    with pytest.raises(TokenmillError, match="special_tokens"):
        Ours(template, [with_result])
    assert token in Ours(f"{{# plain text: {token} #}}{template}", [with_result]).text()


@pytest.mark.parametrize("arguments", [{"a": "é"}, '{"a": "é"}'])
@pytest.mark.parametrize("content", [None, ""])
@pytest.mark.parametrize(
    "written",
    [
        "{{ m.content + c.function.name + c.function.arguments | tojson }}",
        "{{ m.content }}{{ c.function.name + c.function.arguments }}",
        "{% if m.content is none %}{{ c.name + c.arguments | tojson }}{% endif %}",
    ],
)
def test_calls_reach_a_template_in_the_form_that_it_writes(written, content, arguments):
    body = "{% for c in m.tool_calls %}" + written + "{% else %}{{ m.content }}{% endfor %}"
    talk = [user("Q"), reply(content, tool_calls=[call(arguments)])]
    ours = Ours(loop("<s>{{ m.role }}:" + body + "</s>"), [talk])
    assert ours.text(learned=True) == 'weigh{"a": "é"}</s>'


def test_parts_reasoning_and_bare_tools_reach_a_template_that_wants_them_so():
    template = "{{ tools[0].function.name if tools }}" + loop(
        "<s>{{ m.role }}:{{ m.thinking }}{% for part in m.content %}{{ part.text }}{% endfor %}</s>"
    )
    row = {"messages": [user("Q"), reply("A", reasoning_content="R")], "tools": [{"name": "weigh"}]}
    assert Ours(template, [row]).text() == "weigh<s>user:Q</s><s>assistant:RA</s>"


@pytest.mark.parametrize(
    ("name", "bos", "marker", "start"),
    [
        ("gemma", "<s>", None, "<s><start"),
        ("gemma", None, "<s>", "<s><start"),
        ("gemma", "<s>", "<|doc|>", "<s><|doc|><start"),
        ("gemma", None, "<|doc|>", "<s><|doc|><start"),
        ("chatml", None, None, "<|im_start|>"),
        ("chatml", "<s>", "<|doc|>", "<s><|doc|><|im_start|>"),
    ],
)
def test_the_bos_and_marker_come_once_and_are_saved(name, bos, marker, start, tmp_path):
    ours = Ours(source(name), [TALK], bos=bos, marker=marker)
    assert ours.text().startswith(start)
    saved = saved_template(str(TEMPLATES[name]), bos, marker)
    assert (ours.ids, ours.masks) == theirs(tmp_path, saved, [TALK])


def test_tokens_counts_the_text_of_the_messages_alone():
    ours = Ours(source("llama3"), [[user("How much flour?"), reply("Two full sacks.")]])
    texts = library().encode_batch(["How much flour?", "Two full sacks."])
    assert ours.tokens == [sum(map(len, texts))]
