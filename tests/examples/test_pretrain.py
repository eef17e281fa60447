import json
import math
import random
import re
import runpy

import pytest
from tokenizers import Tokenizer, decoders, models

from support import made, mill
from support.made import EOS, Document
from tokenmill.settings.packs import Pack

torch = pytest.importorskip("torch")
torch.set_num_threads(1)  # on a busy machine its threads would spin, waiting for each other
example = runpy.run_path(str(mill.CHECKOUT / "examples/pretrain.py"))
WORDS = ["the", "mill", "grinds", "slowly", "über", "नदी"]


@pytest.fixture(scope="module", params=["concat", "fit"])
def pack(request, tmp_path_factory):
    """A pack of bytes, and the texts that were held out."""
    root, rng = tmp_path_factory.mktemp("pretrain"), random.Random(0)
    texts = [" ".join(rng.choices(WORDS, k=rng.randint(1, 5))) for _ in range(400)]
    docs = [
        Document(
            "a", "a.txt", row, (*text.encode(), EOS), split="train" if row > 9 else "validation"
        )
        for row, text in enumerate(texts)
    ]
    made.build(root, docs, Pack(sequence_length=48, mode=request.param))
    path = root / "packed/p/tokenizer/tokenizer.json"
    tokenizer = Tokenizer(models.BPE(json.loads(path.read_bytes())["model"]["vocab"], []))
    tokenizer.add_special_tokens(["<|endoftext|>", "<|pad|>"])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(path))
    return root / "packed/p", texts[:10]


def test_the_loss_falls(pack, capsys):
    example["main"]([str(pack[0]), "--steps", "30", "--heads", "1", "--learning-rate", "0.01"])
    bits = [float(text) for text in re.findall(r"([\d.]+) bits", capsys.readouterr().out)]
    assert bits[-1] < 0.6 * bits[0]


def test_bits_per_byte_pays_for_every_token_once(pack):
    folder, texts = pack
    model = example["GPT"](example["Packed"](folder), 32, 1)
    torch.nn.init.zeros_(model.tokens.weight)  # every token is then equally likely
    size = sum(len(text.encode()) for text in texts)
    found = example["bits_per_byte"](model, *example["validation_set"](folder, 100))
    assert found == pytest.approx(math.log2(258) * (size + len(texts)) / size)


def test_a_folder_that_is_no_pack_gets_one_line(tmp_path, capsys):
    with pytest.raises(SystemExit):
        example["main"]([str(tmp_path)])
    assert "has no pack.json" in capsys.readouterr().err
