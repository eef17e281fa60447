"""`tokenmill bench`: measuring tokenizers side by side on the user's text."""

import math
import multiprocessing
import os
import platform
import re
import resource
import statistics
import sys
import time
import unicodedata
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tokenmill.cli.shared import (
    AsJson,
    Field,
    Files,
    Pretokenizer,
    read_documents,
    visible,
    write,
    write_json,
)
from tokenmill.errors import TokenmillError
from tokenmill.terminal import table

if TYPE_CHECKING:
    from tokenmill.api import Tokenizer


Metrics = dict[str, Any]

_KINDS = ("ascii_letters", "other_letters", "digits", "whitespace", "other")


class EngineChoice(StrEnum):
    """The choices of `--engine`."""

    fast = "fast"
    reference = "reference"


Sources = Annotated[
    list[str],
    typer.Option("--tokenizer", "-t", help="A result, folder, file or Hub id. Give several."),
]
Engines = Annotated[
    list[EngineChoice] | None,
    typer.Option("--engine", help="Give both to compare them. Default: fast."),
]


def bench(
    sources: Sources,
    texts: Annotated[list[str] | None, typer.Argument(help="Else standard input.")] = None,
    files: Files = None,
    field: Field = None,
    lines: Annotated[bool, typer.Option("--lines", help="Each line is a document.")] = False,
    engines: Engines = None,
    warmup: Annotated[int, typer.Option(min=0, help="Passes that are not counted.")] = 1,
    repeat: Annotated[int, typer.Option(min=1, help="Passes that are counted.")] = 5,
    as_json: AsJson = False,
    pretokenizer: Pretokenizer = None,
) -> None:
    """Compare tokenizers on your text: speed, compression, round trips and memory."""
    # All are loaded first, so that a mistyped name costs no waiting.
    loaded = [
        (source, _load(source, engine, pretokenizer))
        for source in sources
        for engine in engines or [EngineChoice.fast]
    ]
    inputs = read_documents(texts, files, field)
    documents = _documents([text for _, found in inputs for text in found], lines)
    report: Metrics = {"machine": machine(), "data": describe(documents)}
    report |= {"threads": 1, "warmup": warmup, "repeat": repeat}
    report["results"] = [
        {"tokenizer": source, **measure(tokenizer, documents, warmup, repeat)}
        for source, tokenizer in loaded
    ]
    if as_json:
        write_json(**report)
    else:
        write(f"{_conditions(report)}\n{_table(report['results'])}")


def _load(source: str, engine: EngineChoice, pretokenizer: str | None) -> "Tokenizer":
    """Load a tokenizer, with `--pretokenizer` only if its files name no split themselves."""
    from tokenmill.api import Tokenizer
    from tokenmill.settings.tokenizer import kind_of
    from tokenmill.tokenizer.loading.origin import within_result

    settings: dict[str, Any] = {"engine": engine.value}
    if pretokenizer and kind_of(within_result(source)) in ("vocab", "ranks"):
        settings["pretokenizer"] = pretokenizer
    return Tokenizer.load(source, **settings)


def _documents(texts: list[str], lines: bool) -> list[str]:
    if lines:
        texts = [line.removesuffix("\r") for text in texts for line in text.split("\n")]
    if not any(texts):
        raise TokenmillError("There is no text. Give it as arguments, with --file, or in a pipe.")
    return [text for text in texts if text]


def _conditions(report: Metrics) -> str:
    machine, data = report["machine"], report["data"]
    versions = (f"{name} {number}" for name, number in machine["versions"].items())
    shares = (f"{kind.replace('_', ' ')} {share:.0%}" for kind, share in data["make_up"].items())
    sizes = (f"{key} {data[key]:,}" for key in ("documents", "characters", "bytes"))
    return (
        f"machine   {machine['cpu']}, {machine['cores']} cores, {machine['system']}\n"
        f"versions  {', '.join(versions)}\n"
        f"data      {', '.join(sizes)}\n"
        f"make-up   {', '.join(shares)}\n"
        f"passes    {report['warmup']} to warm up and {report['repeat']} timed, on one thread; "
        "each encodes every document\n"
        "          Engines remember words, so the first pass is nearest to unseen text.\n"
    )


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.3f} ms"


_ROWS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "tokenizer": ("", visible),
    "engine": ("engine", str),
    "vocab_size": ("vocabulary", "{:,}".format),
    "first_seconds": ("latency, first pass", _milliseconds),
    "mean_seconds": ("latency, mean", _milliseconds),
    "median_seconds": ("latency, median", _milliseconds),
    "best_seconds": ("latency, best", _milliseconds),
    "characters_per_second": ("characters a second", "{:,.0f}".format),
    "bytes_per_second": ("bytes a second", "{:,.0f}".format),
    "tokens_per_second": ("tokens a second", "{:,.0f}".format),
    "tokens": ("tokens", "{:,}".format),
    "tokens_per_character": ("tokens a character", "{:.3f}".format),
    # Rounded down, so that 100% means every document.
    "round_trip": ("exact round trips", lambda share: f"{math.floor(share * 1000) / 1000:.1%}"),
    "peak_memory_bytes": ("peak memory", lambda size: f"{size / 10**6:,.0f} MB"),
}


def _table(results: list[Metrics]) -> str:
    """Return a column for each tokenizer."""
    rows = [[label, *(show(one[key]) for one in results)] for key, (label, show) in _ROWS.items()]
    return "".join(f"{line}\n" for line in table(rows))


def machine() -> Metrics:
    """Describe the processor, the system and the versions of the libraries."""
    cpuinfo = Path("/proc/cpuinfo")
    model = (
        re.search(r"^model name\s*: (.+)", cpuinfo.read_text(), re.M) if cpuinfo.exists() else None
    )
    libraries = {name: version(name) for name in ("tokenmill", "gigatoken", "tokenizers")}
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": os.cpu_count(),
        "system": platform.system(),
        "versions": {"python": platform.python_version(), **libraries},
    }


def describe(texts: list[str]) -> Metrics:
    """Return the size of the texts, and each kind of character's share of them."""
    kinds = dict.fromkeys(_KINDS, 0)
    for character, count in Counter("".join(texts)).items():
        kinds[_kind(character)] += count
    characters = sum(kinds.values())
    return {
        "documents": len(texts),
        "characters": characters,
        "bytes": _size(texts),
        "make_up": {kind: count / characters for kind, count in kinds.items()},
    }


def _size(texts: list[str]) -> int:
    from tokenmill.tokenizer.arrays import utf8

    return sum(len(utf8(text)) for text in texts)


def _kind(character: str) -> str:
    if character.isspace():
        return "whitespace"
    letters = "ascii_letters" if character.isascii() else "other_letters"
    major = unicodedata.category(character)[0]
    return {"L": letters, "M": letters, "N": "digits"}.get(major, "other")


def measure(tokenizer: "Tokenizer", texts: list[str], warmup: int, repeat: int) -> Metrics:
    """Time a tokenizer in a process of its own, so that it shares no cache or peak of memory."""
    # A process that was forked or spawned from this one would start with this one's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_measure, tokenizer, texts, warmup, repeat).result()


def _measure(tokenizer: "Tokenizer", texts: list[str], warmup: int, repeat: int) -> Metrics:
    # The engines are built on first use, which is part of loading and not of encoding.
    tokenizer._codec.load()
    passes = [_time_pass(tokenizer, texts) for _ in range(warmup + repeat)]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    tokens = intact = 0
    for text in texts:
        ids = tokenizer.encode(text)
        tokens += len(ids)
        intact += tokenizer.decode(ids) == text
    return {
        "engine": tokenizer.engine,
        "vocab_size": tokenizer.vocab_size,
        **speeds(passes, warmup, texts, tokens),
        "round_trip": intact / len(texts),
        "peak_memory_bytes": peak if sys.platform == "darwin" else peak * 1024,
    }


def _time_pass(tokenizer: "Tokenizer", texts: list[str]) -> float:
    start = time.perf_counter()
    for text in texts:
        tokenizer.encode(text)
    return time.perf_counter() - start


def speeds(passes: list[float], warmup: int, texts: list[str], tokens: int) -> Metrics:
    """Latencies, and the rates of the median pass after the warm-up."""
    timed = passes[warmup:]
    median, characters = statistics.median(timed), sum(map(len, texts))
    return {
        "first_seconds": passes[0],
        "mean_seconds": statistics.fmean(timed),
        "median_seconds": median,
        "best_seconds": min(timed),
        "characters_per_second": characters / median,
        "bytes_per_second": _size(texts) / median,
        "tokens_per_second": tokens / median,
        "tokens": tokens,
        "tokens_per_character": tokens / characters,
    }
