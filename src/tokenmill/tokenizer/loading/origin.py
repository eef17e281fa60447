"""An existing tokenizer: finding the files that `from` names, reading them, and adding tokens."""

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from tokenmill.errors import TokenmillError
from tokenmill.settings.pattern import SHORT_RUN, refuse_backtracking
from tokenmill.settings.tokenizer import EOS, FIM, TokenizerSettings, kind_of
from tokenmill.tokenizer.boundaries import infer_document_end, with_boundaries
from tokenmill.tokenizer.components import Json, risky_regexes, splitter
from tokenmill.tokenizer.definition import DOCUMENTS, Definition
from tokenmill.tokenizer.loading import model_config, sentencepiece_model, tekken, vocab_files
from tokenmill.tokenizer.loading.model_config import CONFIG, ModelConfig
from tokenmill.tokenizer.loading.vocab_files import read_json


class Origin(NamedTuple):
    """The files that `from` stands for."""

    commit: str | None
    # By the part that each plays: a standard file's name, `ranks` or `sentencepiece`.
    files: dict[str, Path]


def locate(settings: TokenizerSettings) -> Origin:
    """Find the files, and download them if they are on the Hub."""
    origin = within_result(str(settings.origin))
    kind = kind_of(origin)
    if kind == "hub":
        return _download(origin, settings.revision)
    path = Path(origin).expanduser()
    if kind in ("ranks", "sentencepiece"):
        return Origin(None, {kind: path})
    folder = path if path.is_dir() else path.parent
    if kind == "json":
        files = {"tokenizer.json": folder / "tokenizer.json" if path.is_dir() else path}
    else:
        files = {name: folder / name for name in ("vocab.json", "merges.txt")}
    for name, file in files.items():
        if not file.is_file():
            raise TokenmillError(f"{folder}: no {name}. vocab.json and merges.txt go together.")
    # A config speaks for the standard files of its folder, not for any file that lies there.
    if all(file.name == name for name, file in files.items()):
        files |= _config_files(folder)
    return Origin(None, files)


def within_result(origin: str) -> str:
    """Return the tokenizer's folder if `origin` names a whole result, and else `origin`."""
    path = Path(origin).expanduser()
    inner = path / "tokenizer"
    is_result = (inner / "tokenizer.json").is_file() and not (path / "tokenizer.json").exists()
    return str(inner) if is_result else origin


def load(settings: TokenizerSettings, files: dict[str, Path]) -> Definition:
    """Read the files that `locate` found, and apply all of the settings except `extend`."""
    return completed(load_published(settings, files), settings)


def completed(base: Definition, settings: TokenizerSettings) -> Definition:
    """Add the special, added and reserved tokens of the settings, and give them their roles."""
    if settings.grows:
        base = base.with_tokens(settings.new_special_tokens, settings.added_tokens)
        base = base.with_reserved(settings.reserved, settings.multiple_of or 1)
    changed = with_boundaries(base, settings)
    return replace(changed, template=model_config.pinned_template(base, changed))


def planned_size(base: Definition, settings: TokenizerSettings) -> int:
    """Return the vocabulary's size, if the sample gives all the tokens that `extend` asks for."""
    unpadded = msgspec.structs.replace(settings, multiple_of=None, bos=None, eos=None, pad=None)
    size = completed(base, unpadded).vocab_size
    size += settings.extend or 0
    return size + -size % (settings.multiple_of or 1)


def old_pieces(base: Definition, grown: Definition) -> dict[str, list[int]]:
    """Map each new id to the old ids that its text had."""
    json = base.json
    old = splitter(json["normalizer"], json["pre_tokenizer"], json["model"])

    def pieces(token: str) -> list[int]:
        if token in grown.added:
            return list(old.encode(token).ids)
        return [piece.id for piece in old.model.tokenize(token)]

    new = sorted((index, token) for token, index in grown.vocab.items() if index >= base.vocab_size)
    return {str(index): pieces(token) for index, token in new}


def load_published(settings: TokenizerSettings, files: dict[str, Path]) -> Definition:
    """Read the tokenizer as its own files describe it, with the chat template beside them."""
    config = ModelConfig(files, {})
    if "tokenizer.json" in files:
        path = files["tokenizer.json"]
        found = read_json(path)
        if found.keys() >= {"config", "vocab"} and isinstance(found["vocab"], list):
            found, names = tekken.convert(found, path)
            config = ModelConfig({}, names)
    elif "sentencepiece" in files:
        path = files["sentencepiece"]
        found, names = sentencepiece_model.convert(path)
        config = ModelConfig({}, names)
    elif "ranks" in files:
        path = files["ranks"]
        found = vocab_files.from_ranks(path, settings)
    else:
        path = files["vocab.json"]
        listed = config.tokens_to_add([])
        found = vocab_files.from_merges(read_json(path), files["merges.txt"], settings, listed)
    definition = _with_names(Definition(_canonical(found, path, config)), config)
    for regex in risky_regexes(definition.json):
        refuse_backtracking(regex, f"tokenizer.from: {path}", SHORT_RUN)
    if path.name in ("tokenizer.json", "vocab.json"):
        definition = replace(definition, template=config.chat_template(path.parent))
    # With a tokenizer.json, `transformers` leaves this to its post-processor.
    if "vocab.json" in files and config.values.get("add_bos_token"):
        definition = definition.starting_with(definition.bos)
    record = {"eos": infer_document_end(definition)} | _record_in_manifest(files, definition)
    record |= definition.config.get(DOCUMENTS, {})
    if record["eos"] not in (None, *definition.specials) or not isinstance(
        record.get("fim", ()), list | tuple
    ):
        raise TokenmillError(f"{files[CONFIG]}: {DOCUMENTS} does not fit the tokenizer. Remove it.")
    return replace(definition, config=definition.config | {DOCUMENTS: record})


def _config_files(folder: Path) -> dict[str, Path]:
    found = {name: folder / name for name in model_config.CONFIG_FILES if (folder / name).is_file()}
    # The model's own config is needed only to tell the tokenizer's class.
    if CONFIG in found and read_json(found[CONFIG]).get("tokenizer_class"):
        found.pop(model_config.MODEL_CONFIG, None)
    return found


def _with_names(bare: Definition, config: ModelConfig) -> Definition:
    """The tokenizer with its named tokens. Those that the pipeline writes become special."""
    named = {key: token for key, token in config.named_tokens().items() if token in bare.vocab}
    # The token that the post-processor puts first is the BOS, unless the config calls it otherwise.
    if len(bare.leading) == 1 and bare.leading[0] not in named.values():
        named.setdefault("bos_token", bare.leading[0])
    controls = {named.get("eos_token"), named.get("pad_token"), *bare.leading}
    added = [
        token | {"special": True} if token["content"] in controls else token
        for token in bare.json["added_tokens"]
    ]
    marked = Definition(bare.json | {"added_tokens": added})
    eos, pad, bos = (
        named.pop(key) if named.get(key) in marked.added else None
        for key in ("eos_token", "pad_token", "bos_token")
    )
    eos = eos or (EOS if EOS in marked.specials else None)
    return Definition(marked.json, eos, pad, bos, named | config.kept())


def _record_in_manifest(files: dict[str, Path], definition: Definition) -> Json:
    """How the bins of an earlier result start and end, if these files are its tokenizer."""
    if CONFIG not in files or "tokenizer.json" not in files:
        return {}
    path = files[CONFIG].absolute().parent.parent / "manifest.json"
    digest = hashlib.sha256(files[CONFIG].read_bytes()).hexdigest()
    try:
        manifest = json.loads(path.read_bytes())
        listed = manifest["artefacts"][f"{files[CONFIG].absolute().parent.name}/{CONFIG}"]["sha256"]
        used = manifest["settings"]["tokenizer"]
    except (OSError, ValueError, LookupError, TypeError):
        return {}
    if listed != digest:
        return {}
    record = {"eos": definition.eos, "fim": used.get("fim", FIM)}
    return record if used.get("bos") else record | {"bos": None}


def _canonical(found: Json, path: Path, config: ModelConfig) -> Json:
    """As the reference would save it: older spellings updated, and the ids that it really uses."""
    import tokenizers

    if "model" not in found:
        raise TokenmillError(
            f"{path}: not a tokenizer.json, for it has no model. "
            "A bare vocabulary must be named vocab.json, with merges.txt beside it."
        )
    try:
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(found))
        # `transformers` adds these on loading, and gives them ids in the same way.
        listed = config.tokens_to_add(found.get("added_tokens", []))
        tokenizer.add_tokens([tokenizers.AddedToken(**token) for token in listed])
    except BaseException as error:
        # The library raises plain Exceptions, and for some files a panic, which is not even one.
        if isinstance(error, KeyboardInterrupt):
            raise
        cause = str(error).partition(" at line ")[0]
        raise TokenmillError(f"{path}: tokenizers cannot load this file: {cause}.") from None
    result: Json = msgspec.json.decode(tokenizer.to_str())
    model = result["model"]
    if model["type"] == "Unigram":
        # Its parser may miss a score's last bit, and would do so again on each reading.
        model["vocab"] = found["model"]["vocab"]
    if model.get("dropout"):
        model["dropout"] = None
    return result | {"truncation": None, "padding": None}


def _download(name: str, revision: str | None) -> Origin:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import httpx
    from huggingface_hub.utils.tqdm import disable_progress_bars

    from tokenmill.storage.hub_retries import retried

    patterns = ["tokenizer.json", *model_config.CONFIG_FILES, *model_config.TEMPLATE_FILES]
    download = partial(snapshot_download, name, revision=revision, allow_patterns=patterns)
    cached = None
    # This is looked up first, so that it is never what a failed try left behind.
    with suppress(OSError, ValueError):
        cached = download(local_files_only=True)
    try:
        with disable_progress_bars():
            folder = Path(retried(name, download, first=True))
    except TokenmillError:
        if cached is None:
            raise
        folder = Path(cached)
    except (OSError, ValueError, httpx.HTTPError) as error:
        cause = next((line for line in str(error).splitlines() if line), type(error).__name__)
        raise TokenmillError(
            f"{name}: no such file or folder, and huggingface.co did not give it. Check the "
            f"name, the revision, the network and `hf auth login`.\n{cause}"
        ) from None
    if not (folder / "tokenizer.json").is_file():
        raise TokenmillError(
            f"{name}: this Hub repository has no tokenizer.json. "
            "Download the file that has its vocabulary, such as tokenizer.model, and name that."
        )
    # The cache keeps each commit's files in a folder of its name.
    return Origin(
        folder.name, {"tokenizer.json": folder / "tokenizer.json"} | _config_files(folder)
    )
