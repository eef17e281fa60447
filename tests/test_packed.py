import hashlib
import json
import pickle
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest

from support import made
from support.made import documents
from tokenmill.errors import TokenmillError
from tokenmill.packed import Packed
from tokenmill.settings.packs import Pack
from tokenmill.storage import tables

LENGTH = 24
DOCS = documents("a", 300) + documents("chat", 100, LENGTH)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("packed")
    packs = {
        "base": Pack(sequence_length=LENGTH),
        "reseeded": Pack(sequence_length=LENGTH, seed=1),
        "sft": Pack(sequence_length=LENGTH, mode="fit", mix={"chat": 1}),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "GROUP_VALUES", 10 * LENGTH)
        made.run(root, made.make_bins(root, DOCS, parts=4, pack=packs))
    return root


@pytest.fixture
def base(root):
    return root / "packed/base"


def plain(batches):
    return [{name: array.tolist() for name, array in batch.items()} for batch in batches]


def expected(number, row):
    used = sum(row["seq_lengths"])
    positions = [at for size in (*row["seq_lengths"], LENGTH - used) for at in range(size)]
    masks = row.get("assistant_masks", [1] * LENGTH)
    labels = [
        id if at < used and positions[at] and masks[at] else -100
        for at, id in enumerate(row["input_ids"])
    ]
    ids = row["input_ids"]
    return {"input_ids": ids, "labels": labels, "position_ids": positions, "row": number}


@pytest.mark.parametrize("pack", ["base", "sft"])
@pytest.mark.parametrize("split", ["train", "validation"])
def test_rows_and_batches_are_those_of_the_files(root, pack, split):
    rows = [expected(*pair) for pair in enumerate(made.rows(root, split, pack))]
    path = root / "packed" / pack / split
    assert plain(Packed(path)) == rows
    for size in (1, 3, len(rows)):
        parts = [rows[at : at + size] for at in range(0, len(rows) - size + 1, size)]
        batches = [{name: [row[name] for row in part] for name in part[0]} for part in parts]
        assert plain(Packed(path, batch_size=size)) == batches


def test_it_is_a_sequence_that_knows_its_tokenizer(root, base):
    packed = Packed(str(base))
    assert packed[-1]["row"] == packed[np.int64(len(packed) - 1)]["row"] == len(packed) - 1
    with pytest.raises(IndexError):
        packed[len(packed)]
    assert {array.dtype.name for array in packed[0].values()} == {"int64"}
    assert (packed.vocab_size, packed.sequence_length) == (258, LENGTH)
    assert (packed.eos_id, packed.pad_id) == (made.EOS, made.PAD)
    digest = hashlib.sha256((root / "tokenizer/tokenizer.json").read_bytes()).hexdigest()
    assert packed.tokenizer_sha256 == digest
    assert plain(pickle.loads(pickle.dumps(packed))) == plain(packed)


@pytest.mark.parametrize("seed", range(15))
def test_resuming_continues_an_unbroken_run_whatever_the_ranks(base, seed):
    rng = random.Random(seed)
    unbroken = [row["input_ids"].tolist() for row in Packed(base)]
    seen, state = [], None
    for stop in [rng.randint(1, 4), rng.randint(1, 4), None]:
        size, world = rng.randint(1, 4), rng.randint(1, 4)
        options = {"batch_size": size, "world_size": world, "state": state}
        ranks = [Packed(base, rank=rank, **options) for rank in range(world)]
        for step in list(zip(*ranks, strict=True))[:stop]:
            seen += [row for batch in step for row in batch["input_ids"].tolist()]
        (saved,) = {json.dumps(r.state_after(b)) for r, b in zip(ranks, step, strict=True)}
        state = json.loads(saved)
    assert seen == unbroken[: len(seen)]
    assert len(unbroken) - len(seen) < size * world
    assert list(Packed(base, batch_size=size, world_size=world, state=state)) == []


def test_resuming_a_copy_does_not_read_what_it_skips(base, tmp_path):
    packed = Packed(base)
    state = packed.state_after(packed[-3])
    shutil.copytree(base, tmp_path / "copy")
    for path in sorted((tmp_path / "copy/train").iterdir())[:-1]:
        path.write_bytes(b"")
    assert plain(Packed(tmp_path / "copy", state=state)) == plain(packed)[-2:]
    with pytest.raises(TokenmillError, match=r"00000\.parquet cannot be read"):
        Packed(tmp_path / "copy")[0]


def test_a_state_from_other_data_is_refused(root, base):
    state = Packed(base).state_after(Packed(base)[0])
    for other in (root / "packed/reseeded", base / "validation"):
        with pytest.raises(TokenmillError, match="other data"):
            Packed(other, state=state)
    for broken in ({}, {"row": 1}, state | {"row": -1}, state | {"row": 10**9}):
        with pytest.raises(TokenmillError, match="not a state"):
            Packed(base, state=broken)


def test_numpy_integers_give_a_plain_state(base):
    size, rank, ranks = np.array([2, 1, 2])
    packed = Packed(base, batch_size=size, rank=rank, world_size=ranks)
    state = packed.state_after(packed[0])
    assert json.loads(json.dumps(state))["row"] == 4
    assert Packed(base, state=state | {"row": np.int64(4)})[0]["row"] == 4


def test_mistakes_are_named(base, tmp_path):
    with pytest.raises(TokenmillError, match="rank must be"):
        Packed(base, rank=2, world_size=2)
    with pytest.raises(TokenmillError, match="batch_size must be"):
        Packed(base, batch_size=0)
    with pytest.raises(TokenmillError, match="not in one of this loader's batches"):
        Packed(base, world_size=2).state_after(Packed(base, rank=1, world_size=2)[0])
    copy = shutil.copytree(base, tmp_path / "copy")
    shutil.copy(copy / "validation/00000.parquet", copy / "train/00000.parquet")
    with pytest.raises(TokenmillError, match=r"rows, but pack\.json says"):
        Packed(copy)[0]
    (copy / "train/00001.parquet").unlink()
    with pytest.raises(TokenmillError, match=r"00001\.parquet is missing"):
        Packed(copy)


def test_it_does_not_import_torch(base):
    code = "import sys; from tokenmill.packed import Packed; Packed(sys.argv[1])[0]; "
    subprocess.run([sys.executable, "-c", code + "exit('torch' in sys.modules)", base], check=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_under_a_data_loader_with_workers(base):
    torch = pytest.importorskip("torch")
    options = {"batch_size": 3, "rank": 1, "world_size": 2}
    packed = Packed(base, **options)
    unbroken = plain(packed)
    batches = list(torch.utils.data.DataLoader(packed, batch_size=None, num_workers=2))
    assert isinstance(batches[0]["input_ids"], torch.Tensor)
    assert plain(batches) == unbroken
    assert plain(Packed(base, state=packed.state_after(batches[4]), **options)) == unbroken[5:]
    collated = torch.utils.data.DataLoader(Packed(base), batch_size=4, drop_last=True)
    assert plain(collated) == plain(Packed(base, batch_size=4))


def test_a_transformers_model_keeps_the_documents_of_a_row_apart(root):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    torch.set_num_threads(1)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=258, num_hidden_layers=1, use_cache=False, initializer_range=1.0, **sizes
    )
    model = transformers.LlamaForCausalLM(config)
    rows = made.rows(root, pack="base")
    number = next(at for at, row in enumerate(rows) if len(row["seq_lengths"]) > 2)
    batch = Packed(root / "packed/base", batch_size=1)[number]
    batch = {name: torch.from_numpy(array) for name, array in batch.items()}
    pieces = batch["input_ids"].split(rows[number]["seq_lengths"], dim=1)
    apart = torch.cat([model(piece).logits for piece in pieces], dim=1)
    torch.testing.assert_close(model(**batch).logits, apart, atol=1e-3, rtol=1e-3)
