"""A trial on the first documents of each register, for the settings that depend on the text.

It finds how much text a run will keep, and whether `decontaminate` is called for.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from tokenmill.cli.init.names import is_source_code
from tokenmill.cli.init.registers import Proposal
from tokenmill.corpus.batch import DocumentBatch, documents_of
from tokenmill.corpus.documents import DocumentStream, is_held_out, text_hashes, texts_of
from tokenmill.corpus.removed import digests
from tokenmill.corpus.source import Selection, Source
from tokenmill.settings import Settings
from tokenmill.settings.chat import ASSISTANT
from tokenmill.settings.selection import BANDS, FEWEST_WORDS, Decontamination
from tokenmill.settings.types import MB
from tokenmill.steps.sample import ConversationFilter
from tokenmill.steps.select.benchmarks import MOST_WORDS, build_index
from tokenmill.steps.select.scan import sign
from tokenmill.storage.ragged import Array, Ragged

DEFAULTS = Settings(name="", registers={})
_READ = 40 * MB  # of all training registers together, and of each other one
_PASSAGE = Decontamination(against=()).words
_LICENCE = re.compile(
    r"SPDX-License|Licensed under the|Permission is hereby granted|General Public License"
    r"|Redistribution and use in|All rights reserved|Project Gutenberg",
    re.IGNORECASE,
)
_CODE_LINE = re.compile(
    r"^\s*(?:def \w+\(|class \w+[(:]|import [\w.\"(]|from [\w.]+ import |#include|return\b)"
    r"|^\s*[\w.\[\]]+ [-+:]?= \S|(?:[{}]|[)\]\w];)\s*$"
)


@dataclass
class Trial:
    """What the first documents show."""

    validation: float = 0  # the share to hold out
    benchmarks: list[str] = field(default_factory=list)  # for `decontaminate`
    unsafe: dict[str, str] = field(default_factory=dict)  # other evaluation registers, with why
    # By training register: the documents that are trained on, and their share of its bytes.
    documents: dict[str, DocumentBatch] = field(default_factory=dict)
    shares: dict[str, float] = field(default_factory=dict)


def try_registers(registers: list[Proposal]) -> Trial:
    """Read the start of each register, and leave out of it what a run would."""
    total = sum(register.size for register in registers if register.use == "train")
    training, held_out = {}, {}
    for register in registers:
        if register.use == "train":
            most = max(_READ * register.size // total, MB)
            training[register.name] = _first_documents(register, most)
        else:
            held_out[register.name] = _first_documents(register, _READ)
    trial, stays = Trial(), {name: _is_learned(batch) for name, batch in training.items()}
    # A word and the space after it take three bytes or more, as a rule.
    room = 3 * MOST_WORDS
    for register in (each for each in registers if each.use == "evaluation"):
        if register.size > room:
            trial.unsafe[register.name] = "it is too large"
        elif isinstance(found := _contaminated(register, held_out[register.name], training), str):
            trial.unsafe[register.name] = found
        else:
            trial.benchmarks.append(register.name)
            room -= register.size
            for name, documents in found.items():
                stays[name][documents] = False
    is_first = _first_of_their_like(held_out | training)
    stays = {name: stays[name] & is_first[name] for name in training}
    hashed = {name: text_hashes(batch, DEFAULTS.seed) for name, batch in training.items()}
    trial.validation = _validation([hashed[name][stays[name]] for name in training], total)
    for name, batch in training.items():
        kept = batch.select(stays[name] & ~is_held_out(hashed[name], trial.validation))
        trial.documents[name], trial.shares[name] = kept, kept.size / max(batch.size, 1)
    return trial


def _first_documents(register: Proposal, most: int) -> DocumentBatch:
    paths = sorted(str(file.path) for file in register.files)
    selection = Selection(register.name, replace(register.options, on_bad_row="skip"))
    batches, size = [], 0
    for _, batch, _ in DocumentStream(selection, (Source(path, path, 0, "") for path in paths)):
        batches.append(batch)
        if (size := size + batch.size) >= most:
            break
    none = DocumentBatch(np.zeros(0, np.int64), Ragged.from_bytes([]))
    return documents_of(batches) if batches else none


def _is_learned(batch: DocumentBatch) -> Array:
    """Return for each document whether it has something to learn, as all plain text has."""
    if batch.turns is None:
        return np.ones(len(batch.rows), bool)
    return ConversationFilter({ASSISTANT: True})(batch)


def _contaminated(
    register: Proposal, benchmark: DocumentBatch, training: dict[str, DocumentBatch]
) -> dict[str, Array] | str:
    """Return each register's documents that quote the benchmark, or why not to look for them."""
    if not len(benchmark.rows):
        return "it has no documents"
    texts, rows = texts_of(benchmark, np.arange(len(benchmark.rows)) < 200)
    first = [str(view[:20_000], "utf-8", "ignore") for view in texts.views()]
    lines = [line for text in first for line in text.splitlines() if line.strip()]
    is_code = register.options.kind == "text" and (
        register.options.field.lower() == "code"
        or 4 * sum(bool(_CODE_LINE.search(line)) for line in lines) > len(lines)
    )
    if is_code or any(is_source_code(file.path) for file in register.files):
        return "it is code, whose licence headers would match"
    if any(map(_LICENCE.search, first)):
        return "it has licence notices, which would match"
    index, sizes, _ = build_index([(0, benchmark)], _PASSAGE)
    if sizes.max() < FEWEST_WORDS:
        return "its rows are too short to look for"
    found = {name: index.search(batch)[0] for name, batch in training.items() if len(batch.rows)}
    removes_much = any(5 * len(found[name]) > len(training[name].rows) for name in found)
    if removes_much and _shares_wording(first, rows.tolist()):
        return "its rows share a prompt or a template with the training text"
    return found


def _shares_wording(texts: list[str], rows: list[int]) -> bool:
    """Tell whether one passage is in a good part of the rows, as a system prompt would be."""
    passages = set()
    for row, text in zip(rows, texts, strict=True):
        words = re.findall(r"\w+", text.lower())
        runs = zip(*(words[start:] for start in range(_PASSAGE)), strict=False)
        passages |= {(row, hash(run)) for run in runs}
    most = max(Counter(run for _, run in passages).values(), default=0)
    return most >= max(len(set(rows)) / 4, 3)


def _first_of_their_like(batches: dict[str, DocumentBatch]) -> dict[str, Array]:
    """Tell which documents share no band with an earlier one. `dedup` keeps at least those."""
    keys = []
    for batch in batches.values():
        _, bands, signed = sign(batch)
        # What has no bands is compared by its digest.
        keys.append(np.repeat(digests(batch).view(np.uint64)[::2, None], BANDS, axis=1))
        keys[-1][signed] = bands[signed]
    firsts = np.zeros(sum(map(len, keys)), int)
    for band in np.concatenate(keys).T:
        firsts[np.unique(band, return_index=True)[1]] += 1
    masks = np.split(firsts == BANDS, np.cumsum(list(map(len, keys)))[:-1])
    return dict(zip(batches, masks, strict=True))


def _validation(registers: list[Array], size: int) -> float:
    """Return the least share that holds out some of each register, by its documents' hashes.

    Only a small corpus gets more than the default, and none loses all of a register.
    """
    if sum(map(len, registers)) < 10:
        return 0
    shares = [DEFAULTS.validation, *(each for each in (0.01, 0.02, 0.05, 0.1) if each * size < MB)]

    def registers_served(share: float) -> int:
        masks = (is_held_out(each, share) for each in registers)
        return sum(bool(mask.any() and not mask.all()) for mask in masks)

    return max(shares, key=registers_served)
