"""`tokenmill.Tokenizer`: load or train a tokenizer, and use it from Python. See docs/api.md."""

import itertools
import os
import threading
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from tokenmill.chat import saved
from tokenmill.errors import TokenmillError, listing
from tokenmill.settings import tokenizer_settings
from tokenmill.settings.chat import chat_setting
from tokenmill.settings.types import Engine
from tokenmill.storage.files import write_bytes
from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer import arrays, utf16
from tokenmill.tokenizer.codec import Standard
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.loading import origin

__all__ = ["Token", "Tokenizer"]


class Token(NamedTuple):
    """An id, with the part `source[start:end]` of the text that it stands for.

    Tokens that share the bytes of a character all span that character.
    """

    id: int
    text: str
    start: int
    end: int


class Tokenizer:
    """A tokenizer that gives the ids of the workflow's bins.

    Make one with `load` or `train`. It can be pickled, and shared between threads.
    """

    def __init__(self, _source: Definition | utf16.Stored, _engine: Engine = "fast") -> None:
        _check_choice("engine", _engine, get_args(Engine))
        self._arguments = _source, _engine
        self._codec: Standard | utf16.Utf16 = (
            Standard(_source, _engine) if isinstance(_source, Definition) else utf16.Utf16(_source)
        )
        self._definition = self._codec.definition
        self._lock = threading.Lock()

    @classmethod
    def load(
        cls, source: str | os.PathLike[str], *, engine: Engine = "fast", **settings: Any
    ) -> "Tokenizer":
        """Load whatever `tokenizer.from` takes. `settings` are the keys that may go beside it."""
        path = Path(source).expanduser()
        if (file := path if path.name == utf16.FILE else path / utf16.FILE).is_file():
            if settings:
                raise TokenmillError(f"{min(settings)}: a UTF-16 tokenizer takes no settings.")
            return cls(utf16.read(file), engine)
        checked = tokenizer_settings(settings | {"from": origin.within_result(os.fspath(source))})
        if checked.extend:
            raise TokenmillError("extend: this needs texts. Use Tokenizer.train with `from`.")
        return cls(origin.load(checked, origin.locate(checked).files), engine)

    @classmethod
    def train(
        cls,
        texts: Iterable[str],
        *,
        alphabet: Literal["utf-8", "utf-16"] = "utf-8",
        engine: Engine = "fast",
        threads: int | None = None,
        **settings: Any,
    ) -> "Tokenizer":
        """Learn a tokenizer from documents. `settings` are the keys of `tokenizer` in a file."""
        _check_choice("alphabet", alphabet, ("utf-8", "utf-16"))
        _check_choice("engine", engine, get_args(Engine))
        from tokenmill.tokenizer.training import run

        checked = tokenizer_settings(settings, fim=settings.get("fim") is not None)
        learn = run.train_utf16 if alphabet == "utf-16" else run.train_documents
        source, wanted = learn(texts, checked, engine, threads or os.cpu_count() or 1)
        tokenizer = cls(source, engine)
        if tokenizer.vocab_size < wanted:
            short = f"{tokenizer.vocab_size:,} of the {wanted:,} tokens asked for"
            warnings.warn(f"The texts gave only {short}.", stacklevel=2)
        return tokenizer

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        chat: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    ) -> None:
        """Write the tokenizer's folder. `chat` is as in a settings file."""
        setting, path = chat_setting(chat), Path(folder).expanduser()
        # The template comes first, so that a wrong one leaves no folder behind.
        template = saved.standalone_template(self._definition, setting)
        self._codec.save(path)
        if isinstance(self._codec, Standard):
            write_bytes(path / "chat_template.jinja", template.encode())

    def encode(
        self,
        text: str,
        *,
        allow_special: bool = False,
        post_process: bool = False,
        add_eos: bool = False,
    ) -> list[int]:
        """Turn a text into ids.

        A special token in the text is encoded as ordinary text. Otherwise whoever wrote the text
        could end a document, or start a turn, by quoting the token. Pass `allow_special` only for
        text that you wrote yourself.

        `post_process` adds the tokens that the tokenizer puts around a text, such as a BOS.
        `add_eos` ends the ids as a document ends in the bins.

        >>> gpt2 = Tokenizer.load("openai-community/gpt2")
        >>> gpt2.encode("Hello, world!", add_eos=True)
        [15496, 11, 995, 0, 50256]
        >>> gpt2.encode("<|endoftext|>")
        [27, 91, 437, 1659, 5239, 91, 29]
        >>> gpt2.encode("<|endoftext|>", allow_special=True)
        [50256]
        """
        before, after = self._ids_around_text(post_process, add_eos)
        return [*before, *self._encode_one(text, allow_special).tolist(), *after]

    def encode_batch(
        self,
        texts: Iterable[str],
        *,
        allow_special: bool = False,
        post_process: bool = False,
        add_eos: bool = False,
    ) -> list[list[int]]:
        """Encode each text as `encode` does, on all cores."""
        before, after = self._ids_around_text(post_process, add_eos)
        rows = []
        for batch in arrays.text_batches(texts):
            with self._lock:
                ids = self._codec.encode(batch, controls=allow_special, parallel=True)
            flat, bounds = ids.values.tolist(), itertools.pairwise(ids.offsets.tolist())
            rows += [[*before, *flat[start:stop], *after] for start, stop in bounds]
        return rows

    def count(self, text: str, *, allow_special: bool = False) -> int:
        """Count the ids that `encode` gives for a text, with no token added around it."""
        return len(self._encode_one(text, allow_special))

    def tokens(self, text: str, *, allow_special: bool = False) -> list[Token]:
        """Encode a text, and give each id with the characters that it stands for."""
        texts = Ragged.from_bytes([arrays.utf8(text)])
        with self._lock:
            ids, spans = self._codec.offsets(texts, controls=allow_special)
        found = zip(ids.tolist(), spans.tolist(), strict=True)
        return [Token(index, text[start:end], start, end) for index, (start, end) in found]

    def decode(self, ids: Iterable[int], *, skip_special: bool = False) -> str:
        """Turn ids back into text. Ids that stop within a character give U+FFFD for it."""
        return self.decode_batch([ids], skip_special=skip_special)[0]

    def decode_batch(
        self, rows: Iterable[Iterable[int]], *, skip_special: bool = False
    ) -> list[str]:
        """Decode each row as `decode` does. `skip_special` leaves special tokens out."""
        ids = arrays.id_rows(rows)
        if skip_special:
            ids = arrays.without(ids, list(self._definition.specials.values()))
        return self._codec.decode(ids)

    def model_inputs(
        self,
        texts: Iterable[str],
        *,
        names: Sequence[str] = arrays.INPUT_NAMES[:3],
        max_length: int | None = None,
        padding_side: Literal["left", "right"] = "right",
        allow_special: bool = False,
        post_process: bool = True,
        add_eos: bool = False,
    ) -> dict[str, NDArray[np.int64]]:
        """Encode texts as the padded int64 matrices that a model takes, with a row for each.

        `max_length` cuts the text, and keeps the tokens around it.
        """
        _check_choice("padding_side", padding_side, ("left", "right"))
        for name in names:
            _check_choice("names", name, arrays.INPUT_NAMES)
        before, after = self._ids_around_text(post_process, add_eos)
        room = None if max_length is None else max_length - len(before) - len(after)
        if room is not None and room < 1:
            raise TokenmillError(f"max_length: {max_length} leaves no room for the text.")
        rows = self.encode_batch(texts, allow_special=allow_special)
        rows = [[*before, *row[:room], *after] for row in rows]
        pad = self._required_id("pad", self.pad_id) if len(set(map(len, rows))) > 1 else 0
        inputs = arrays.padded(rows, pad, left=padding_side == "left")
        return {name: inputs[name] for name in names}

    @property
    def vocab_size(self) -> int:
        """One more than the highest id."""
        return self._definition.vocab_size

    @property
    def vocab(self) -> Mapping[str, int]:
        """Every token as the tokenizer's file spells it, with its id."""
        return MappingProxyType(self._definition.vocab)

    @property
    def special_tokens(self) -> dict[str, int]:
        """The control tokens with their ids. Text gives those only with `allow_special`."""
        return dict(self._definition.specials)

    @property
    def added_tokens(self) -> dict[str, int]:
        """The added tokens that are not special, and so are matched in text."""
        definition = self._definition
        return {t: i for t, i in definition.added.items() if t not in definition.specials}

    @property
    def eos_id(self) -> int | None:
        """The id that ends a document in the bins. A chat model may stop at another."""
        return self._definition.specials.get(self._definition.document_end or "")

    @property
    def pad_id(self) -> int | None:
        """The id that fills a short row, or None if the tokenizer has no pad token."""
        return self._definition.specials.get(self._definition.pad or "")

    @property
    def lossless(self) -> bool:
        """Whether `decode(encode(text))` is always `text`."""
        return self._codec.lossless

    @property
    def engine(self) -> Engine:
        """The engine that encodes. Both give the same ids."""
        return self._codec.engine

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __repr__(self) -> str:
        return f"<Tokenizer of {self.vocab_size:,} tokens, on the {self.engine} engine>"

    def _encode_one(self, text: str, controls: bool) -> Array:
        with self._lock:
            return self._codec.encode_one(arrays.utf8(text), controls=controls)

    def _ids_around_text(self, post_process: bool, add_eos: bool) -> tuple[list[int], list[int]]:
        before, after = self._codec.frame if post_process else ([], [])
        if add_eos:
            eos = self._required_id("eos", self.eos_id if self._definition.end_is_known else None)
            after = after if after[-1:] == [eos] else [*after, eos]
        return before, after

    def _required_id(self, key: str, index: int | None) -> int:
        if index is None:
            raise TokenmillError(
                f"This tokenizer has no {key} token for documents. Load it with {key}= one of its "
                f"special tokens: {listing(self._definition.specials)}."
            )
        return index


def _check_choice(key: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise TokenmillError(f"{key}: expected one of {', '.join(choices)}, not {value!r}.")
