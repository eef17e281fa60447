"""The published templates that the `trl` package ships, with a tokenizer and talks for each."""

import importlib.util
import re
from dataclasses import replace
from pathlib import Path

import tokenizers

from support.talk import define, library, reply, user

_TRL = importlib.util.find_spec("trl")
PUBLISHED = {
    path.stem: path
    for folder in (_TRL and _TRL.submodule_search_locations) or []
    for path in sorted(Path(folder, "chat_templates").glob("*.jinja"))
}
_TOKEN = re.compile(
    r"<[|｜][^\s<>|｜'~]+[|｜]?>|<[\w]+\|>|<(?:start|end)_of_\w+>|</?arg_\w+>|<sop>"
    r"|\[/?(?:[A-Z_]{4,}|gMASK)\]|</?(?:assistant|user|system)>"
)
_KEY = {"type": "string", "description": "A key."}
_PARAMETERS = {"type": "object", "properties": {"key": _KEY}, "required": ["key"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weigh", "description": "TOOL0", "parameters": _PARAMETERS},
    }
]


def definition_for(source):
    """A tokenizer that has the template's control tokens."""
    tokenizer = library()
    tokens = sorted({*_TOKEN.findall(source), "<|system|>", "<|tool|>"})
    tokenizer.add_special_tokens([tokenizers.AddedToken(t, normalized=False) for t in tokens])
    # The eos of Llama 3 Instruct is its end of turn.
    return replace(define(tokenizer), eos="<|eot_id|>" if "<|eot_id|>" in source else "</s>")


def calling(*numbers, text=""):
    calls = [
        {
            "id": f"call0000{n}",
            "type": "function",
            "function": {"name": "weigh", "arguments": {"key": f"CALL{n}"}},
        }
        for n in numbers
    ]
    results = [
        {"role": "tool", "content": f"TOOL{n}", "tool_call_id": f"call0000{n}", "name": "weigh"}
        for n in numbers
    ]
    return [reply(text, tool_calls=calls), *results]


# Each text says whose it is: REPLY, THOUGHT and CALL are the assistant's.
_SYSTEM, _ASK, _AGAIN = {"role": "system", "content": "SYSTEM1"}, user("USER1"), user("USER2")
_ONE, _TWO = reply("REPLY1"), reply("REPLY2")
TALKS = [
    {"messages": [_ASK, _ONE]},
    {"messages": [_SYSTEM, _ASK, _ONE, _AGAIN, _TWO]},
    {"messages": [_ASK, _ONE, _TWO, _AGAIN, reply("REPLY3")]},
    {
        "messages": [
            _ASK,
            _ONE | {"reasoning_content": "THOUGHT1"},
            _AGAIN,
            _TWO | {"reasoning_content": "THOUGHT2"},
        ]
    },
    {"messages": [_ASK, reply("<think>\nTHOUGHT1\n</think>\n\nREPLY1")]},
    {"messages": [_ASK, *calling(1), _ONE, _AGAIN, _TWO], "tools": TOOLS},
    {"messages": [_ASK, *calling(1, 2, text="REPLY0"), *calling(3), _ONE], "tools": TOOLS},
    {"messages": [_ASK, *calling(1)[:1]], "tools": TOOLS},
    {"messages": [_ASK, _ONE, _AGAIN, _TWO], "chat_template_kwargs": {"enable_thinking": False}},
]
