"""The fill-in-the-middle layout, against `tokenizers` on the spelt-out string."""

import json

import numpy as np
import pytest
import tokenizers

from support.awkward_text import awkward_texts
from support.observe import RELEASE_1 as HERE
from tokenmill.storage.ragged import Ragged, offsets_of
from tokenmill.tokenizer import fim
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder

# Any three special tokens will do.
NAMES = ("<|doc|>", "<|q|>", "<|assistant|>")
TEXTS = [text for text in awkward_texts(5, 400, 10) if "<|" not in text]


@pytest.fixture(scope="module", params=["fast", "reference"])
def encoder(request):
    found = Encoder(Definition.load(HERE / "stored/tokenizer"), request.param)
    assert found.engine == request.param
    return found


def tokens_of(encoder):
    return fim.FimTokens.named(NAMES, encoder.definition.specials)


def encode(encoder, texts, training, share):
    tokens = tokens_of(encoder)
    before = encoder.bytes_by_backend.copy()
    found = fim.encode(Ragged.from_texts(texts), training, share, 7, tokens, encoder.encode)
    done = encoder.bytes_by_backend - before
    # Rows with a disputed code point go to the reference even under the fast engine.
    assert done["gigatoken" if encoder.engine == "fast" else "reference"] > 0.5 * done.total()
    return found


def spelt_out(text, share):
    data = text.encode()
    cuts = fim.cut_points(memoryview(data), share, 7)
    if cuts is None:
        return text
    prefix, middle, suffix = data[: cuts[0]], data[cuts[0] : cuts[1]], data[cuts[1] :]
    return NAMES[0] + prefix.decode() + NAMES[2] + suffix.decode() + NAMES[1] + middle.decode()


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_the_ids_are_those_of_the_prompt_and_decode_to_the_document(encoder, share):
    reference = tokenizers.Tokenizer.from_str(json.dumps(encoder.definition.json))
    training = np.arange(len(TEXTS)) % 5 > 0
    ids, counts = encode(encoder, TEXTS, training, share)
    for index, text in enumerate(TEXTS):
        prompt = spelt_out(text, share if training[index] else 0)
        assert ids.row(index).tolist() == reference.encode(prompt).ids
        assert counts[index] == len(ids.row(index)) - 3 * (prompt != text)
    assert fim.decode(ids, tokens_of(encoder), encoder.decode).texts() == TEXTS


def test_a_control_token_in_the_text_stays_text(encoder):
    texts = [f"{NAMES[0]}a{NAMES[2]}b{NAMES[1]}c"]
    ids, _ = encode(encoder, texts, np.ones(1, bool), 1)
    assert np.isin(ids.values, tokens_of(encoder)).sum() == 3
    assert fim.decode(ids, tokens_of(encoder), encoder.decode).texts() == texts


def test_the_share_and_the_cuts_are_even():
    texts = [memoryview(f"{number:09d}".encode()) for number in range(20_000)]
    cuts = [pair for text in texts if (pair := fim.cut_points(text, 0.3, 1))]
    assert len(cuts) / len(texts) == pytest.approx(0.3, abs=0.01)
    assert np.bincount(np.ravel(cuts)) / len(cuts) == pytest.approx([0.2] * 10, abs=0.02)
    assert cuts != list(filter(None, (fim.cut_points(text, 0.3, 2) for text in texts)))


def test_a_row_with_misplaced_controls_is_not_rearranged():
    rows = [[1, 9, 2, 8, 3, 7], [9, 1, 3, 2], [1, 9, 3, 8], [1, 9, 3, 8, 2, 7], [], [1, 3, 2]]
    ragged = Ragged(np.concatenate(rows).astype(np.uint16), offsets_of(list(map(len, rows))))
    found = fim.decode(ragged, fim.FimTokens(1, 2, 3), lambda ids: ids)
    assert [found.row(at).tolist() for at in range(6)] == [*rows[:3], [9, 7, 8], [], []]
