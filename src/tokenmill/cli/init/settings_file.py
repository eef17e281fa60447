"""The settings file that `tokenmill init` writes: a guess that runs as it is."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from tokenmill.cli.init.guess import LAYOUT_KEYS
from tokenmill.cli.init.registers import Proposal, globs, propose, safe_name
from tokenmill.cli.init.survey import Survey, counted, survey
from tokenmill.cli.init.trial import DEFAULTS, Trial, try_registers
from tokenmill.corpus.source import ReadOptions
from tokenmill.errors import TokenmillError, listing
from tokenmill.settings.registers import CHAT_FIELDS
from tokenmill.settings.tokenizer import SPECIAL_TOKENS
from tokenmill.settings.types import MB, show_size

_SAMPLE = 1000 * MB
_MOST_NOTES = 30
# With this much text for each learned token, nearly all of them occur often enough to be trained.
_BYTES_PER_LEARNED_TOKEN = 2000
_SEQUENCE_LENGTH, _LONGEST_CHAT_ROW = 2048, 16384
# Spare special tokens, for a sample of at least 1 MB and for a smaller one.
_RESERVED, _FEW_RESERVED = 64, 8
_USE_NOTES = {
    "validation": "all of it is held out",
    "evaluation": "measured, and never in the bins",
}


class Starter(NamedTuple):
    """What `init` writes and says."""

    settings: str
    template: str | None  # the text of the chat template, if the settings name one
    summary: list[str]  # lines about what is left out


def describe(folder: Path, template: Path = Path("tokenmill.jinja")) -> Starter:
    """Make commented settings for the corpus in `folder`. Paths start at the working directory."""
    if not folder.is_dir():
        raise TokenmillError(f"{folder}: no such folder. Name the one that holds the corpus.")
    folder = Path(os.path.relpath(folder)) if folder.is_relative_to(Path.cwd()) else folder
    seen = survey(folder)
    if not seen.found:
        example = "".join(f" {path}: {why}" for path, why in list(seen.left_out.items())[:1])
        raise TokenmillError(f"{folder}: no file with text that can be read.{example}")
    registers = propose(folder, seen.found)
    training = [register for register in registers if register.use == "train"]
    trial = try_registers(registers)
    kept = {register.name: register.size * trial.shares[register.name] for register in training}
    # Less than the whole, since the trial has not seen all the rows that a run leaves out.
    share = min(0.9, _SAMPLE / max(sum(kept.values()), 1))
    budgets = {
        name: _two_digits(max(int(size * share), 1) if size else 0) for name, size in kept.items()
    }
    if not any(budgets.values()):
        raise TokenmillError(
            f"{folder}: no text is left to train on. Every document is a copy of a validation or "
            "test document, or a conversation without a reply."
        )
    reserved = _RESERVED if sum(budgets.values()) >= MB else _FEW_RESERVED
    # The special tokens are the default ones, `bos` and the reserved ones.
    ids = _vocab_size(int(sum(kept.values())), len(SPECIAL_TOKENS) + 1 + reserved)
    has_chat = any(register.options.kind == "chat" for register in registers)
    needs_template = any(file.needs_template for file in seen.found)
    lines = [
        "# Tokenmill settings, guessed from the files. Check each `field` before a long run.",
        f"name: {_quoted(safe_name(folder.resolve().name, 'corpus'))}  # writes results/<name>/",
        "",
        "# A register is one kind of text. Its `budget` is its bytes in the tokenizer's sample:",
        "# these are in proportion, so raise those that matter most. All text goes into the bins.",
        "registers:",
        *(line for register in registers for line in _entry(register, budgets, seen)),
        *_left_out(seen),
        "",
        *_selecting(trial, training),
        *_tokenizer(ids, reserved, has_chat),
        "",
        *(_chat(template) if needs_template else ()),
        *_pack([each for each in training if budgets[each.name]], trial, ids),
        "",
        *_options(seen, trial),
    ]
    text = Path(__file__).with_name("chat.jinja").read_text("utf-8") if needs_template else None
    fields = (
        f"{r.name} leaves out the text of: {listing(r.other_fields)}"
        for r in registers
        if r.other_fields
    )
    unsafe = (f"No `decontaminate` against {name}: {why}." for name, why in trial.unsafe.items())
    members = (
        f"{r.name} reads only these members of its archives: {listing(r.options.members)}"
        for r in registers
        if r.options.members
    )
    summary = [*seen.summary(), *fields, *members, *unsafe]
    return Starter("\n".join(lines) + "\n", text, list(map(_printable, summary)))


def _entry(register: Proposal, budgets: dict[str, int], seen: Survey) -> Iterator[str]:
    options, members = register.options, [file.path for file in register.files]
    others = list({*seen.left_out, *(file.path for file in seen.found)} - set(members))
    size = f"{counted(len(members), 'file')}, about {show_size(register.size)} of text"
    yield f"  {_quoted(register.name)}:  # {size}"
    for key, patterns in zip(
        ("files", "exclude"), globs(register.folder, members, others), strict=True
    ):
        if len(patterns) == 1:
            yield f"    {key}: {_quoted(patterns[0])}"
        elif patterns:
            yield from [f"    {key}:", *(f"      - {_quoted(pattern)}" for pattern in patterns)]
    if options.members:
        yield f"    members: [{', '.join(map(_quoted, options.members))}]  # of the archives"
    if options.kind == "chat":
        yield "    kind: chat"
    if options.separator:
        yield f"    separator: {_quoted(options.separator)}  # what ends a document"
    elif any(file.form != "text" for file in register.files):
        yield from _fields(options)
    else:
        yield '    # Each file is one document. For one a line, add: separator: "\\n"'
    for key in LAYOUT_KEYS:
        if (value := getattr(options, key)) != getattr(ReadOptions(), key):
            yield f"    {key}: {_quoted(value) if isinstance(value, str) else value}"
    if any(file.form == "wet" for file in register.files):
        yield "    # A raw crawl has much junk. To filter it, add: quality: {preset: gopher}"
    if register.other_fields:
        yield "    " + _comment(
            f"Fields with text that are left out: {listing(register.other_fields)}"
        )
    if register.use == "train":
        yield f"    budget: {show_size(budgets[register.name])}"
    else:
        yield f"    use: {register.use}  # by its name: {_USE_NOTES[register.use]}"


def _fields(options: ReadOptions) -> Iterator[str]:
    if options.prompt:
        names = ", ".join(map(_quoted, options.prompt))
        yield f"    prompt: [{names}]" if len(options.prompt) > 1 else f"    prompt: {names}"
    yield f"    {'response' if options.prompt else 'field'}: {_quoted(options.field)}"
    for key, usual in CHAT_FIELDS.items() if options.kind == "chat" else ():
        if (name := getattr(options, key)) is None:
            yield f"    {key}: null  # the field of this name is not read; to read it, name it here"
        elif name != usual[0]:
            yield f"    {key}: {_quoted(name)}"
    for label in options.where:
        wanted = str(label.operands[0]).lower()
        yield f"    where: {{{_quoted(label.field)}: {wanted}}}  # only the desirable responses"


def _vocab_size(text_size: int, specials: int) -> int:
    """Return the default size, or a smaller one if there is too little text to train it."""
    size = 256 + specials + text_size // _BYTES_PER_LEARNED_TOKEN
    power_of_two = 1 << (size.bit_length() - 1)
    return min(power_of_two, DEFAULTS.tokenizer.vocab_size) if size >= 512 else size


def _two_digits(size: int) -> int:
    unit: int = 10 ** max(len(str(size)) - 2, 0)
    return size // unit * unit


def _left_out(seen: Survey) -> Iterator[str]:
    notes = [_comment(f"  {path}: {why}") for path, why in sorted(seen.left_out.items())]
    if notes:
        yield from ["", "# Left out:", *notes[:_MOST_NOTES]]
    if len(notes) > _MOST_NOTES:
        yield f"#   and {len(notes) - _MOST_NOTES:,} more"


def _selecting(trial: Trial, training: list[Proposal]) -> Iterator[str]:
    if trial.benchmarks:
        yield "# Documents that share a passage with a row of these registers are left out."
        yield f"decontaminate: {{against: [{', '.join(map(_quoted, trial.benchmarks))}]}}"
    for name, why in trial.unsafe.items():
        yield f"# Only copies of the rows of {name} are left out: {why}."
    if any(register.options.kind == "text" for register in training):
        yield "dedup: near  # keeps one of documents that are nearly the same; or exact, or none"
    else:
        yield "dedup: exact  # keeps one of equal conversations; or none"
    yield ""


def _tokenizer(ids: int, reserved: int, has_chat: bool) -> list[str]:
    usual = DEFAULTS.tokenizer.vocab_size
    note = f"  # the corpus is too small to train the usual {usual}" if ids < usual else ""
    published = "HuggingFaceTB/SmolLM2-135M-Instruct" if has_chat else "openai-community/gpt2"
    return [
        "tokenizer:",
        f"  vocab_size: {ids}{note}",
        "  pretokenizer: qwen3.5  # keeps words with vowel signs whole, and llama.cpp has it",
        '  bos: "<|bos|>"  # starts each document',
        f"  reserved: {reserved}  # spare ids, for special tokens that you add later",
        f"  # To train none, replace these lines with, say: from: {published}",
    ]


def _chat(template: Path) -> Iterator[str]:
    yield "# The conversations have tools, reasoning or further roles, so they need a template."
    yield f"chat: {_quoted(str(template))}  # or model, for that of the tokenizer under `from`"
    yield ""


def _pack(training: list[Proposal], trial: Trial, ids: int) -> Iterator[str]:
    """Yield a pack of the text registers, or of the conversations if there is no text."""
    yield "# Shuffled rows of one length to train on, in results/<name>/packed/base/"
    yield from ["pack:", "  base:"]
    if texts := [register for register in training if register.options.kind == "text"]:
        # This leaves enough rows for a few batches, even at eight bytes a token.
        most = int(sum(each.size * trial.shares[each.name] for each in texts)) // (8 * 32)
        length = min(_SEQUENCE_LENGTH, 1 << max(most.bit_length() - 1, 1))
        note = f"  # the corpus is too small for the usual {_SEQUENCE_LENGTH}"
        yield f"    sequence_length: {length}{note if length < _SEQUENCE_LENGTH else ''}"
        return
    # As JSON, a conversation is longer than its text and control tokens, or what a template writes.
    talks = (talk for each in training for talk in trial.documents[each.name].conversations)
    longest = max(
        len(json.dumps([t.messages, t.tools], ensure_ascii=False).encode()) for t in talks
    )
    tokens = longest // 2 if ids >= 4096 else longest
    length = min(_LONGEST_CHAT_ROW, 1 << tokens.bit_length())
    yield f"    sequence_length: {length}  # a longer conversation is left out"
    yield "    mix:"
    for register in training:
        yield f"      {_quoted(register.name)}: {int(register.size * trial.shares[register.name])}"


def _options(seen: Survey, trial: Trial) -> Iterator[str]:
    if bad := [file for file in seen.found if file.bad_row]:
        yield "# These files have bad rows. Each is left out, and listed in rejected.jsonl:"
        yield from (_comment(f"  {file.path}: {file.bad_row}") for file in bad[:_MOST_NOTES])
        yield "on_bad_row: skip  # or fail: stop at the first"
    else:
        yield "on_bad_row: fail  # or skip: leave such a row out, count it and list it"
    note = (
        "share of documents held out" if trial.validation else "too few documents to hold any out"
    )
    yield f"validation: {trial.validation}  # {note}"


def _quoted(text: str) -> str:
    if re.fullmatch(r"[A-Za-z][\w./*-]*", text, re.ASCII) and yaml.safe_load(text) == text:
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=10**9).strip()


def _comment(text: str) -> str:
    return f"# {_printable(text)}"


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
