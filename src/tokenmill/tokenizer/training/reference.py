"""Training through the `tokenizers` library, for the samples that it gets right in good time."""

import json
from collections.abc import Callable, Iterable

import numpy as np
from tokenizers import Tokenizer, decoders, pre_tokenizers, trainers

from tokenmill.errors import TokenmillError
from tokenmill.storage.ragged import Array, Ragged
from tokenmill.tokenizer import components
from tokenmill.tokenizer.training.trainer import BaseTrainer, Learned

# The library's pair counts are signed 32-bit numbers that wrap around silently.
MAX_PAIR_COUNT = 2**31 - 1
# Its time grows with the square of a pre-token's bytes, and is some seconds at this many.
MAX_PRETOKEN = 100_000
_PROBE = 256
_NFC_GROWTH = 3  # NFC at most triples the bytes of a text.


def learn(batches: Callable[[], Iterable[Ragged]], ours: BaseTrainer) -> Learned:
    """Learn the vocabulary and the merges. `batches` is called for each pass over the texts."""
    settings = ours.settings
    # Without the added tokens, which would be cut out of the training text.
    tokenizer = components.splitter(
        components.normalizer(settings.normalizer), ours.pre_tokenizer()
    )
    _check_sample(batches, tokenizer)
    trainer = trainers.BpeTrainer(
        vocab_size=ours.size,
        min_frequency=settings.min_frequency,
        special_tokens=ours.first_tokens(),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet() if settings.oov == "split" else [],
        show_progress=False,
    )
    tokenizer.train_from_iterator((text for batch in batches() for text in batch.texts()), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return Learned(model["vocab"], model["merges"])


def _check_sample(batches: Callable[[], Iterable[Ragged]], tokenizer: Tokenizer) -> None:
    size = 0
    for batch in batches():
        size += len(batch.values)
        for row in np.flatnonzero(batch.lengths > MAX_PRETOKEN):
            _check_pretokens(batch.row(int(row)), tokenizer)
    if size * (_NFC_GROWTH if tokenizer.normalizer else 1) > MAX_PAIR_COUNT:
        _check_pair_counts(batches(), tokenizer)


def _check_pretokens(text: Array, tokenizer: Tokenizer) -> None:
    """Refuse an overlong pre-token. Splitting is slow, so probe at steps that none fits between."""

    def split(start: int, stop: int) -> list[str]:
        window = text[max(start, 0) : stop].tobytes().decode(errors="ignore")
        return [piece for piece, _ in tokenizer.pre_tokenizer.pre_tokenize_str(window)]

    for start in range(0, len(text), MAX_PRETOKEN - _PROBE):
        # Out of its context, the inside of one pre-token may still fall into a few pieces.
        if len(split(start, start + _PROBE)) > 4:
            continue
        longest = max(split(start - MAX_PRETOKEN, start + MAX_PRETOKEN + _PROBE), key=len)
        if len(longest) > MAX_PRETOKEN:
            beginning = decoders.ByteLevel().decode([longest[:20]])
            raise TokenmillError(
                f"engine: reference cannot train on this sample in good time: a run of over "
                f"{MAX_PRETOKEN:,} bytes ({beginning!r}...) is one pre-token. Use engine: fast."
            )


def _check_pair_counts(batches: Iterable[Ragged], tokenizer: Tokenizer) -> None:
    """Refuse counts that may overflow. No pair is more frequent than the bytes where it meets."""
    counts = np.zeros(1 << 16, np.int64)
    step = 1 << 22
    for batch in batches:
        if tokenizer.normalizer:
            batch = Ragged.from_texts(list(map(tokenizer.normalizer.normalize_str, batch.texts())))
        for start in range(0, len(batch.values), step):
            part = batch.values[start : start + step + 1].astype(np.uint16)
            counts += np.bincount(part[:-1] << 8 | part[1:], minlength=len(counts))
        if counts.max() > MAX_PAIR_COUNT:
            raise TokenmillError(
                f"engine: reference cannot train on this sample: the bytes "
                f"{int(counts.argmax()).to_bytes(2)!r} occur more often than its 32-bit counts "
                "can hold. Use engine: fast, or lower the budgets."
            )
