"""What a published tokenizer says beside its vocabulary: named and added tokens, and its template.

The files are read in the order, and with the priorities, of `transformers.AutoTokenizer`.
"""

from pathlib import Path

from tokenmill.errors import TokenmillError
from tokenmill.tokenizer.components import Json
from tokenmill.tokenizer.definition import DOCUMENTS, Definition
from tokenmill.tokenizer.loading.vocab_files import read_json, read_text

CONFIG, MODEL_CONFIG = "tokenizer_config.json", "config.json"
_TOKEN_MAP, _ADDED = "special_tokens_map.json", "added_tokens.json"
CONFIG_FILES = (CONFIG, _TOKEN_MAP, _ADDED, MODEL_CONFIG)
# What the template that is saved for a tokenizer without one raises.
NO_TEMPLATE = "This tokenizer has no chat template."
_DEFAULT, _TOOL_USE = "chat_template.jinja", "additional_chat_templates/tool_use.jinja"
_OF_PROCESSOR = "chat_template.json"
TEMPLATE_FILES = (_DEFAULT, _TOOL_USE, _OF_PROCESSOR)

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# Tokens that the vocabulary lacks get their ids in this order.
_STANDARD_NAMES = [f"{name}_token" for name in "bos eos unk sep pad cls mask".split()]  # noqa: SIM905
_BERT = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_LLAMA = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_ROBERTA = _LLAMA | {"sep": "</s>", "pad": "<pad>", "cls": "<s>", "mask": "<mask>"}
_GPT2 = dict.fromkeys(("bos", "eos", "unk"), "<|endoftext|>")
# Older repositories leave the names to the tokenizer's class in `transformers`. Each key lists
# classes without their ending `Tokenizer`, and the model types that choose one of them.
_CLASS_DEFAULTS = {
    "bert distilbert electra convbert ernie mobilebert megatronbert nomicbert roformer": _BERT,
    "roberta xlmroberta xmod bart barthez camembert longformer led mbart nllb": _ROBERTA,
    "mpnet": _ROBERTA | {"unk": "[UNK]"},
    "xlnet funnel": _ROBERTA | {"sep": "<sep>", "cls": "<cls>"},
    "xglm": _LLAMA | {"sep": "</s>", "pad": "<pad>", "cls": "<s>"},
    "deberta debertav2": _BERT | {"bos": "[CLS]", "eos": "[SEP]"},
    "albert rembert": _BERT | {"bos": "[CLS]", "eos": "[SEP]", "unk": "<unk>", "pad": "<pad>"},
    "gpt2 gptneo gptj codegen opt phi starcoder2 whisper": _GPT2,
    "gptneox mamba mpt olmo olmoe rwkv": _GPT2 | {"pad": "<|padding|>"},
    "clip": _GPT2 | {"bos": "<|startoftext|>", "pad": "<|endoftext|>"},
    "qwen2 qwen2moe qwen3 qwen3moe qwen35": dict.fromkeys(("eos", "unk", "pad"), "<|endoftext|>"),
    "llama codellama": _LLAMA,
    "t5 mt5": {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"},
    "gemma gemma2 gemma3": {name: f"<{name}>" for name in ("bos", "eos", "unk", "pad", "mask")},
    "bloom": _LLAMA | {"pad": "<pad>"},
}


class ModelConfig:
    """The config files among `files`, merged. `names` are those of the vocabulary's own file."""

    def __init__(self, files: dict[str, Path], names: dict[str, str]) -> None:
        read = {name: read_json(files[name]) if name in files else {} for name in CONFIG_FILES}
        config, token_map = read[CONFIG], read[_TOKEN_MAP]
        decoder = config.get("added_tokens_decoder")
        # A config that lists the added tokens is newer than the two other files, and replaces them.
        self._is_complete = isinstance(decoder, dict)
        # Unlike `transformers`, take the eos from the older file if nothing else names one.
        self._spare_eos = _content(token_map.get("eos_token"))
        layers = [config] if self._is_complete else [config, token_map]
        self.values: Json = names | _class_defaults(config, read[MODEL_CONFIG])
        for layer in layers:
            self.values |= layer
        self._named = _named_entries(self.values)
        self._extra = _extra_entries(layers)
        if isinstance(decoder, dict):
            self._listed = [decoder[key] for key in sorted(filter(str.isdecimal, decoder), key=int)]
        else:
            self._listed = self._legacy_added_tokens(read[_ADDED], files)

    def tokens_to_add(self, present: list[Json]) -> list[Json]:
        """Return the arguments of `AddedToken` for each token that is new, or that has other flags.

        `present` are the added tokens of the vocabulary's own file.
        """
        known = {token["content"] for token in present}
        names = set(map(_content, self._named.values()))
        found: dict[str, Json] = {}
        for entry in self._listed:
            if (text := _content(entry)) and (self._is_complete or text not in known):
                found[text] = _flags(entry) | ({"special": True} if text in names else {})
        for entry in (*self._named.values(), *self._extra):
            # A single character, such as CLIP's pad token `!`, has no other spelling in a text.
            if (text := _content(entry)) and len(text) > 1 and text not in known:
                found.setdefault(text, _flags(entry) | {"special": True})
        return [{"content": text, **flags} for text, flags in found.items()]

    def named_tokens(self) -> dict[str, str]:
        """Return the `bos_token`, `unk_token` and the like."""
        spare = {"eos_token": self._spare_eos} if self._spare_eos else {}
        return spare | {key: str(_content(entry)) for key, entry in self._named.items()}

    def kept(self) -> Json:
        """Return what the saved config takes over, beside the named tokens."""
        found: Json = {}
        if self._extra:
            # Of the two names, this is the one that every version of `transformers` reads.
            found["additional_special_tokens"] = list(dict.fromkeys(map(_content, self._extra)))
        if isinstance(length := self.values.get("model_max_length"), int | float):
            found["model_max_length"] = length
        if isinstance(record := self.values.get(DOCUMENTS), dict):
            found[DOCUMENTS] = record
        return found

    def chat_template(self, folder: Path) -> str | None:
        """Return the one template that renders as `transformers` would, with tools and without."""
        written = self.values.get("chat_template")
        if written is None and (folder / _OF_PROCESSOR).is_file():
            written = read_json(folder / _OF_PROCESSOR).get("chat_template")
        if isinstance(written, list):
            written = {e.get("name"): e.get("template") for e in written if isinstance(e, dict)}
        by_name = written if isinstance(written, dict) else {"default": written}
        paths = {"default": folder / _DEFAULT, "tool_use": folder / _TOOL_USE}
        in_files = {name: read_text(path) for name, path in paths.items() if path.is_file()}
        default, tool_use = map((in_files or by_name).get, ("default", "tool_use"))
        if not isinstance(default, str) or not default or _is_refusal(default):
            return None
        if isinstance(tool_use, str):
            return _by_tools(tool_use, default)
        return default

    def _legacy_added_tokens(self, ids: Json, files: dict[str, Path]) -> list[Json]:
        """The tokens of `added_tokens.json`, which are special if the config names them."""
        if not all(type(index) is int for index in ids.values()):
            raise TokenmillError(f"{files[_ADDED]}: expected tokens with their ids.")
        special = set(map(_content, (*self._named.values(), *self._extra)))
        return [
            {"content": text, "special": text in special, "normalized": text not in special}
            for text in sorted(ids, key=ids.__getitem__)
        ]


def pinned_template(published: Definition, changed: Definition) -> str | None:
    """Return the model's template, made to keep the model's tokens where the settings name others.

    Another `eos` for documents must not change what ends a turn.
    """
    if (source := published.template) is None:
        return None
    replaced = {
        key: published.named[key]
        for key in ("eos_token", "pad_token", "bos_token")
        if key in source and key in published.named and changed.named[key] != published.named[key]
    }
    return "".join(f"{{% set {key} = {token!a} %}}\n" for key, token in replaced.items()) + source


def _class_defaults(config: Json, model_config: Json) -> Json:
    chosen = config.get("tokenizer_class") or model_config.get("tokenizer_class")
    name = str(chosen or model_config.get("model_type")).lower()
    name = "".join(filter(str.isalnum, name)).removesuffix("fast").removesuffix("tokenizer")
    found = next((each for names, each in _CLASS_DEFAULTS.items() if name in names.split()), {})
    return {f"{key}_token": token for key, token in found.items()}


def _named_entries(values: Json) -> Json:
    """Each named token as the config writes it, the standard names first."""
    found: Json = dict.fromkeys(_STANDARD_NAMES) | values
    # A model's own names, such as `image_token`, may stand in a table of their own.
    for key in ("model_specific_special_tokens", "extra_special_tokens"):
        if isinstance(values.get(key), dict):
            found |= values[key]
    return {
        key: entry for key, entry in found.items() if key.endswith("_token") and _content(entry)
    }


def _extra_entries(layers: list[Json]) -> list[object]:
    """The special tokens without a name, as the configs write them."""
    keys = ("extra_special_tokens", "additional_special_tokens")
    lists = [layer[key] for layer in layers for key in keys if isinstance(layer.get(key), list)]
    return [entry for entries in lists for entry in entries if _content(entry)]


def _content(entry: object) -> str | None:
    """A token's text. Configs write it bare, or as an object with its flags."""
    text = entry.get("content") if isinstance(entry, dict) else entry
    return text if isinstance(text, str) else None


def _flags(entry: object) -> Json:
    return {key: entry[key] for key in _FLAGS if key in entry} if isinstance(entry, dict) else {}


def _is_refusal(source: str) -> bool:
    return source.startswith("{{- raise_exception(") and NO_TEMPLATE in source


def _by_tools(with_tools: str, without: str) -> str:
    """One template for two. Jinja drops the last newline of each, so that goes here too."""
    first, second = (source.removesuffix("\n") for source in (with_tools, without))
    return f"{{% if tools is not none %}}\n{first}{{%+ else %}}\n{second}{{%+ endif %}}\n"
