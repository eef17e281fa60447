"""For `verify --deep`: the removed rows against their matches, and the rows that stayed.

This compares documents by their words, with plain sets and none of the code that made the list.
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

# No row may go for a match that is less like it, and no protected row may keep a copy more like it.
_LEAST_SIMILARITY, _SURE_SIMILARITY = 0.5, 0.95
_ESCAPE = re.compile(r"\\[\\bfnrt]|(?:\\u[0-9a-fA-F]{4})+")
_IN_WORD = pre_tokenizers.Split(Regex(r"[\p{L}\p{M}\p{N}]"), "removed", invert=True)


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
        if self._near and (shingles := _shingles_of(content)):
            yield tuple(heapq.nsmallest(2, shingles))


def wrongly_removed(
    root: Path, settings: Settings, sources: Mapping[str, Sequence[Source]]
) -> Iterator[str]:
    """Yield a line for each row that is listed wrongly, and for each one that must not stay.

    This reads the inputs again, and holds an entry for each listed and each held-out row.
    """
    table = pq.read_table(root / REMOVED)
    listed = {row[:3]: (row[3], row[4:7]) for row in zip(*table.to_pydict().values(), strict=True)}
    # A list with this column is from before the copies of held-out documents were left out.
    protects = "passage" not in table.column_names
    first = [n for n, r in settings.registers.items() if r.use != "train" or settings.holdout_by]
    with TemporaryFile() as file:
        check = _Check(settings, listed, _Contents(file))
        for document in _named(settings, sources):
            check.add_named(document)
        for document in _documents(settings, sources, first):
            check.add_held_out(document, protects=protects)
        for document in _documents(settings, sources, list(settings.registers)):
            yield from check.read(document)
        for position, (reason, match) in listed.items():
            if not check.is_rightly_removed(position, reason, match):
                yield f"{_name(position)} is removed, but is not {reason}"


class _Check:
    """What is known of the documents. `listed` has each removed row's reason and match."""

    def __init__(
        self, settings: Settings, listed: dict[Position, tuple[str, Position]], contents: _Contents
    ) -> None:
        self._settings, self._listed, self._contents = settings, listed, contents
        self._matches = {match for _, match in listed.values()}
        self._quoted = {match for reason, match in listed.values() if reason == CONTAMINATED}
        self._near = settings.dedup == "near"
        self._taken_down, self._in_registers, self._in_hold_out = (
            _Protected(contents, near=self._near) for _ in range(3)
        )
        self._named: set[Position] = set()
        self._contaminated: set[Position] = set()
        self._passages: dict[Position, Passages] = {}
        self._scopes: dict[Position, str] = {}  # of the rows to which `dedup_within` applies

    def add_named(self, document: _Document) -> None:
        self._named.add(document.position)
        self._taken_down.add(document)
        self._contents.add(document)

    def add_held_out(self, document: _Document, *, protects: bool) -> None:
        if document.position in self._quoted and (benchmarks := self._settings.decontaminate):
            self._passages[document.position] = _passages_of(document.text, benchmarks.words)
        if protects and document.held_out and document.position not in self._listed:
            (self._in_hold_out if self._trains(document) else self._in_registers).add(document)

    def read(self, document: _Document) -> Iterator[str]:
        """Note what later checks need. If the document stays, yield what is wrong with that."""
        settings, (position, text, conversation, held_out, fields) = self._settings, document
        if position in self._listed or position in self._matches:
            self._contents.add(document)
            is_protected = not self._trains(document) or (held_out and settings.holdout_by)
            if settings.dedup_within and not is_protected:
                self._scopes[position] = fields[settings.dedup_within] or ""
        if position in self._listed:
            if _has_any(self._passages.get(self._listed[position][1], set()), text, conversation):
                self._contaminated.add(position)
            return
        protected = [self._taken_down]
        if self._trains(document):
            protected += (
                [self._in_registers] if held_out else [self._in_registers, self._in_hold_out]
            )
        for original in filter(None, (each.original(document) for each in protected)):
            yield f"{_name(position)} stays, but is a copy of {_name(original)}"
        if (field := settings.holdout_by.get(position[0])) and (value := fields[field]):
            share = xxh3_64_intdigest(value.encode(), settings.seed) / 2**64
            if held_out != (share < settings.validation):
                yield f"{_name(position)} is not on the side that its {field} gives"

    def is_rightly_removed(self, position: Position, reason: str, match: Position) -> bool:
        """Check an entry of the list, once every document has been read."""
        if reason == CONTAMINATED:
            return position in self._contaminated
        own, other = self._contents.get(position), self._contents.get(match)
        is_exact = bool(own) and own == other
        is_alike = is_exact or (self._near and _similarity(own, other) >= _LEAST_SIMILARITY)
        if reason == TAKEN_DOWN:
            return is_alike and match in self._named
        in_scope = self._scopes.get(match) in (None, self._scopes.get(position))
        is_copy = {DUPLICATE: is_exact, NEAR_DUPLICATE: is_alike}.get(reason, False)
        return is_copy and in_scope and match not in self._listed

    def _trains(self, document: _Document) -> bool:
        return self._settings.registers[document.position[0]].use == "train"


def _name(position: Position) -> str:
    register, source, row = position
    return f"{source} of register {register}: row {row}"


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
    ours, theirs = _shingles_of(one), _shingles_of(other)
    return len(ours & theirs) / max(len(ours | theirs), 1)


def _shingles_of(content: bytes) -> set[int]:
    """Hash each run of words. Python hashes a tuple of numbers alike in every process."""
    text = "" if content.startswith(b"\xff") else normalizers.NFC().normalize_str(content.decode())
    words = list(map(zlib.crc32, map(str.encode, _words(text))))
    return set(map(hash, zip(*(words[at:] for at in range(SHINGLE_WORDS)), strict=False)))


def _passages_of(text: bytes, length: int) -> Passages:
    """Return the runs of words that a benchmark row is searched for by."""
    return {
        words[start : start + length]
        for words in _readings(text.decode())
        if len(words) >= min(FEWEST_WORDS, length)
        for start in range(max(len(words) - length, 0) + 1)
    }


def _has_any(passages: Passages, text: bytes, conversation: Conversation | None) -> bool:
    """Tell whether a document holds one of the passages, in any of its readings."""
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
