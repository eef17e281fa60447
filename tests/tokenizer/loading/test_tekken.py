"""Mistral's tekken.json, against `mistral-common`."""

import base64
import json

import pytest

from support.other_formats import assert_like_mistral_common
from tokenmill import Tokenizer, TokenmillError
from tokenmill.tokenizer.components import PATTERNS

# No merge leads to the first, and the last is past the vocabulary's size.
TOKENS = [*(bytes([byte]) for byte in range(256)), b"THE", b"th", b"aa", b"the", b"  ", b"ab"]


def write(folder, config=None, **keys):
    vocab = [
        {"rank": rank, "token_bytes": base64.b64encode(token).decode(), "token_str": None}
        for rank, token in enumerate(TOKENS)
    ]
    sizes = {"default_vocab_size": 24 + len(TOKENS) - 1, "default_num_special_tokens": 24}
    config = {"pattern": PATTERNS["o200k"], "version": "v7", **sizes, **(config or {})}
    (folder / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab} | keys))
    return folder / "tekken.json"


def test_the_ids_are_those_of_mistral_common(tmp_path):
    assert_like_mistral_common(write(tmp_path))
    names = enumerate(["<unk>", "<s>", "</s>", "[THINK]"])
    listed = [{"rank": rank, "token_str": name, "is_control": True} for rank, name in names]
    assert_like_mistral_common(write(tmp_path, special_tokens=listed))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"pattern": None}, r"not a whole tekken\.json .*config\.pattern"),
        ({"pattern": "(("}, "does not compile"),
        ({"pattern": r"\p{N}{1,3}+|\S|\s"}, "reads its pattern otherwise"),
        ({"default_vocab_size": 1000}, "one token for each id"),
        ({"default_vocab_size": 100}, "needs all bytes"),
    ],
)
def test_a_bad_file_is_named(config, message, tmp_path):
    with pytest.raises(TokenmillError, match=rf"tekken\.json: .*{message}"):
        Tokenizer.load(write(tmp_path, config))
