"""`verify --deep` on packs: right ones pass, and each kind of change to a row is found."""

import json
import random
import shutil

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import made, mill
from support.made import documents
from tokenmill.results.deep_export import wrong_export_ids
from tokenmill.results.deep_pack import wrong_pack_rows
from tokenmill.results.manifest import Manifest
from tokenmill.settings import Settings
from tokenmill.settings.packs import Pack

DOCS = documents("a", 90) + documents("b", 30) + documents("chat", 60)
PACKS = {
    "once": Pack(sequence_length=32),
    "fit": Pack(sequence_length=32, mix={"a": 1, "chat": 1}),
    "cut": Pack(sequence_length=16, mode="concat", mix={"b": 1, "chat": 1}, tokens=4000),
    "part": Pack(sequence_length=64, mode="fit", mix={"a": 1}, tokens=500),
    "rest": Pack(sequence_length=64, mode="fit", mix={"a": 1}, after="part"),
}


def build(root, docs, packs):
    layout = made.make_bins(root, docs, parts=2, pack=packs)
    made.run(root, layout)
    return layout.settings


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("deep")
    return root, build(root, DOCS, PACKS)


def problems_after(original, folder, pack, change, split="train"):
    root = shutil.copytree(original[0], folder / "copy")
    path = root / f"packed/{pack}/{split}/00000.parquet"
    table = pq.read_table(path)
    rows = table.to_pylist()
    change(rows)
    pq.write_table(pa.Table.from_pylist(rows, table.schema), path)
    return list(wrong_pack_rows(root, original[1]))


@pytest.mark.parametrize("seed", range(10))
def test_right_packs_pass(tmp_path, seed):
    rng, packs = random.Random(seed), {}
    # Long prompts, so that many rows have no label.
    docs = [
        doc._replace(masks=(*[0] * (len(doc.ids) - 1), doc.row % 2)) if doc.masks else doc
        for doc in DOCS
    ]
    for number in range(3):
        names = rng.sample(["a", "b", "chat"], rng.randint(1, 3))
        packs[f"p{number}"] = Pack(
            sequence_length=rng.choice([2, 3, 9, 50]) + 5 * ("chat" in names),
            mode=rng.choice(["concat", "fit"]),
            masks=rng.random() < 0.8,
            mix={name: rng.randint(1, 4) for name in names},
            tokens=rng.choice([300, 3000, *[None] * (not number)]),
            after=f"p{number - 1}" if number and rng.random() < 0.7 else None,
        )
    assert list(wrong_pack_rows(tmp_path, build(tmp_path, docs, packs))) == []


@pytest.mark.parametrize("release", ["release1", "release2"])
def test_stored_packs_pass(release):
    root = mill.CHECKOUT / "tests/releases" / release / "stored"
    settings = msgspec.convert(Manifest.load(root).settings, Settings)
    assert settings.pack and list(wrong_pack_rows(root, settings)) == []
    assert list(wrong_export_ids(root, settings)) == []


def bump(column, at=0, by=1):
    def change(rows):
        rows[1][column][at] += by

    return change


def flip_mask(rows):
    rows[1]["assistant_masks"][1] ^= 1


def change_padding(column):
    def change(rows):
        row = next(row for row in rows if sum(row["seq_lengths"]) < len(row["input_ids"]))
        row[column][-1] ^= 1

    return change


def move_boundary(rows):
    row = next(row for row in rows if len(row["seq_lengths"]) > 1 and row["seq_lengths"][1] > 1)
    row["seq_lengths"][0] += 1
    row["seq_lengths"][1] -= 1


CHANGES = {
    "id": bump("input_ids"),
    "length": bump("seq_lengths", -1, -1),
    "boundary": move_boundary,
    "source": bump("source_ids"),
    "no source": bump("source_ids", by=-99),
    "row": bump("source_rows"),
    "no row": bump("source_rows", by=9999),
    "offset": bump("source_offsets"),
    "negative offset": bump("source_offsets", by=-999),
    "short": lambda rows: rows[1]["input_ids"].pop(),
    "no origin": lambda rows: rows[1]["source_rows"].pop(),
    "lost": lambda rows: rows.pop(1),
    "doubled": lambda rows: rows.append(rows[1]),
    "replaced": lambda rows: rows.__setitem__(1, rows[2]),
}


@pytest.mark.parametrize("pack", ["once", "fit", "cut", "rest"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_row_is_found(original, tmp_path, pack, change):
    (line,) = problems_after(original, tmp_path, pack, CHANGES[change])
    assert line.startswith(f"packed/{pack}/train: ")


@pytest.mark.parametrize(
    ("pack", "split", "change", "message"),
    [
        ("fit", "train", flip_mask, "row 1 does not have"),
        ("fit", "train", change_padding("input_ids"), "wrong padding"),
        ("fit", "train", change_padding("assistant_masks"), "wrong padding"),
        ("fit", "validation", bump("input_ids"), "row 1 does not have"),
        ("fit", "validation", CHANGES["lost"], "is lost"),
        ("once", "train", list.reverse, "from the row before it"),
    ],
)
def test_the_line_names_the_fault(original, tmp_path, pack, split, change, message):
    (line,) = problems_after(original, tmp_path, pack, change, split)
    assert message in line


def test_a_later_phase_that_replays_the_first_is_found(original, tmp_path):
    root = shutil.copytree(original[0], tmp_path / "copy")
    shutil.rmtree(root / "packed/rest")
    shutil.copytree(root / "packed/part", root / "packed/rest")
    stats = made.stats(root, "part")
    register = stats["train"]["registers"]["a"]
    register["earlier_epochs"] = register["epochs"]
    (root / "stats/pack/rest.json").write_text(json.dumps(stats))
    (line,) = wrong_pack_rows(root, original[1])
    assert "was in an earlier pack" in line
