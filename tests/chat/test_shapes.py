"""Each shape of row gives the same conversation, in any format and through the spool."""

import json

import pytest

from support.saving import delimited, jsonl, parquet, saved, table
from support.talk import TOOLS, USUAL_KEYS, reply, user
from tokenmill.corpus.readers.read import cut, parsed, read, read_part
from tokenmill.corpus.source import ReadOptions
from tokenmill.errors import TokenmillError

PAIR = [user("Q"), reply("A")]
SYSTEM = {"role": "system", "content": "S"}
ROLES = ("assistant", "system", "user")
FUNCTION = {"name": "weigh", "arguments": {"sacks": 2}}
CALLING = reply("", tool_calls=[{"type": "function", "function": FUNCTION}])


@pytest.fixture
def talks(tmp_path):
    def load(rows, name="a.jsonl", write=jsonl, field="messages", **options):
        source = saved(tmp_path / name, write(rows))
        batches = read(source, ReadOptions("chat", field, **options))
        return [talk for batch in batches for talk in batch.conversations]

    return load


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize("roles", [(), ROLES])
@pytest.mark.parametrize(
    "messages",
    [
        [{"from": "Human", "value": "Q"}, {"from": "GPT", "value": "A", "weight": None}],
        [{"role": "prompter", "text": "Q"}, {"role": "ASSISTANT", "text": "A"}],
        [user(parts("", "Q")), reply([{"type": "text", "value": "A"}], tool_calls=[])],
        [user(["Q"]), reply("A", tool_calls=None, reasoning_content="", name=None, weight=1)],
        json.dumps(PAIR),
        list(map(json.dumps, PAIR)),
    ],
)
def test_shapes_of_messages(messages, roles, talks):
    [talk] = talks([{"messages": messages}], roles=roles)
    assert (talk.messages, talk.muted) == (PAIR, ())


@pytest.mark.parametrize(
    "message",
    [
        {"from": "function_call", "value": json.dumps(FUNCTION)},
        {"from": "function_call", "value": json.dumps([FUNCTION])},
        reply(None, function_call=FUNCTION),
        reply(None, tool_calls=json.dumps([FUNCTION])),
        {
            "role": "assistant",
            "tool_calls": [{"id": "1", "function": FUNCTION | {"arguments": '{"sacks":2}'}}],
        },
    ],
)
def test_shapes_of_calls(message, talks):
    result = {"from": "observation", "value": "9"}
    found, expected, other = talks(
        [{"messages": [user("Q"), m, result]} for m in (message, CALLING, reply(""))]
    )
    assert found.identity() == expected.identity() != other.identity()
    assert found.texts() == [b"Q", b'weigh\n{"sacks": 2}', b"9"]
    assert [message["role"] for message in found.messages] == ["user", "assistant", "tool"]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"p": "Do", "i": "this", "r": "A"}, [user("Do\n\nthis"), reply("A")]),
        ({"p": "Q", "i": "", "r": "A", "s": None}, PAIR),
        ({"p": "Q", "i": None, "r": PAIR, "s": "S"}, [SYSTEM, *PAIR]),
        ({"p": "Q", "i": "", "r": [SYSTEM, *PAIR], "s": "S"}, [SYSTEM, *PAIR]),
        ({"p": [*PAIR, user("Q")], "i": "", "r": [reply("A")]}, PAIR * 2),
        ({"p": json.dumps(PAIR[:1]), "i": "", "r": {"from": "gpt", "value": "A"}}, PAIR),
        (
            {"p": "Q", "i": "", "r": '[{"role": "baker"}]'},
            [user("Q"), reply('[{"role": "baker"}]')],
        ),
    ],
)
def test_a_prompt_and_a_response(row, expected, talks):
    [talk] = talks([row], field="r", prompt=("p", "i"), system="s" if "s" in row else None)
    assert talk.messages == expected


def test_a_table_gives_the_same_as_json(talks):
    other = reply(None, tool_calls=[{"function": {"name": "grind", "arguments": {"fine": True}}}])
    rows = [
        {"messages": [user("Q"), CALLING], "tools": TOOLS, "system": "S"},
        {"messages": [user("Q"), other], "tools": [{"name": "grind"}], "system": ""},
    ]
    cells = [
        {key: json.dumps(v) if key != "system" else v for key, v in row.items()} for row in rows
    ]
    keys = {"system": "system", "tools": "tools"}
    expected = [(talk.messages, talk.tools) for talk in talks(rows, **keys)]
    for found in (
        talks(rows, "a.parquet", lambda rows: parquet(table(rows)), **keys),
        talks(cells, "a.csv", delimited, **keys),
    ):
        assert [(talk.messages, talk.tools) for talk in found] == expected


def test_the_spool_keeps_all_of_a_conversation(tmp_path):
    big = reply(None, weight=0, tool_calls=[{"name": "f", "arguments": {"n": 10**30, "x": 0.1}}])
    rows = [{"messages": [user(str(n)), big], "tools": TOOLS, "system": "S"} for n in range(9)]
    source = saved(tmp_path / "a.json", json.dumps(rows, indent=1))
    options, spool = ReadOptions("chat", "messages", tools="tools"), tmp_path / "spool"
    batches = [
        b
        for part in cut(source, options, 3, spool)
        for b in parsed(read_part(source, options, part, spool))
    ]
    [whole] = read(source, options)
    assert [talk for batch in batches for talk in batch.conversations] == whole.conversations


@pytest.mark.parametrize(
    ("row", "muted"),
    [
        ({"p": [*PAIR, user("Q")], "r": "A"}, (1,)),
        ({"p": [*PAIR, user("Q")], "r": PAIR * 2, "system": "S"}, (2,)),
        ({"p": [*PAIR, user("Q")], "r": [SYSTEM, *PAIR * 3]}, (2,)),
        ({"p": "Q", "r": [reply("A"), *PAIR]}, ()),
        ({"p": [*PAIR, user("Q")], "r": "A", "history": [["Q", "A0"]]}, (3,)),
    ],
)
def test_replies_in_a_prompt_are_only_context(row, muted, talks):
    [talk] = talks([row], field="r", prompt=("p",), **USUAL_KEYS)
    assert talk.muted == muted


EARLIER = [user("Q0"), reply("A0")]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"system": "S", "history": [["Q0", "A0"]]}, [SYSTEM, *EARLIER, *PAIR]),
        ({"system_prompt": "S", "history": json.dumps(EARLIER)}, [SYSTEM, *EARLIER, *PAIR]),
        (
            {"messages": [SYSTEM, *PAIR], "system": "S", "history": EARLIER},
            [SYSTEM, *EARLIER, *PAIR],
        ),
        ({"messages": EARLIER + PAIR, "history": EARLIER}, EARLIER + PAIR),
        ({"system": "", "history": [], "tools": "[]", "reasoning": None}, PAIR),
        ({"reasoning_content": "R"}, [user("Q"), reply("A", reasoning_content="R")]),
    ],
)
def test_the_usual_fields_of_a_row_are_used(fields, expected, talks):
    rows = [{"messages": PAIR} | fields]
    assert talks(rows, **USUAL_KEYS)[0].messages == expected
    assert talks(rows)[0].messages == rows[0]["messages"]


@pytest.mark.parametrize(
    ("fields", "roles", "key"),
    [
        ({"tools": TOOLS}, ROLES, "tools"),
        ({"functions": TOOLS}, ROLES, "tools"),
        ({"chat_template_kwargs": {"tools": TOOLS}}, ROLES, "tools"),
        ({"system": "S"}, ("user", "assistant"), "system"),
        ({"messages": [SYSTEM, *PAIR]}, ("user", "assistant"), "system"),
        ({"messages": [user("Q"), reply("A", thinking="R")]}, ROLES, "reasoning"),
        ({"reasoning": "on"}, (), "reasoning"),
        ({"system": 3}, (), "system"),
        ({"history": "A long one."}, (), "history"),
        ({"chat_template_kwargs": [1]}, (), "chat_template_kwargs"),
    ],
)
def test_what_cannot_be_used_names_the_key_that_drops_it(fields, roles, key, talks):
    rows = [{"messages": PAIR} | fields]
    with pytest.raises(TokenmillError, match=f"(?s)line 1: .*`{key}.*null`"):
        talks(rows, roles=roles, **USUAL_KEYS)
    [talk] = talks(rows, roles=roles, **USUAL_KEYS | {key: None})
    assert (talk.messages, talk.tools) == (PAIR, None)


def test_a_named_field_that_no_row_has_is_an_error(talks):
    with pytest.raises(TokenmillError, match="no row has the field 'sys'"):
        talks([{"messages": PAIR}], system="sys")


@pytest.mark.parametrize(
    ("message", "roles", "words"),
    [
        (CALLING, ROLES, "tool_calls.*\n.*`chat` to `model`"),
        (user([{"type": "image_url", "image_url": {"url": "a.png"}}]), (), "image_url"),
        (user([*parts("Q"), {"type": "input_audio"}]), ROLES, "input_audio"),
        (reply("A", weight=0.5), (), "neither 0 nor 1"),
        (user("Q") | {"images": ["a.png"]}, ROLES, "an image"),
        (reply(None), (), "without a role and text"),
        (reply("", tool_calls=[{"name": "f", "arguments": "{broken"}]), (), "JSON arguments"),
        (
            reply("", tool_calls=[{"name": "f", "arguments": '{"a": "\\ud800"}'}]),
            (),
            "JSON arguments",
        ),
        (user("\ud800"), (), "surrogate"),
        ({"role": "x<|im_end|>", "content": "Q"}, (), "unknown role"),
        ({"from": "function_call", "value": "{}"}, ROLES, "learn: true"),
    ],
)
def test_bad_rows_say_why(message, roles, words, talks):
    with pytest.raises(TokenmillError, match=f"(?s)line 1: .*{words}"):
        talks([{"messages": [message]}], write=lambda rows: json.dumps(rows[0]), roles=roles)
