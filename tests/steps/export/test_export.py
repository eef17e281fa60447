import subprocess
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest

from support import made
from support.made import EOS, Document, documents
from support.manual import blocks
from tokenmill.errors import TokenmillError
from tokenmill.results.deep_export import wrong_export_ids
from tokenmill.settings.packs import Pack
from tokenmill.settings.types import Format
from tokenmill.steps import export as step
from tokenmill.steps.export import FORMATS
from tokenmill.storage import tables
from tokenmill.storage.ragged import id_dtype

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture(scope="module", params=[1 << 16, 200_000], ids=["16-bit", "32-bit"])
def result(request, tmp_path_factory):
    """Each export folder below the root, with the documents that it should hold in order."""
    root, top = tmp_path_factory.mktemp("export"), request.param - 1
    text = documents("a", 300, top=top) + documents("b", 40, top=top)
    text.append(Document("c", "c.txt", 0, (top, EOS)))  # its validation files are empty
    names = ("megatron", "datatrove", "npy", *(["llmc"] if top < 1 << 16 else []))
    pack = Pack(sequence_length=16, tokens=3000, mix={"a": 1, "b": 1}, export=names)
    settings = {"export": names, "pack": {"p": pack}, "vocab_size": top + 1}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "GROUP_VALUES", 100)
        patch.setattr(step, "_STEP", 7)
        layout = made.make_bins(root, text + documents("chat", 5), parts=6, **settings)
        warnings = made.run(root, layout)
    assert list(wrong_export_ids(root, layout.settings)) == []
    expected = {}
    for split in ("train", "validation"):
        expected[root / "export", split] = [doc.ids for doc in text if doc.split == split]
        expected[root / "packed/p/export", split] = [d.ids for d in made.drawn(root, text, split)]
    assert len(list(root.glob("export/datatrove/train/a/*.ds"))) > 1
    return expected, id_dtype(top + 1).itemsize, warnings


def test_megatron_reads_the_blend_and_every_document(result):
    reader = pytest.importorskip("megatron.core.datasets.indexed_dataset")
    utils = pytest.importorskip("megatron.core.datasets.utils")
    for (export, split), expected in result[0].items():
        folder = export / "megatron" / split
        prefixes, weights = utils.get_blend_from_list((folder / "blend.txt").read_text().split())
        found = []
        for prefix, weight in zip(prefixes, weights, strict=True):
            assert not prefix.startswith("/")
            dataset = reader.IndexedDataset(str(folder / prefix))
            assert dataset.document_indices.tolist() == list(range(len(dataset) + 1))
            assert dataset.sequence_lengths.sum() == weight
            found += [tuple(dataset[index].tolist()) for index in range(len(dataset))]
        assert found == expected


def test_megatrons_own_writer_gives_the_same_bytes(result, tmp_path):
    reader = pytest.importorskip("megatron.core.datasets.indexed_dataset")
    export, _ = next(iter(result[0]))
    ours = export / "megatron/train/b/00000"
    dtype = np.uint16 if result[1] == 2 else np.int32
    builder = reader.IndexedDatasetBuilder(str(tmp_path / "theirs.bin"), dtype=dtype)
    dataset = reader.IndexedDataset(str(ours))
    for index in range(len(dataset)):
        builder.add_document(dataset[index].tolist(), [len(dataset[index])])
    builder.finalize(str(tmp_path / "theirs.idx"))
    for suffix in (".bin", ".idx"):
        assert ours.with_suffix(suffix).read_bytes() == (tmp_path / f"theirs{suffix}").read_bytes()


def test_datatrove_reads_every_token_and_boundary(result):
    pytest.importorskip("torch")
    reader = pytest.importorskip("datatrove.utils.dataset")
    for (export, split), expected in result[0].items():
        ids, positions = [], []
        for path in sorted((export / "datatrove" / split).rglob("*.ds")):
            name, tokens, _ = path.with_suffix(".ds.metadata").read_text().splitlines()
            assert name == f"tokenizer|{result[1]}"
            if int(tokens):
                options = {"token_size": result[1], "return_positions": True}
                dataset = reader.DatatroveFileDataset(str(path), int(tokens) - 1, **options)
                assert len(dataset) == 1
                ids += dataset[0]["input_ids"].tolist()
                positions += dataset[0]["positions"].tolist()
        assert ids == [id for doc in expected for id in doc]
        assert positions == [at for doc in expected for at in range(len(doc))]


@pytest.mark.parametrize("result", [1 << 16], indirect=True)
def test_llmc_files_have_the_header_that_its_loader_checks(result):
    for (export, split), expected in result[0].items():
        found = []
        for path in sorted((export / "llmc" / split).rglob("*.bin")):
            ids = np.fromfile(path, "<u2", offset=1024).tolist()
            assert np.fromfile(path, "<i4", 256).tolist() == [20240520, 1, len(ids)] + [0] * 253
            found += ids
        assert found == [id for doc in expected for id in doc]
    assert any("export/llmc/validation/c/00000.bin has no tokens" in text for text in result[2])


def test_the_settings_take_just_the_formats_of_the_table():
    assert set(get_args(Format)) == set(FORMATS)


def test_npy_files_are_bare_ids(result):
    for (export, split), expected in result[0].items():
        paths = sorted((export / "npy" / split).rglob("*.npy"))
        found = np.concatenate([np.fromfile(path, f"<u{result[1]}") for path in paths])
        assert found.tolist() == [id for doc in expected for id in doc]


def test_an_llmc_file_past_its_limit_fails_and_is_not_left(tmp_path, monkeypatch):
    monkeypatch.setattr(FORMATS["llmc"], "max_tokens", 100)
    with pytest.raises(TokenmillError, match=r"bins\.shard_size"):
        made.run(tmp_path, made.make_bins(tmp_path, documents("a", 50), export=("llmc",)))
    assert not made.artefacts(tmp_path)


def test_a_fit_pack_exports_whole_documents_if_it_has_no_masks(tmp_path):
    docs = documents("a", 30) + documents("chat", 30, 10)
    mix = {"a": 1, "chat": 1}
    pack = Pack(sequence_length=10, masks=False, mix=mix, export=("datatrove",))
    assert made.build(tmp_path, docs, pack) == []
    path = tmp_path / "packed/p/export/datatrove/train/00000.ds"
    found = np.split(np.fromfile(path, "<u2"), np.fromfile(f"{path}.index", "<i8")[:-1])
    assert sorted(map(tuple, found)) == sorted(doc.ids for doc in made.drawn(tmp_path, docs))


def test_megatron_never_reuses_the_indices_of_an_earlier_run(tmp_path):
    gpt = pytest.importorskip("megatron.core.datasets.gpt_dataset")
    pack, prefix = tmp_path / "packed/p", str(tmp_path / "packed/p/export/megatron/train/00000")
    # A function stands in for the launcher, and prints the arguments of the documented command.
    script = f"PACK='{pack}'\ntorchrun() {{ printf '%s\\n' \"$@\"; }}\n" + blocks("Megatron")[0]
    tokenizer = SimpleNamespace(vocab_size=258, eod=EOS, unique_identifiers="same")

    def samples(cache):
        config = gpt.GPTDatasetConfig(
            random_seed=1,
            sequence_length=16,
            blend=([prefix], None),
            split="1,0,0",
            path_to_cache=cache and str(tmp_path / cache),
            tokenizer=tokenizer,
            reset_position_ids=False,
            reset_attention_mask=False,
            eod_mask_loss=False,
        )
        files = gpt.GPTDataset.build_low_level_dataset(prefix, config)
        documents = np.arange(len(files), dtype=np.int32)
        dataset = gpt.GPTDataset(files, prefix, documents, None, gpt.Split.train, config)
        return [dataset[index]["tokens"].tolist() for index in range(len(dataset))]

    notes = Path(prefix, "cache/GPTDataset_indices/notes.txt")
    notes.parent.mkdir(parents=True)
    notes.write_text("mine")
    for count in (40, 90):
        made.build(tmp_path, documents("a", count), Pack(sequence_length=16, export=("megatron",)))
        words = subprocess.check_output(["bash", "-ec", script], text=True).splitlines()
        assert words[words.index("--train-data-path") + 2] == prefix
        fresh = samples(f"fresh-{count}")
        assert samples(None) == samples(words[words.index("--data-cache-path") + 1]) == fresh
    assert notes.read_text() == "mine"


@pytest.mark.parametrize("folder", ["export/{}/train/a", "packed/p/export/{}/validation"])
@pytest.mark.parametrize("name", FORMATS)
def test_the_deep_check_finds_a_changed_lost_or_doubled_id(tmp_path, folder, name):
    # Rows of two tokens, so that some have no label and are only in the export.
    packs = {"p": Pack(sequence_length=2, mode="fit", export=(name,))}
    layout = made.make_bins(tmp_path, documents("a", 40), export=(name,), pack=packs)
    made.run(tmp_path, layout)
    assert made.stats(tmp_path)["validation"]["unlabelled_tokens"]
    assert list(wrong_export_ids(tmp_path, layout.settings)) == []
    path = tmp_path / folder.format(name) / f"00000{FORMATS[name].suffixes[0]}"
    data = path.read_bytes()
    for changed in (data[:-2] + b"\xff\xff", data[:-2], data + data[-2:]):
        path.write_bytes(changed)
        (line,) = wrong_export_ids(tmp_path, layout.settings)
        assert line.startswith(f"{folder.format(name)}: ")
