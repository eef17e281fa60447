"""MinHash signatures of texts, and deciding by them which documents stay."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tokenmill.settings.selection import BAND_VALUES, BANDS, SHINGLE_WORDS, SIGNATURE_VALUES
from tokenmill.storage.ragged import Array
from tokenmill.tokenizer.kernels.jit import ABSENT, helper, kernel
from tokenmill.tokenizer.kernels.ngrams import BASE

# Three quarters. Texts with a similarity of 0.5 get this far once in 10^15 pairs, and those with
# one of 0.9 fail to once in 10^12.
LEAST_AGREEING = 192
# A bucket with this many members is crowded.
CROWD = 32


class Buckets(NamedTuple):
    """The documents that stay, in linked lists. Buckets with the same first document share one."""

    stays: Array  # for each document
    heads: Array  # for each document, the last member of its list
    members: Array  # for each member: its document times `BANDS` plus its band, and the one before


class SignatureFile(NamedTuple):
    """A file of signatures, with a cache. A mapped file would stay in the job's memory."""

    descriptor: int
    cache: Array
    cached: Array  # the document in each row of the cache


@kernel
def hash_shingles(words: Array) -> None:
    """Replace each word's hash by that of the shingle which starts there. It is always odd."""
    for at in range(len(words) - SHINGLE_WORDS + 1):
        value = 0
        for index in range(SHINGLE_WORDS):
            value = value * BASE + words[np.uint64(at + index)]
        words[at] = _mixed(value) | 1


@kernel
def sign(
    halves: Array, offsets: Array, factors: Array, least: Array, signatures: Array, keys: Array
) -> None:
    """Fill in the signature and the band keys of each text. `least` is scratch space.

    `halves` has each shingle's hash as two 32-bit numbers, so that the loop gets 32-bit lanes. A
    signature keeps one byte of each minimum. The keys are of the first minima, in full.
    """
    for text in range(len(offsets) - 1):
        last = offsets[text + 1] - SHINGLE_WORDS
        for index in range(SIGNATURE_VALUES):
            least[index] = 0xFFFFFFFF
        # Four shingles at a time spare most of the loads and stores. The last one may repeat.
        for at in range(offsets[text], last + 1, 4):
            a, b = _pair(halves, at), _pair(halves, min(at + 1, last))
            c, d = _pair(halves, min(at + 2, last)), _pair(halves, min(at + 3, last))
            for index in range(SIGNATURE_VALUES):
                factor = factors[index]
                first = min(_permuted(a, factor), _permuted(b, factor))
                second = min(_permuted(c, factor), _permuted(d, factor))
                least[index] = min(least[index], first, second)
        for index in range(SIGNATURE_VALUES):
            signatures[text, index] = _mixed(int(least[index])) & 0xFF
        for band in range(BANDS):
            key = 0
            for index in range(band * BAND_VALUES, (band + 1) * BAND_VALUES):
                key = _mixed(key + int(least[index]))
            keys[text, band] = key


@helper
def _pair(halves: Array, at: int) -> tuple[int, int]:
    return halves[2 * at], halves[2 * at + 1]


@helper
def _mixed(value: int) -> int:
    value = (value ^ value >> 32 & 0xFFFFFFFF) * BASE
    return value ^ value >> 32 & 0xFFFFFFFF


@helper
def _permuted(shingle: tuple[int, int], factor: int) -> np.uint32:
    """Both halves count: with 32 bits alone, many short texts of a large corpus would collide."""
    return np.uint32(shingle[0] * factor + shingle[1])


@kernel
def settle(
    links: Array,
    starts: Array,
    signatures: Array,
    ceiling: int,
    floor: int,
    buckets: Buckets,
    used: int,
    file: SignatureFile,
    pread: Callable[[int, int, int, int], int],
    found: Array,
) -> int:
    """Decide in order on the documents with these `signatures`, and return the members now used.

    The links of the `i`th are from `starts[i]` on. Each has the document, the first of its bucket,
    and the band. Only a document below `ceiling` can be a match, and one that stays joins only the
    buckets that start from `floor` on. `found[i]` gets the match and how many values agree with
    it, where 0 stands for an exact copy and `ABSENT` for no match.
    """
    for index in range(len(starts) - 1):
        own, signature = links[starts[index] : starts[index + 1]], signatures[index]
        document = own[0, 0]
        buckets.heads[document] = ABSENT
        match, agreeing, crowded = min(document, ceiling), ABSENT, 0
        for link in range(len(own)):
            first, band = own[link, 1], own[link, 2]
            if band == BANDS:
                if first < document and buckets.stays[first]:
                    match, agreeing = first, 0
                    break
                continue
            candidate, member, size = first, _member(buckets, buckets.heads[first], band), 0
            while True:
                if candidate < match and buckets.stays[candidate]:
                    count = _agreeing(signature, file.cache[_fetch(file, pread, candidate)])
                    if count >= LEAST_AGREEING:
                        match, agreeing = candidate, count
                if member == ABSENT:
                    break
                candidate, size = buckets.members[member, 0] // BANDS, size + 1
                member = _member(buckets, buckets.members[member, 1], band)
            # The link's document is known by now, so its column can hold the bucket's size.
            own[link, 0], crowded = size, crowded + (size >= CROWD)
        found[index, 0], found[index, 1] = match, agreeing
        buckets.stays[document] = agreeing == ABSENT
        # Boilerplate would make buckets grow without end, and the time with their square. The more
        # of a document's buckets are crowded, the fewer other ways there are to find it, so the
        # more room it gets. That lets in a page that is all template, however late it comes.
        for link in range(len(own) if agreeing == ABSENT else 0):
            size, first, band = own[link, 0], own[link, 1], own[link, 2]
            if band < BANDS and floor <= first < document and size < CROWD * (1 + crowded):
                buckets.members[used, 0] = document * BANDS + band
                buckets.members[used, 1] = buckets.heads[first]
                buckets.heads[first], used = used, used + 1
    return used


@helper
def _member(buckets: Buckets, member: int, band: int) -> int:
    """Return the next member in this band, from `member` on."""
    while member != ABSENT and buckets.members[member, 0] % BANDS != band:
        member = buckets.members[member, 1]
    return member


@helper
def _fetch(file: SignatureFile, pread: Callable[[int, int, int, int], int], document: int) -> int:
    """Return the row of the cache that has this document's signature."""
    slot = document % len(file.cached)
    row = file.cache[slot]
    if file.cached[slot] != document:
        if pread(file.descriptor, row.ctypes.data, len(row), document * len(row)) != len(row):
            raise OSError("A scratch file of signatures cannot be read.")
        file.cached[slot] = document
    return slot


@helper
def _agreeing(one: Array, other: Array) -> int:
    count = np.int16(0)
    for index in range(SIGNATURE_VALUES):
        count = np.int16(count + (one[index] == other[index]))
    return int(count)
