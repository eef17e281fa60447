"""For `verify --deep`: the rows of `removed.parquet` against the rows that they are said to match.

This compares documents and words in its own plain way, with none of the code that made the list.
"""

import hashlib
import heapq
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import msgspec
import pyarrow.parquet as pq
from msgspec.structs import replace
from tokenizers import Regex, normalizers, pre_tokenizers
from xxhash import xxh3_64_intdigest

from tokenmill.corpus.conversations import Conversation
from tokenmill.corpus.documents import DocumentStream
from tokenmill.corpus.removed import CONTAMINATED, DUPLICATE, NEAR_DUPLICATE, REMOVED, TAKEN_DOWN
from tokenmill.corpus.source import Selection, Source
from tokenmill.settings import Settings
from tokenmill.settings.selection import (
    ESCAPE_LEVELS,
    FEWEST_WORDS,
    SHINGLE_WORDS,
    UNSPACED_SCRIPTS,
)

Position = tuple[str, str, int]  # register, source and row
Passages = set[tuple[str, ...]]

_ESCAPE = re.compile(r"\\[\\bfnrt]|(?:\\u[0-9a-fA-F]{4})+")
_IN_WORD = pre_tokenizers.Split(Regex(r"[\p{L}\p{M}\p{N}]"), "removed", invert=True)
# No row may go for a match that is less like it, and no protected row may keep a copy more like it.
_LEAST_SIMILARITY, _SURE_SIMILARITY = 0.5, 0.95


class _Document(NamedTuple):
    position: Position
    text: bytes
    conversation: Conversation | None
    held_out: bool
    fields: dict[str, str | None]

    @property
    def content(self) -> bytes:
        """The bytes that are equal just for exact copies."""
        return b"\xff" + self.conversation.identity() if self.conversation else self.text


class _Contents:
    """Documents that wait in a scratch file, since half of a corpus may be listed."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._spans: dict[Position, tuple[int, int]] = {}

    def add(self, document: _Document) -> None:
        self._spans[document.position] = self._file.seek(0, 2), self._file.write(document.content)

    def get(self, position: Position) -> bytes:
        start, size = self._spans.get(position, (0, 0))
        self._file.seek(start)
        return self._file.read(size)


class _Protected:
    """Documents of which no copy may stay. It knows all exact copies, and most very near ones."""

    def __init__(self, contents: _Contents, *, near: bool) -> None:
        self._contents, self._near = contents, near
        self._known: dict[object, Position] = {}

    def add(self, document: _Document) -> None:
        for key in self._keys(document.content):
            self._known.setdefault(key, document.position)
        if self._near:
            self._contents.add(document)

    def original(self, document: _Document) -> Position | None:
        """Return the protected document of which this one is a copy, if any."""
        for key in self._keys(document.content) if self._known else ():
            if (position := self._known.get(key)) and (
                isinstance(key, bytes)
                or _similarity(document.content, self._contents.get(position)) >= _SURE_SIMILARITY
            ):
                return position
        return None

    def _keys(self, content: bytes) -> Iterator[object]:
        yield hashlib.sha256(content).digest()
        if self._near and (shingles := _shingles(content)):
            yield tuple(heapq.nsmallest(2, shingles))


def wrongly_removed(
    root: Path, settings: Settings, sources: Mapping[str, Sequence[Source]]
) -> Iterator[str]:
    """Yield a line for each row that is listed wrongly, and for each one that must not stay.

    This reads the inputs again, and holds an entry for each listed and each held-out row.
    """
    table = pq.read_table(root / REMOVED)
    listed = {row[:3]: (row[3], row[4:7]) for row in zip(*table.to_pydict().values(), strict=True)}
    matches = {match for _, match in listed.values()}
    quoted = {match for reason, match in listed.values() if reason == CONTAMINATED}
    length = settings.decontaminate.words if settings.decontaminate else 0
    near = settings.dedup == "near"
    passages: dict[Position, Passages] = {}
    scopes: dict[Position, str | None] = {}
    with TemporaryFile() as file:
        contents = _Contents(file)
        taken_down, held_out, by_field = (_Protected(contents, near=near) for _ in range(3))
        named, contaminated = set(), set()
        for document in _named(settings, sources):
            named.add(document.position)
            taken_down.add(document)
            contents.add(document)
        first = [
            n for n, r in settings.registers.items() if r.use != "train" or settings.holdout_by
        ]
        for document in _documents(settings, sources, first):
            if document.position in quoted:
                passages[document.position] = _passages(document.text, length)
            # A list with this column is from before held-out documents' copies were left out.
            if (
                document.held_out
                and document.position not in listed
                and "passage" not in table.column_names
            ):
                (by_field if _trains(settings, document) else held_out).add(document)
        for document in _documents(settings, sources, list(settings.registers)):
            position, text, conversation, is_held_out, fields = document
            if position in listed or position in matches:
                contents.add(document)
                if (
                    settings.dedup_within
                    and _trains(settings, document)
                    and not (is_held_out and settings.holdout_by)
                ):
                    scopes[position] = fields[settings.dedup_within] or None
            if position not in listed:
                guards = [taken_down, held_out, by_field]
                guards = guards[: 3 - is_held_out if _trains(settings, document) else 1]
                yield from _must_not_stay(settings, document, guards)
            elif _has_any(passages.get(listed[position][1], set()), text, conversation):
                contaminated.add(position)
        for position, (reason, match) in listed.items():
            own, other = contents.get(position), contents.get(match)
            is_exact = bool(own) and own == other
            is_alike = is_exact or (near and _similarity(own, other) >= _LEAST_SIMILARITY)
            may_match = match not in listed and (
                match not in scopes or scopes[match] == scopes.get(position, "")
            )
            is_right = {
                DUPLICATE: is_exact and may_match,
                NEAR_DUPLICATE: is_alike and may_match,
                CONTAMINATED: position in contaminated,
                TAKEN_DOWN: is_alike and match in named,
            }
            if not is_right.get(reason):
                yield f"{_name(position)} is removed, but is not {reason}"


def _must_not_stay(
    settings: Settings, document: _Document, guards: list[_Protected]
) -> Iterator[str]:
    for guard in guards:
        if original := guard.original(document):
            yield f"{_name(document.position)} stays, but is a copy of {_name(original)}"
    field = settings.holdout_by.get(document.position[0])
    if field and (value := document.fields[field]):
        share = xxh3_64_intdigest(value.encode(), settings.seed) / 2**64
        if document.held_out != (share < settings.validation):
            yield f"{_name(document.position)} is not on the side that its {field} gives"


def _name(position: Position) -> str:
    register, source, row = position
    return f"{source} of register {register}: row {row}"


def _trains(settings: Settings, document: _Document) -> bool:
    return settings.registers[document.position[0]].use == "train"


def _documents(
    settings: Settings, sources: Mapping[str, Sequence[Source]], registers: list[str]
) -> Iterator[_Document]:
    """Yield all documents of these registers that pass the filters, removed or not."""
    for register in registers:
        fields = {settings.dedup_within, settings.registers[register].holdout_by}
        selection = Selection.of(register, settings, tuple(filter(None, fields)))
        yield from _read(selection, sources[register])


def _named(settings: Settings, sources: Mapping[str, Sequence[Source]]) -> Iterator[_Document]:
    """Yield the rows that `takedown` names, whether or not they pass the filters."""
    listed = {}
    for field, path in settings.takedown.items():
        lines = Path(path).expanduser().read_text("utf-8").split("\n")
        listed[field] = {line.lstrip("\ufeff").strip() for line in lines} - {""}
    for register in sources if listed else ():
        options = Selection.of(register, settings).options
        options = replace(options, where=(), on_bad_row="skip", keep=tuple(listed))
        for document in _read(Selection(register, options), sources[register]):
            if any(_values(document.fields[f] or "") & values for f, values in listed.items()):
                yield document


def _values(kept: str) -> set[str]:
    try:
        items = msgspec.json.decode(kept, type=list[str | int | None])
    except msgspec.DecodeError:
        items = []
    return {str(item).strip() for item in (kept, *items) if item is not None}


def _read(selection: Selection, sources: Sequence[Source]) -> Iterator[_Document]:
    for source, batch, held_out in DocumentStream(selection, sources):
        kept = {field: column.to_pylist() for field, column in batch.kept.items()}
        for index, row in enumerate(batch.rows.tolist()):
            talk = None if batch.turns is None else batch.conversations[index]
            text = b"\n".join(talk.texts()) if talk else batch.texts.row(index).tobytes()
            fields = {field: values[index] for field, values in kept.items()}
            yield _Document(
                (selection.register, source, row), text, talk, bool(held_out[index]), fields
            )


def _similarity(one: bytes, other: bytes) -> float:
    """Return the Jaccard similarity of two documents' shingles."""
    ours, theirs = _shingles(one), _shingles(other)
    return len(ours & theirs) / max(len(ours | theirs), 1)


def _shingles(content: bytes) -> set[int]:
    """Hash each run of words. Python hashes a tuple of numbers alike in every process."""
    text = "" if content.startswith(b"\xff") else normalizers.NFC().normalize_str(content.decode())
    words = list(map(zlib.crc32, map(str.encode, _words(text))))
    return set(map(hash, zip(*(words[at:] for at in range(SHINGLE_WORDS)), strict=False)))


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
            yield tuple(_words(form))
        decoded = _ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)
        if decoded == text:
            return
        text = decoded.encode(errors="replace").decode()


def _words(text: str) -> list[str]:
    return text.translate({code: _spelling(code) for code in map(ord, set(text))}).split()


@cache
def _spelling(code: int) -> str:
    """Spell a character so that spaces alone part the words, and case does not count."""
    if not _IN_WORD.pre_tokenize_str(chr(code)):
        return " "
    is_word = any(first <= code <= last for first, last in UNSPACED_SCRIPTS.values())
    return f" {chr(code)} " if is_word else chr(code).casefold()
