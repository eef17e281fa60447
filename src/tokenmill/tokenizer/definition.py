"""A tokenizer as data: its `tokenizer.json`, its named tokens, and its folder."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, islice, takewhile
from pathlib import Path

import msgspec

from tokenmill.errors import TokenmillError
from tokenmill.settings.tokenizer import FIM, RESERVED
from tokenmill.storage import files
from tokenmill.tokenizer import components
from tokenmill.tokenizer.components import Json

# The key of `tokenizer_config.json` for the `bos`, `eos` and `fim` of documents, where they differ
# from what the rest of the folder implies. Other libraries carry it along unread.
DOCUMENTS = "tokenmill_documents"
_FIXED_CONFIG = {
    # A model's own class would rebuild the pre-tokenizer in its own way.
    "tokenizer_class": "PreTrainedTokenizerFast",
    "clean_up_tokenization_spaces": False,
}


@dataclass(frozen=True)
class Definition:
    """Everything that a tokenizer's folder says about it."""

    json: Json = field(repr=False)
    # The saved `eos_token`, at which a model stops. Documents end with `document_end`.
    eos: str | None = None
    pad: str | None = None
    # The saved `bos_token`, which chat templates ask for. Documents start with `document_start`.
    bos: str | None = None
    # The rest that is kept of an imported config: other named tokens and `model_max_length`.
    config: Json = field(default_factory=dict)
    # An imported tokenizer's own chat template.
    template: str | None = field(default=None, repr=False, compare=False)

    @cached_property
    def vocab(self) -> dict[str, int]:
        """Every token, added ones included, as the file spells it."""
        return model_vocab(self.json["model"]) | self.added

    @cached_property
    def vocab_size(self) -> int:
        """One more than the highest id."""
        ids = (*model_vocab(self.json["model"]).values(), *self.added.values())
        return max(ids, default=-1) + 1

    @cached_property
    def added(self) -> dict[str, int]:
        """The added tokens, special or not."""
        return {token["content"]: token["id"] for token in self.json["added_tokens"]}

    @cached_property
    def specials(self) -> dict[str, int]:
        """The special tokens, which no text is encoded to."""
        added = self.json["added_tokens"]
        return {token["content"]: token["id"] for token in added if token["special"]}

    @cached_property
    def named(self) -> dict[str, str]:
        """The tokens that a chat template knows by name, such as `bos_token`."""
        own = {"bos_token": self.bos, "eos_token": self.eos, "pad_token": self.pad}
        entries = (*self.config.items(), *own.items())
        return {key: token for key, token in entries if key.endswith("_token") and token}

    @cached_property
    def leading(self) -> list[str]:
        """The tokens that the post-processor puts before a text."""
        return _leading(self.json.get("post_processor"))

    @property
    def document_start(self) -> str | None:
        """The text of the tokens that start a document. Most tokenizers have one or none."""
        return None if "bos" in self._documents else "".join(self.leading) or None

    @property
    def document_end(self) -> str | None:
        """The token that ends a plain document. Where that is not known, the eos stands in."""
        return self._documents.get("eos") or self.eos

    @property
    def end_is_known(self) -> bool:
        """False if the tokenizer has no eos, or only one that ends a chat turn."""
        return self._documents.get("eos", self.eos) is not None

    @property
    def fim(self) -> tuple[str, ...]:
        """The names of the prefix, middle and suffix tokens. The vocabulary may lack them."""
        return tuple(self._documents.get("fim", FIM))

    @property
    def _documents(self) -> Json:
        record: Json = self.config.get(DOCUMENTS, {})
        return record

    def start_ids(self, bos: str | None, marker: str | None) -> list[int]:
        """Return the ids before a document. A marker that is also the BOS is written once."""
        start = self.leading if bos == "".join(self.leading) else [bos] if bos else []
        markers = [marker] if marker and marker not in start else []
        return [self.specials[token] for token in (*start, *markers)]

    def starting_with(self, bos: str | None) -> "Definition":
        """Return this tokenizer, made to put `bos`, if any, before each text as the bins do."""
        if bos is None:
            return self
        adding = {"post_processor": _bos_processor(bos, self.specials[bos])}
        return replace(self, json=self.json | adding, bos=bos)

    def with_tokens(self, specials: Sequence[str], added: Sequence[str] = ()) -> "Definition":
        """Return this tokenizer with those of the tokens that it lacks, after its highest id."""
        new = [token for token in (*specials, *added) if token not in self.added]
        self._check_new_tokens(specials, added)
        if not new:
            return self
        free = count(self.vocab_size)
        ids = {t: self.vocab[t] if t in self.vocab else next(free) for t in new}
        special = set(specials)
        entries = [components.added_token(token, ids[token], token in special) for token in new]
        entries = sorted(self.json["added_tokens"] + entries, key=lambda entry: entry["id"])
        model = self.json["model"]
        if model["type"] == "BPE":
            model = components.with_vocab(model, self.added | ids)
        return replace(self, json=self.json | {"added_tokens": entries, "model": model})

    def with_reserved(self, least: int, multiple_of: int = 1) -> "Definition":
        """Return this tokenizer with `least` spare special tokens, and more up to a multiple."""
        number = least + -(self.vocab_size + least) % multiple_of
        names = (name for name in map(RESERVED.format, count()) if name not in self.vocab)
        return self.with_tokens(list(islice(names, number)))

    def _check_new_tokens(self, specials: Sequence[str], added: Sequence[str]) -> None:
        for token in specials:
            if token not in self.specials and token in self.vocab:
                raise TokenmillError(
                    f"special_tokens: {token!r} is an ordinary token of this tokenizer, which "
                    "text can spell. Choose another name."
                )
        for token in added:
            if token in self.specials:
                raise TokenmillError(
                    f"added_tokens: {token!r} is a special token already. Remove it."
                )
        if any(step["type"] == "ByteLevel" for step in components.steps(self.json["decoder"])):
            components.check_decodes([token for token in added if token not in self.added])

    @classmethod
    def load(cls, folder: Path) -> "Definition":
        """Read a folder that `write` wrote. Other people's files go through `origin`."""
        json = msgspec.json.decode((folder / "tokenizer.json").read_bytes())
        config = msgspec.json.decode((folder / "tokenizer_config.json").read_bytes())
        eos, pad, bos = (config.pop(f"{name}_token", None) for name in ("eos", "pad", "bos"))
        rest = {key: value for key, value in config.items() if key not in _FIXED_CONFIG}
        return cls(json, eos, pad, bos, rest)

    def write(self, folder: Path, *, merges: bool) -> None:
        """Write the tokenizer's own files. `merges` adds a BPE's `vocab.json` and `merges.txt`."""
        pretty = msgspec.json.format(msgspec.json.encode(self.json), indent=2)
        files.write_bytes(folder / "tokenizer.json", pretty)
        files.write_json(folder / "tokenizer_config.json", _FIXED_CONFIG | self.config | self.named)
        if merges:
            model = self.json["model"]
            by_id = dict(sorted(model["vocab"].items(), key=lambda entry: entry[1]))
            lines = ["#version: 0.2", *map(" ".join, model["merges"]), ""]
            files.write_bytes(folder / "vocab.json", msgspec.json.encode(by_id))
            files.write_bytes(folder / "merges.txt", "\n".join(lines).encode())


def model_vocab(model: Json) -> dict[str, int]:
    """Return a model's tokens with their ids. Unigram lists its pieces with scores instead."""
    vocab = model["vocab"]
    if isinstance(vocab, dict):
        return vocab
    return {piece: index for index, (piece, _) in enumerate(vocab)}


def _leading(processor: Json | None) -> list[str]:
    match processor:
        case {"type": "Sequence", "processors": steps}:
            return [token for step in reversed(steps) for token in _leading(step)]
        case {"type": "TemplateProcessing", "single": pieces, "special_tokens": specials}:
            before = takewhile(lambda piece: "SpecialToken" in piece, pieces)
            return [t for piece in before for t in specials[piece["SpecialToken"]["id"]]["tokens"]]
        case {"cls": [token, _]}:  # BERT's and RoBERTa's
            return [token]
    return []


def _bos_processor(bos: str, bos_id: int) -> Json:
    def text(name: str, type_id: int) -> list[Json]:
        start = {"SpecialToken": {"id": bos, "type_id": type_id}}
        return [start, {"Sequence": {"id": name, "type_id": type_id}}]

    return {
        "type": "TemplateProcessing",
        "single": text("A", 0),
        "pair": text("A", 0) + text("B", 1),
        "special_tokens": {bos: {"id": bos, "ids": [bos_id], "tokens": [bos]}},
    }
