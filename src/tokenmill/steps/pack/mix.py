"""Finding where in its order each register of a pack starts and stops."""

import math
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

import numpy as np

from tokenmill.errors import TokenmillError
from tokenmill.steps.pack import limits
from tokenmill.steps.pack.draw import Cursor, Draw, Keys, Sizes, read_measured, splitmix
from tokenmill.steps.pack.plan import PackPlan, for_each_pack
from tokenmill.steps.pack.specs import MixSpec
from tokenmill.storage.ragged import Array
from tokenmill.tasks import TaskContext, step

# The search for a cut first counts the tokens by so many leading bits of their key.
_BITS = 16


@step(for_each_pack(PackPlan.mixes), stage="pack", version=2)
def mix_pack(context: TaskContext, spec: MixSpec) -> dict[str, Draw]:
    """Find where in its order each register starts and stops."""
    pack, paths = context.task.wildcards["pack"], context.inputs("lengths")
    measured = list(zip(paths, context.results("sizes", Sizes), strict=True))
    names = dict.fromkeys(name for _, sizes in measured for name in sizes)
    orders = {name: _Order(name, measured) for name in names}
    starts = {name: _start(context, spec, name) for name in orders}
    passed = {name: order.tokens_before(starts[name]) for name, order in orders.items()}
    sizes = {name: order.size for name, order in orders.items()}
    unseen = {name: order.tokens_in(0) - passed[name] for name, order in orders.items()}
    quotas = quotas_of(pack, spec.weights, spec.tokens, sizes, unseen)
    earlier = {name: order.seen + passed[name] for name, order in orders.items()}
    for name, quota in quotas.items():
        limits.check_epochs(pack, name, earlier[name] + quota, sizes[name])
    # A result in S3 has no limit, and each job keeps only its own files on a disk.
    if not context.store.in_s3:
        folders = [paths[0].parents[1], context.store.root / "packed" / pack]
        needed = spec.footprint.bytes(sum(quotas.values()))
        limits.check_disk(pack, needed, limits.room_to_write(folders))
    draws = {name: Draw(start, start, earlier[name]) for name, start in starts.items()}
    for name, quota in quotas.items():
        stop = orders[name].cursor_after(passed[name] + quota)
        epochs = map(orders[name].tokens_in, range(stop.epoch + 1))
        edges = [min(tokens, quota) for tokens in accumulate(epochs, initial=0)]
        draws[name] = Draw(starts[name], stop, earlier[name], edges if spec.skips_seen else [])
    return draws


def _start(context: TaskContext, spec: MixSpec, register: str) -> Cursor:
    if register not in spec.continues:
        return Cursor()
    task = spec.continues[register]
    return (context.result(task, dict[str, Draw])[register] if task else Draw()).stop


def quotas_of(
    pack: str,
    mix: dict[str, float],
    tokens: int | None,
    sizes: dict[str, int],
    left: dict[str, int],
) -> dict[str, int]:
    """Return the tokens that each register is to give. Of its `sizes`, `left` are unseen."""
    named = mix or {register: size for register, size in sizes.items() if size}
    for register in named or sizes:
        if not sizes[register]:
            raise TokenmillError(
                f"pack.{pack}: the register `{register}` has no training document that "
                "this pack can hold. Take it out of `mix`, or check its files and, for chat "
                "in `fit` mode, `sequence_length`."
            )
    # Through `str`, so that 0.1 and 0.3 mean just what 1 and 3 do.
    weights = {register: Fraction(str(weight)) for register, weight in named.items()}
    if tokens is not None:
        unit = Fraction(tokens) / sum(weights.values())
    else:
        unseen = {name: left[name] for name in weights if left[name] > 0}
        if unseen and not mix:
            return unseen
        if spent := weights.keys() - unseen.keys():
            raise TokenmillError(
                f"pack.{pack}: the packs before it have drawn all of `{min(spent)}`. "
                "Give them fewer `tokens`, or give this one `tokens` to go on into repeats."
            )
        unit = min(unseen[register] / weight for register, weight in weights.items())
    return {register: math.ceil(unit * weight) for register, weight in weights.items()}


class _Order:
    """One register's endless order of documents, read from the files of their lengths."""

    def __init__(self, register: str, measured: list[tuple[Path, Sizes]]) -> None:
        self._register = register
        self._paths = [path for path, sizes in measured if register in sizes]
        parts = (Counter(dict(sizes.get(register, ()))) for _, sizes in measured)
        self._tokens = sum(parts, Counter[int]())
        self.size = self._tokens.total()  # the tokens of a whole epoch
        self.seen = sum(times * tokens for times, tokens in self._tokens.items())

    def tokens_in(self, epoch: int) -> int:
        """Count an epoch's tokens, without the documents that sit it out."""
        return sum(tokens for times, tokens in self._tokens.items() if times <= epoch)

    def tokens_before(self, place: Cursor) -> int:
        """Count the tokens of the documents before this place."""
        keys = self._keys(place.epoch) if place.key else ()
        within = sum(int(lengths[some < np.uint64(place.key)].sum()) for some, lengths in keys)
        return sum(map(self.tokens_in, range(place.epoch))) + within

    def cursor_after(self, tokens: int) -> Cursor:
        """Find the first place that has at least so many tokens before it."""
        epoch, rest = 0, tokens
        while rest >= self.tokens_in(epoch):
            epoch, rest = epoch + 1, rest - self.tokens_in(epoch)
        if not rest:
            return Cursor(epoch)
        shift = np.uint64(64 - _BITS)
        histogram = np.zeros(1 << _BITS, np.int64)
        for keys, lengths in self._keys(epoch):
            np.add.at(histogram, keys >> shift, lengths.astype(np.int64))
        # The key lies in the bar where the sum reaches `rest`, or opens the next one in use.
        first = int(np.searchsorted(np.cumsum(histogram), rest))
        last = first + int(np.flatnonzero(histogram[first:])[:2].max())
        near: list[tuple[int, int]] = []
        for keys, lengths in self._keys(epoch):
            chosen = (keys >> shift >= first) & (keys >> shift <= last)
            near += zip(keys[chosen].tolist(), lengths[chosen].tolist(), strict=True)
        before = int(histogram[:first].sum())
        for key, length in sorted(near):
            if before >= rest:
                return Cursor(epoch, key)
            before += length
        return Cursor(epoch + 1)

    def _keys(self, epoch: int) -> Iterator[tuple[Keys, Array]]:
        for path in self._paths:
            for name, identities, lengths, times in read_measured(path):
                if name == self._register:
                    due = times <= epoch
                    yield splitmix(identities[due], np.array([epoch])), lengths[due]
