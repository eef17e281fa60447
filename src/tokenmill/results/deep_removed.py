"""For `verify --deep`: the rows of `removed.parquet` against the rows that they are said to match.

This compares documents and words in its own plain way, with none of the code that made the list.
"""

import hashlib
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

import msgspec
import pyarrow.parquet as pq
from tokenizers import Regex, normalizers, pre_tokenizers

from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.documents import DocumentStream
from tokenmill.corpus.removed import DUPLICATE, REMOVED
from tokenmill.corpus.source import Selection, Source, held_out_registers
from tokenmill.settings import Settings
from tokenmill.settings.selection import ESCAPE_LEVELS, FEWEST_WORDS, UNSPACED_SCRIPTS

Position = tuple[str, str, int]  # register, source and row
Passages = set[tuple[str, ...]]

_ESCAPE = re.compile(r"\\[\\bfnrt]|(?:\\u[0-9a-fA-F]{4})+")
_UNSPACED = "".join(f"{chr(first)}-{chr(last)}" for first, last in UNSPACED_SCRIPTS.values())
_IN_WORD = r"\p{L}\p{M}\p{N}"
_WORD = f"[{_IN_WORD}&&[{_UNSPACED}]]|[{_IN_WORD}&&[^{_UNSPACED}]]+"


def wrongly_removed(
    root: Path, settings: Settings, sources: Mapping[str, Sequence[Source]]
) -> Iterator[str]:
    """Yield a line for each row that is listed wrongly, and each unlisted held-out copy.

    This reads the inputs once more, and holds an entry for each listed and each held-out row.
    """
    table = pq.read_table(root / REMOVED)
    # A list with this column is from before the copies of held-out documents were left out.
    held_out = [] if "passage" in table.column_names else held_out_registers(settings)
    listed = {row[:3]: (row[3], row[4:7]) for row in zip(*table.to_pydict().values(), strict=True)}
    copied = {match for reason, match in listed.values() if reason == DUPLICATE}
    quoted = {match for reason, match in listed.values() if reason != DUPLICATE}
    named = {position[:2] for position in (*listed, *copied, *quoted)}
    length = settings.decontaminate.words if settings.decontaminate else 0
    hashes: dict[Position, bytes] = {}
    held_out_rows: dict[bytes, Position] = {}
    passages: dict[Position, Passages] = {}
    contaminated = set()
    for position, text, conversation in _documents(settings, sources, None if held_out else named):
        content = b"\xff" + conversation.identity() if conversation else text
        digest = hashlib.sha256(content).digest()
        if position in listed or position in copied:
            hashes[position] = digest
        if position in quoted:
            passages[position] = _passages(text, length)
        if position[0] in held_out:
            held_out_rows.setdefault(digest, position)
        elif position in listed:
            if _has_any(passages.get(listed[position][1], set()), text, conversation):
                contaminated.add(position)
        elif digest in held_out_rows:
            yield f"{_name(position)} stays, but is a copy of {_name(held_out_rows[digest])}"
    for position, (reason, match) in listed.items():
        is_copy = match not in listed and match in hashes and hashes.get(position) == hashes[match]
        if not (is_copy if reason == DUPLICATE else position in contaminated):
            yield f"{_name(position)} is removed, but is not {reason}"


def _name(position: Position) -> str:
    register, source, row = position
    return f"{source} of register {register}: row {row}"


def _documents(
    settings: Settings,
    sources: Mapping[str, Sequence[Source]],
    wanted: Collection[tuple[str, str]] | None,
) -> Iterator[tuple[Position, bytes, Conversation | None]]:
    """Yield the documents of the `wanted` files, or of all. Training registers come last."""
    for register in sorted(sources, key=lambda name: settings.registers[name].use == "train"):
        files = [f for f in sources[register] if wanted is None or (register, f.name) in wanted]
        for source, batch, _ in DocumentStream(Selection.of(register, settings), files):
            for index, row in enumerate(batch.rows.tolist()):
                if batch.turns is None:
                    yield (register, source, row), batch.texts.row(index).tobytes(), None
                else:
                    conversation = batch.conversations[index]
                    yield (register, source, row), b"\n".join(conversation.texts()), conversation


def _passages(text: bytes, length: int) -> Passages:
    """Return the runs of words that a benchmark row is searched for by."""
    return {
        words[start : start + length]
        for words in _readings(text.decode())
        if len(words) >= min(FEWEST_WORDS, length)
        for start in range(max(len(words) - length, 0) + 1)
    }


def _has_any(passages: Passages, text: bytes, conversation: Conversation | None) -> bool:
    lengths = set(map(len, passages))
    forms = [text.decode()] if passages else []
    if passages and conversation:
        whole = msgspec.to_builtins(conversation)
        values = [value for message in conversation.messages for value in message.values()]
        forms += [json.dumps(each, ensure_ascii=False) for each in (whole, values)]
    return any(
        words[start : start + length] in passages
        for form in forms
        for words in _readings(form)
        for length in lengths
        for start in range(len(words) - length + 1)
    )


def _readings(text: str) -> Iterator[tuple[str, ...]]:
    """Yield the text's words: as it stands and in NFC, and so again for each level of escapes."""
    for _ in range(ESCAPE_LEVELS + 1):
        for form in {text, normalizers.NFC().normalize_str(text)}:
            yield tuple(word.casefold() for word, _ in _splitter().pre_tokenize_str(form))
        decoded = _ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)
        if decoded == text:
            return
        text = decoded.encode(errors="replace").decode()


@cache
def _splitter() -> pre_tokenizers.Split:
    return pre_tokenizers.Split(Regex(_WORD), "removed", invert=True)
