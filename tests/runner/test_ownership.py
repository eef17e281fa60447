"""A file is ours only if a job wrote it, and an input is never removed or rewritten."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import mill
from support.in_process import run_due
from support.project import changed, sentences

SETTINGS = {
    "name": "t",
    "registers": {"web": {"files": "a.jsonl", "budget": 1000}},
    "tokenizer": {"vocab_size": 300},
}


@pytest.fixture
def folder(tmp_path):
    mill.write_jsonl(tmp_path / "a.jsonl", sentences(1, 40))
    return tmp_path


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    mill.write_jsonl(folder / "a.jsonl", sentences(1, 40))
    run_due(folder, SETTINGS)
    return folder


@pytest.fixture
def finished(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def write(path, text="precious"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def refusal(folder, settings=SETTINGS):
    done = run_due(folder, settings, check=False)
    assert done.returncode
    return done.stdout


@pytest.mark.parametrize("name", ["tokenizer/tokenizer.json", "manifest.json", "report.html"])
def test_a_first_run_overwrites_nothing(folder, name):
    mine = write(folder / "results/t" / name)
    assert f"{name}: this run would overwrite it" in refusal(folder)
    assert mine.read_text() == "precious"


def test_a_file_that_was_only_planned_is_not_ours(folder):
    run_due(folder, SETTINGS, "sample")
    card = write(folder / "results/t/README.md")
    run_due(folder, SETTINGS | {"seed": 1}, "sample")
    tokenizer = write(folder / "results/t/tokenizer/tokenizer.json")
    assert "tokenizer.json: this run would overwrite it" in refusal(folder)
    assert card.read_text() == tokenizer.read_text() == "precious"


def test_the_records_of_a_deleted_result_give_no_right_to_a_new_file(finished):
    shutil.rmtree(finished / "results/t")
    mine = write(finished / "results/t/tokenizer/tokenizer.json")
    assert "this run would overwrite it" in mill.run(finished, SETTINGS, check=False).stdout
    assert mine.read_text() == "precious"


def test_an_edited_artefact_is_made_again_and_the_edit_is_kept(finished):
    config = finished / "results/t/tokenizer/tokenizer_config.json"
    true = config.read_text()
    write(config)
    assert "results/.work/t/set-aside" in run_due(finished, SETTINGS, "tokenizer").stdout
    assert config.read_text() == true
    kept = finished / "results/.work/t/set-aside/tokenizer/tokenizer_config.json"
    assert kept.read_text() == "precious"


def test_without_the_work_folder_the_manifest_says_what_is_ours(finished):
    shutil.rmtree(finished / "results/.work")
    run_due(finished, SETTINGS, "sample")
    assert not (finished / "results/t/manifest.json").exists()
    run_due(finished, SETTINGS | {"seed": 1}, "tokenizer")


def test_a_corpus_behind_a_linked_stage_folder_is_safe(folder):
    corpus = folder / "disk/web.parquet"
    corpus.parent.mkdir()
    pq.write_table(pa.table({"text": sentences(1, 40)}), corpus)
    before = corpus.read_bytes()
    (folder / "results/t").mkdir(parents=True)
    (folder / "results/t/sample").symlink_to(folder / "disk")
    assert "web.parquet" in refusal(folder, changed(SETTINGS, registers__web__files=str(corpus)))
    assert corpus.read_bytes() == before


def test_what_a_job_wrote_is_safe_once_it_is_an_input(finished):
    root = finished / "results/t"
    shutil.move(root / "sample", finished / "disk")
    (root / "sample").symlink_to(finished / "disk")
    before = (finished / "disk/web.parquet").read_bytes()
    register = {"files": "disk/web.parquet", "budget": 500}
    assert "as an input" in refusal(finished, SETTINGS | {"registers": {"web": register}})
    template = {"chat": "results/t/tokenizer/chat_template.jinja"}
    assert "chat_template.jinja: this run reads it" in refusal(finished, SETTINGS | template)
    run_due(finished, SETTINGS | {"registers": {"other": register}}, "sample")
    assert (finished / "disk/web.parquet").read_bytes() == before


def test_an_edited_card_and_settings_file_stay_and_are_named_once(finished):
    files = [finished / "results/t" / name for name in ("README.md", "settings.yaml")]
    edited = [write(file, file.read_text() + "# mine\n").read_text() for file in files]
    assert "out of date" not in run_due(finished, SETTINGS).stdout
    assert run_due(finished, SETTINGS | {"validation": 0.3}).stdout.count("out of date") == 2
    assert "out of date" not in run_due(finished, SETTINGS | {"validation": 0.2}).stdout
    assert [file.read_text() for file in files] == edited
    files[1].unlink()
    run_due(finished, SETTINGS | {"validation": 0.2})
    assert "validation: 0.2" in files[1].read_text()


def test_the_results_own_settings_file_can_be_run_and_is_not_rewritten(finished):
    file = finished / "results/t/settings.yaml"
    before = file.read_text()
    mill.tokenmill(finished, "run", file, "--config", "seed=1")
    assert file.read_text() == before


def test_the_work_folder_follows_a_result_to_another_disk(folder):
    (folder / "disk/big").mkdir(parents=True)
    (folder / "results").mkdir()
    (folder / "results/t").symlink_to(folder / "disk/big")
    mill.run(folder, SETTINGS, "sample")
    assert (folder / "disk/.work/big/plan.json").is_file()
    assert (folder / "results/.work/t").resolve() == folder / "disk/.work/big"
    assert [path.name for path in (folder / "disk/big").iterdir()] == ["sample"]
