"""A result's `README.md`: a data set card for the Hub, with no corpus text and no absolute path."""

import fnmatch
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec.structs import asdict

from tokenmill.errors import listing
from tokenmill.results.editable import SIGNATURE
from tokenmill.results.manifest import Manifest, RowCounts
from tokenmill.settings import Register, Settings
from tokenmill.settings.types import SPLITS

Json = dict[str, Any]
Configs = dict[str, dict[str, str]]  # the glob of each split, by the name that `datasets` takes


def card(manifest: Manifest, figures: list[Path]) -> str:
    """Return the card's text. `figures` are the files of the fertility and of each pack."""
    settings = msgspec.convert(manifest.settings, Settings)
    stats = [json.loads(path.read_bytes()) for path in figures]
    fertility = {split: {} for split in SPLITS} if settings.bins.origin else stats.pop(0)
    packs = dict(zip(settings.pack, stats, strict=True))
    configs = _configs(settings, fertility, packs)
    sections = [
        f"---\n{_header(manifest, configs)}---\n<!-- {SIGNATURE} -->",
        f"# {_text(settings.name)}",
        f"Token ids for training a language model, made with Tokenmill {manifest.version}. "
        "`manifest.json` has the hash of every input and artefact. The ids decode to the corpus, "
        "so its licences apply to them.",
        *_loading(settings, configs),
        *_sources(settings, manifest),
        *(() if settings.bins.origin else _fates(settings, manifest, fertility)),
        *_packs(settings, packs),
        *_tokenizer(settings, manifest),
        *_rebuilding(settings, manifest),
    ]
    return "\n\n".join(sections) + "\n"


def _configs(settings: Settings, fertility: Json, packs: dict[str, Json]) -> Configs:
    """`datasets` refuses a split without rows, so such splits are left out."""
    configs: Configs = {}
    chat = "chat-bins" if "chat" in packs else "chat"
    for name, folder, kind in (("bins", "bins", "text"), (chat, "chat", "chat")):
        registers = [key for key, register in settings.registers.items() if register.kind == kind]
        configs[name] = {
            split: f"{folder}/{split}/*/*.parquet"
            for split in SPLITS
            if any(fertility[split].get(key, {}).get("documents") for key in registers)
        }
    for name, splits in packs.items():
        configs["bins-pack" if name == "bins" else name] = {
            split: f"packed/{name}/{split}/*.parquet" for split in splits if splits[split]["rows"]
        }
    return {name: splits for name, splits in configs.items() if splits}


def _header(manifest: Manifest, configs: Configs) -> str:
    """`datasets` keys its cache by a config and not by its files, so each carries their hash."""
    listed: list[Json] = [
        {
            "config_name": config,
            "description": f"Rows with the sha256 {_content_hash(manifest, splits.values())}",
            "data_files": [{"split": split, "path": path} for split, path in splits.items()],
        }
        for config, splits in configs.items()
    ]
    if listed:
        listed[0]["default"] = True
    name = manifest.settings["name"]
    header = {"pretty_name": name, "task_categories": ["text-generation"], "configs": listed}
    return yaml.safe_dump(header, sort_keys=False, width=200)


def _content_hash(manifest: Manifest, globs: Iterable[str]) -> str:
    paths = sorted(path for glob in globs for path in fnmatch.filter(manifest.artefacts, glob))
    lines = "".join(f"{path} {manifest.artefacts[path].content_sha256}\n" for path in paths)
    return hashlib.sha256(lines.encode()).hexdigest()


def _loading(settings: Settings, configs: Configs) -> Iterator[str]:
    lines = ["from datasets import load_dataset", "from transformers import AutoTokenizer"]
    lines += ["from tokenmill import Packed"] if settings.pack else []
    lines += ["", 'tokenizer = AutoTokenizer.from_pretrained(f"{folder}/tokenizer")']
    lines += [f'rows = load_dataset(folder, "{name}")' for name in configs]
    lines += [f'batches = Packed(f"{{folder}}/packed/{n}", batch_size=8)' for n in settings.pack]
    yield "## Loading"
    yield "`folder` is the path of this folder. Bins have a row of ids for each document."
    yield "\n".join(["```python", *lines, "```"])


def _sources(settings: Settings, manifest: Manifest) -> Iterator[str]:
    yield "## Sources"
    rows = [
        [name, register.kind, register.use, _origin(register, manifest.inputs[name])]
        for name, register in settings.registers.items()
    ]
    yield _table(["register", "kind", "use", "from"], rows)
    if rules := list(_selection_rules(settings)):
        yield _table(["setting", "value"], rules)


def _selection_rules(settings: Settings) -> Iterator[list[str]]:
    """Name the fields that `where` tests, but not its values: one may be a URL taken down."""
    for name, register in settings.registers.items():
        if register.where:
            yield [f"registers.{name}.where", f"tests {listing(register.where)}"]
        if register.quality:
            yield [f"registers.{name}.quality", f"tests {listing(register.quality)}"]
        if register.fim:
            yield [f"registers.{name}.fim", str(register.fim)]
    if settings.dedup != "none":
        within = f", within each {settings.dedup_within}" if settings.dedup_within else ""
        yield ["dedup", settings.dedup + within]
    if settings.takedown:
        yield ["takedown", f"by {listing(settings.takedown)}"]
    for name, field in settings.holdout_by.items():
        yield [f"registers.{name}.holdout_by", field]
    if settings.decontaminate:
        yield ["decontaminate", json.dumps(msgspec.to_builtins(settings.decontaminate))]


def _origin(register: Register, sources: Iterable[str]) -> str:
    if not register.dataset:
        return listing(list(sources), 5)
    parts = filter(None, (register.dataset, register.subset, register.split))
    return f"{', '.join(parts)}, at commit {register.revision}"


def _fates(settings: Settings, manifest: Manifest, fertility: Json) -> Iterator[str]:
    counts: dict[str, Counter[str]] = {name: Counter() for name in settings.registers}
    for name, sources in manifest.inputs.items():
        for entry in sources.values():
            counts[name].update(asdict(entry.rows))
    fates = [fate for fate in RowCounts.__struct_fields__ if any(c[fate] for c in counts.values())]
    rows = [
        [
            name,
            *(some[fate] for fate in fates),
            *(fertility[split].get(name, {}).get("tokens", 0) for split in SPLITS),
        ]
        for name, some in counts.items()
    ]
    yield "## Rows"
    yield "Each row that was read is written to the bins, or counted under why it is not."
    yield _table(["register", *fates, *(f"{split} tokens" for split in SPLITS)], rows)


def _packs(settings: Settings, packs: dict[str, Json]) -> Iterator[str]:
    if not packs:
        return
    rows = []
    for name, pack in settings.pack.items():
        train = packs[name]["train"]
        mix = ", ".join(f"{key} {part['share']:.1%}" for key, part in train["registers"].items())
        after = pack.follows.pack if pack.follows else ""
        if pack.follows and pack.follows.rows is not None:
            after = f"{pack.follows.rows:,} rows of {after}"
        rows.append([name, after, pack.sequence_length, train["rows"], train["tokens"], mix])
    yield "## Packs"
    yield "A pack is a mix of registers, shuffled and cut into rows of one length."
    yield _table(["pack", "after", "length", "train rows", "train tokens", "mix"], rows)


def _tokenizer(settings: Settings, manifest: Manifest) -> Iterator[str]:
    tokenizer = settings.tokenizer
    if settings.bins.origin:
        made = "From the result that has the bins."
    elif tokenizer.origin is None:
        made = f"Trained on `sample/`, with `model: {tokenizer.model}`."
    elif tokenizer.revision:
        made = f"From {_text(tokenizer.origin)}, at commit {tokenizer.revision}."
    else:
        made = "From local files."
    digest = manifest.artefacts["tokenizer/tokenizer.json"].sha256
    yield "## Tokenizer"
    yield f"{made} The sha256 of `tokenizer/tokenizer.json` is `{digest}`."


def _rebuilding(settings: Settings, manifest: Manifest) -> Iterator[str]:
    others = ", and the other files that it names," if manifest.imported else ""
    yield "## Checking and rebuilding"
    yield (
        "`tokenmill verify FOLDER` hashes every artefact again. To rebuild them, copy "
        f"`settings.yaml` and `manifest.json` to a new folder. Put the corpus{others} where "
        "`settings.yaml` says, or change its paths. This run then fails unless every hash is equal:"
    )
    yield (
        f"```sh\nmkdir manifests && mv manifest.json manifests/{settings.name}.json\n"
        "tokenmill run settings.yaml --config locked=true\n```"
    )


def _table(heads: list[str], rows: list[list[Any]]) -> str:
    rule = ["--:" if isinstance(cell, int) else "---" for cell in rows[0]]
    body = [[f"{cell:,}" if isinstance(cell, int) else _text(cell) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in [heads, rule, *body])


def _text(value: str) -> str:
    """A user's text on one line, escaped so that Markdown shows it as it is."""
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", " ".join(value.split()))
