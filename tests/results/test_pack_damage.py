"""A damaged pack gives an error or the right rows, never other rows."""

import random
import shutil

import pytest
from typer.testing import CliRunner

from support import made
from support.made import documents
from tokenmill import Packed, TokenmillError
from tokenmill.cli import app
from tokenmill.settings.packs import Pack
from tokenmill.storage import tables

DOCS = documents("a", 40, 16, top=60_000) + documents("chat", 20, 16)


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    root, mix = tmp_path_factory.mktemp("damage"), {"a": 1, "chat": 1}
    packs = {f"seed{n}": Pack(sequence_length=16, mix=mix, tokens=400, seed=n) for n in (0, 1)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "GROUP_VALUES", 5 * 16)
        made.run(root, made.make_bins(root, DOCS, parts=2, vocab_size=60_001, pack=packs))
    return root / "packed"


@pytest.fixture(params=["checksums", "release 1"])
def pack(request, packs, tmp_path):
    copy = shutil.copytree(packs / "seed0", tmp_path / "copy")
    if request.param == "release 1":
        (copy / "checksums.json").unlink()
    return copy


def batches(pack):
    """From the end, as after a resume: an earlier file's error must not hide a wrong row."""
    packed = Packed(pack, batch_size=1)
    for index in reversed(range(len(packed))):
        yield {name: array.tolist() for name, array in packed[index].items()}


def verify(pack):
    done = CliRunner().invoke(app, ["verify", str(pack)], catch_exceptions=False)
    return done.exit_code, done.stdout


@pytest.mark.parametrize(
    ("pack", "name"),
    [
        *(("checksums", name) for name in ("train/00000.parquet", "pack.json", "checksums.json")),
        *(("release 1", name) for name in ("train/00000.parquet", "pack.json")),
    ],
    indirect=["pack"],
)
def test_no_flipped_bit_gives_a_wrong_row(pack, name):
    path, right, rng = pack / name, list(batches(pack)), random.Random(0)
    data, refused = path.read_bytes(), 0
    for _ in range(120):
        flipped = bytearray(data)
        flipped[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        path.write_bytes(flipped)
        try:
            for found, expected in zip(batches(pack), right, strict=True):
                assert found == expected
        except TokenmillError:
            refused += 1
    assert refused > 20


def test_a_renamed_mask_column_is_noticed(pack):
    path = pack / "train/00000.parquet"
    path.write_bytes(path.read_bytes().replace(b"assistant_masks", b"assistant_maskr"))
    with pytest.raises(TokenmillError, match=r"00000\.parquet"):
        Packed(pack)[0]


def test_an_old_state_never_gets_the_rows_of_a_run_that_was_killed(packs, pack):
    state = Packed(pack).state_after(Packed(pack)[0])
    shutil.copytree(packs / "seed1/train", pack / "train", dirs_exist_ok=True)
    with pytest.raises(TokenmillError, match="let the run that writes it finish"):
        Packed(pack, state=state)[0]


def test_verify_takes_a_copied_pack(pack):
    code, output = verify(pack)
    assert code == 0 and ("Not checked" in output) != (pack / "checksums.json").exists()
    shutil.copy(pack / "train/00000.parquet", pack / "train/00001.parquet")
    shutil.move(pack / "train/00000.parquet", pack / "train/old.parquet")
    (pack / "tokenizer/tokenizer.json").write_text("{}")
    assert verify(pack) == (
        1,
        "changed: tokenizer/tokenizer.json\nmissing: train/00000.parquet\n"
        "changed: train/00001.parquet\nextra: train/old.parquet\n",
    )
