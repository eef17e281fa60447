"""Whether bin rows are their documents, by `tokenizers` alone and none of our encoding code."""

import glob
import json
import re
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers

from tokenmill.corpus.batch import DocumentBatch
from tokenmill.corpus.documents import Documents
from tokenmill.settings import Settings
from tokenmill.settings.pattern import backtracking_refused
from tokenmill.storage.ragged import Array, Ragged, offsets_of
from tokenmill.tokenizer.fim import cut_points

# Decoding proves a row's text, and is far quicker than encoding. So many bytes of each batch are
# also encoded, to show that the ids are the usual ones for that text.
_ENCODED_BYTES = 20_000
# Stands for the text before a cut. Every tokenizer knows it, and no mark combines with it.
_ANCHOR = "0"


class RowCheck:
    """Checks the rows of one register against the saved tokenizer."""

    def __init__(self, root: Path, settings: Settings, register: str) -> None:
        self._settings, self._register = settings, settings.registers[register]
        saved = json.loads((root / "tokenizer/tokenizer.json").read_bytes())
        config = json.loads((root / "tokenizer/tokenizer_config.json").read_bytes())
        self._tokenizer = tokenizers.Tokenizer.from_file(str(root / "tokenizer/tokenizer.json"))
        self._tokenizer.encode_special_tokens = True
        specials = {t["content"]: t["id"] for t in saved["added_tokens"] if t["special"]}
        model = saved["model"]
        unknown = {model.get("unk_id"), specials.get(model.get("unk_token"))}
        self._controls = sorted(set(specials.values()) - unknown)
        self._unknown = next((token for token in specials if specials[token] in unknown), None)
        self._before = self._start_ids(settings.tokenizer.bos, specials)
        # An imported tokenizer's settings name its document end, where that is not its eos.
        self._after = [specials[settings.tokenizer.eos or config["eos_token"]]]
        is_bytes = (saved["decoder"] or {}).get("type") == "ByteLevel"
        self._spellings = _spellings(self._tokenizer) if is_bytes else None
        self._tokenizer.decoder = self._tokenizer.decoder or tokenizers.decoders.Fuse()
        anchor = self._encode(_ANCHOR)
        self._marks_start = self._decode(anchor + anchor) != self._decode(self._encode(2 * _ANCHOR))
        fim = settings.tokenizer.fim if self._register.fim else None
        self._fim = [specials[fim[at]] for at in (0, 2, 1)] if fim else []  # in a row's order
        self._chat = None
        if self._register.kind == "chat":
            from tokenmill.results.reference_chat import ChatCheck

            self._chat = ChatCheck(root, settings, register)

    @backtracking_refused()
    def matches(self, batch: DocumentBatch, rows: pa.Table, *, held_out: bool) -> Array:
        """Say for each document whether the row in the same place is its encoding."""
        if self._chat:
            columns = (rows[name].to_pylist() for name in ("input_ids", "assistant_masks"))
            return np.array(list(map(self._chat.matches, batch.conversations, *columns)))
        right, inner = self._unframed(Ragged.from_arrow(rows["input_ids"].chunk(0)))
        owners, texts = np.arange(inner.rows), batch.texts
        if self._fim and not held_out:
            owners, inner, texts, follows_cut = self._fim_parts(inner, texts)
            if self._marks_start:
                for at in np.flatnonzero(follows_cut).tolist():
                    text = str(texts.row(at).data, "utf-8")
                    right[owners[at]] &= self._continues(inner.row(at).tolist(), text)
                starts = np.flatnonzero(~follows_cut)
                owners, inner, texts = owners[starts], inner.take(starts), texts.take(starts)
        right[owners[~self._are_encodings(inner, texts)]] = False
        return right

    def without_refused(self, documents: Documents, fates: Counter[str]) -> Documents:
        """Drop the conversations that rightly have no row, and count them in `fates`."""
        return self._chat.without_left_out(documents, fates) if self._chat else documents

    def _start_ids(self, bos: str | None, specials: dict[str, int]) -> list[int]:
        """The ids of the BOS and then the marker. A BOS such as GLM's is several tokens."""
        longest_first = sorted(specials, key=len, reverse=True)
        start = re.findall("|".join(map(re.escape, longest_first)), bos) if bos else []
        if self._register.marker not in (None, *start):
            start.append(self._register.marker)
        return [specials[token] for token in start]

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def _continues(self, ids: list[int], text: str) -> bool:
        """Whether these ids, after those of some other text, add exactly `text` to it."""
        anchor = self._encode(_ANCHOR)
        found = self._decode(anchor + ids)
        if not set(ids).isdisjoint(self._controls):
            return False
        # A lossy tokenizer must change the text only as it would within a whole document.
        is_exact = found == self._decode(anchor) + text
        return is_exact or found == self._decode(self._encode(_ANCHOR + text))

    def _are_encodings(self, ids: Ragged, texts: Ragged) -> Array:
        right: Array = np.diff(offsets_of(np.isin(ids.values, self._controls))[ids.offsets]) == 0
        proven = self._decodes_to(ids, texts)
        proven[texts.offsets[1:] <= _ENCODED_BYTES] = False
        doubted = np.flatnonzero(right & ~proven)
        again = texts.take(doubted).texts()
        encodings = self._tokenizer.encode_batch_fast(again, add_special_tokens=False)
        for index, encoding in zip(doubted.tolist(), encodings, strict=True):
            right[index] = self._is_encoding(ids.row(index).tolist(), encoding.ids)
        return right

    def _unframed(self, rows: Ragged) -> tuple[Array, Ragged]:
        """Whether each row starts and ends with its control ids; and the ids between those."""
        right = rows.lengths >= len(self._before) + len(self._after)
        inside = np.ones(len(rows.values), bool)
        places = [
            *(rows.offsets[:-1] + at for at in range(len(self._before))),
            rows.offsets[1:] - 1,
        ]
        for place, control in zip(places, self._before + self._after, strict=True):
            inside[place[right]] = False
            right[right] = rows.values[place[right]] == control
        return right, Ragged(rows.values[inside], offsets_of(inside)[rows.offsets])

    def _decodes_to(self, ids: Ragged, texts: Ragged) -> Array:
        if ids.values.max(initial=0) >= self._tokenizer.get_vocab_size():
            return np.zeros(ids.rows, bool)
        if self._spellings is None:
            decoded = self._tokenizer.decode_batch(ids.to_lists().to_pylist(), False)
            return np.array([a == b for a, b in zip(decoded, texts.texts(), strict=True)])
        tokens = Ragged.from_arrow(self._spellings.take(ids.values))
        joined = Ragged(tokens.values, tokens.offsets[ids.offsets])
        return np.array(pc.equal(joined.to_strings(), texts.to_strings()))

    def _is_encoding(self, ids: list[int], expected: list[int]) -> bool:
        if set(expected).isdisjoint(self._controls):
            return ids == expected
        # The library made a control id out of text. The bins must spell the same text otherwise.
        found, wanted = ("".join(self._decode(each).split()) for each in (ids, expected))
        # An unknown token may then stand for a part of it, as T5's does for the < of </s>.
        known = found.split(self._unknown) if self._unknown else [found]
        return fnmatchcase(wanted, "?*".join(map(glob.escape, known)))

    def _fim_parts(self, rows: Ragged, texts: Ragged) -> tuple[Array, Ragged, Ragged, Array]:
        """For each part of each row: its document, ids and text, and whether text precedes it."""
        follows_cut: list[bool] = []
        owners: list[int] = []
        ids: list[Array] = []
        parts: list[memoryview] = []
        for index, text in enumerate(texts.views()):
            row = rows.row(index)
            places = np.flatnonzero(np.isin(row, self._fim))
            cuts = cut_points(text, self._register.fim, self._settings.seed)
            if cuts and row[places].tolist() == self._fim and places[0] == 0:
                ids += (piece[1:] for piece in np.split(row, places[1:]))
                parts += (text[: cuts[0]], text[cuts[1] :], text[cuts[0] : cuts[1]])
                owners += [index] * 3
                follows_cut += (False, cuts[1] > 0, cuts[0] > 0)
            else:
                # A row that should have the layout and lacks it is held against no text.
                ids.append(row)
                parts.append(text[:0] if cuts else text)
                owners.append(index)
                follows_cut.append(False)
        pieces = Ragged(np.concatenate(ids), offsets_of(list(map(len, ids))))
        wanted = Ragged.from_bytes(list(map(bytes, parts)))
        return np.array(owners), pieces, wanted, np.array(follows_cut)


def _spellings(tokenizer: tokenizers.Tokenizer) -> pa.Array:
    """The bytes of each id of a byte-level vocabulary."""
    shown = [byte for byte in range(256) if chr(byte).isprintable() and byte != 0x20]
    hidden = sorted(set(range(256)) - set(shown))
    to_byte = {chr(byte): byte for byte in shown} | {chr(256 + n): b for n, b in enumerate(hidden)}
    added = tokenizer.get_added_tokens_decoder()

    def spelt(index: int) -> bytes:
        token = tokenizer.id_to_token(index) or ""
        is_text = index in added or not to_byte.keys() >= set(token)
        return token.encode() if is_text else bytes(map(to_byte.__getitem__, token))

    return pa.array(map(spelt, range(tokenizer.get_vocab_size())), pa.binary())
