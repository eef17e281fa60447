"""A small tokenizer, templates, conversations, and both ways of encoding them."""

import functools
import json
import random
import re
from pathlib import Path

import tokenizers
import transformers

from support.awkward_text import PIECES, TOKENS, awkward_texts
from tokenmill.chat.encoder import ChatEncoder
from tokenmill.chat.saved import resolve, training_template
from tokenmill.corpus.readers.collect import Collector
from tokenmill.corpus.source import ReadOptions, Source
from tokenmill.settings.registers import CHAT_FIELDS
from tokenmill.settings.tokenizer import SPECIAL_TOKENS
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder

TEMPLATES = {path.stem: path for path in Path(__file__).with_name("templates").iterdir()}
SPECIAL = """<s> </s> <|im_start|> <|im_end|> <|start_header_id|> <|end_header_id|> <|eot_id|>
    <|eom_id|> [INST] [/INST] [CALL] [RESULT] [/RESULT] [TOOLS] [/TOOLS] <start_of_turn>
    <end_of_turn>""".split()  # noqa: SIM905
NOT_SPECIAL = ["<｜User｜>", "<｜Assistant｜>", "<｜call｜>", "<｜result｜>", "<｜result▁end｜>"]
INLINE = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
USUAL_KEYS = {key: fields[0] for key, fields in CHAT_FIELDS.items()}
TOOLS = [{"type": "function", "function": {"name": "weigh", "description": "Weigh <a> sack é"}}]


@functools.cache
def _trained():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=700,
        special_tokens=[*SPECIAL_TOKENS, *SPECIAL],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(awkward_texts(0, 400), trainer)
    tokenizer.add_tokens([tokenizers.AddedToken(t, normalized=False) for t in NOT_SPECIAL + INLINE])
    return tokenizer.to_str()


def library():
    return tokenizers.Tokenizer.from_str(_trained())


def define(tokenizer=None):
    return Definition(
        json.loads(tokenizer.to_str() if tokenizer else _trained()), "</s>", None, "<s>"
    )


def source(name, *, generation=True):
    text = TEMPLATES[name].read_text()
    if generation:
        return text
    return re.sub(
        r"\{% (end)?generation %\}", lambda m: "{% endif %}" if m[1] else "{% if 1 %}", text
    )


def user(text):
    return {"role": "user", "content": text}


def reply(text, **more):
    return {"role": "assistant", "content": text, **more}


def call(arguments):
    return {
        "id": "abcdefghi",
        "type": "function",
        "function": {"name": "weigh", "arguments": arguments},
    }


def rows(seed, count, *, tools=False, reasoning=False):
    """Seeded rows with awkward text, but without control tokens."""
    rng, pieces = random.Random(seed), [piece for piece in PIECES if piece not in TOKENS]

    def text():
        return "".join(rng.choices(pieces, k=rng.randint(0, 6)))

    def answer(**more):
        kind = rng.randrange(3) if reasoning else 0
        inline = f"<think>{text()}</think>" if kind == 1 and not more else ""
        more |= {"reasoning_content": "So " + text()} if kind == 2 else {}
        return reply("" if "tool_calls" in more else inline + text(), **more)

    def row():
        messages = [{"role": "system", "content": text()}] * rng.randint(0, 1)
        for _ in range(rng.randint(1, 3)):
            messages.append(user(text()))
            for _ in range(rng.randint(0, 2) * tools):
                calls = [call({"a": text(), "b": [1.5, None]}) for _ in range(rng.randint(1, 2))]
                messages.append(answer(tool_calls=calls))
                messages += [
                    {"role": "tool", "content": text(), "tool_call_id": "x"} for _ in calls
                ]
            messages.append(answer())
        messages += [user(text())] * (rng.random() < 0.1)
        return {"messages": messages, "tools": TOOLS if tools and rng.random() < 0.5 else None}

    return [row() for _ in range(count)]


class Ours:
    """The rows as they would stand in a bin. `keys` are those of the register."""

    def __init__(self, layout, given, definition=None, engine="fast", keys=(), **opening):
        given = [
            row if isinstance(row, dict) else {"messages": row, "tools": None} for row in given
        ]
        roles = () if isinstance(layout, str) else tuple(layout)
        options = ReadOptions("chat", "messages", roles=roles, **USUAL_KEYS | dict(keys))
        out = Collector(Source("a", "a", 0, ""), options)
        [batch] = [*out.batches(enumerate(given, 1)), *out.flush()]
        self.conversations = batch.conversations
        self.definition = definition or define()
        encoder = ChatEncoder(Encoder(self.definition, engine), layout, **opening)
        encoded, self.refused = encoder.encode(batch)
        self.bytes_by_backend = encoder.encoder.bytes_by_backend
        self.ids = [encoded.ids.row(row).tolist() for row in range(encoded.ids.rows)]
        self.masks = [encoded.masks.row(row).tolist() for row in range(encoded.ids.rows)]
        self.tokens = encoded.tokens.tolist()

    def text(self, row=0, *, learned=False):
        ids = [
            i for i, bit in zip(self.ids[row], self.masks[row], strict=True) if bit or not learned
        ]
        decoder = tokenizers.Tokenizer.from_str(json.dumps(self.definition.json))
        return decoder.decode(ids, skip_special_tokens=False)

    def reason(self, row=0):
        return f"{self.refused[row].fault.reason} {self.refused[row].detail}".strip()


def saved_template(chat, bos=None, marker=None, definition=None):
    definition = definition or define()
    return training_template(resolve(definition, chat), definition, bos, marker)


def theirs(folder, text, given, definition=None, **variables):
    """The ids and masks of `transformers`, for the tokenizer as it is saved with this template."""
    (definition or define()).write(folder, merges=False)
    (folder / "chat_template.jinja").write_text(text)
    apply = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template
    given = [row if isinstance(row, dict) else {"messages": row} for row in given]
    variables |= {"strftime_now": lambda _: "26 Jul 2024", "return_assistant_tokens_mask": True}
    found = [apply(row["messages"], row.get("tools"), **variables) for row in given]
    return [one["input_ids"] for one in found], [one["assistant_masks"] for one in found]
