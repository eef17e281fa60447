"""What only fresh processes show: the kernels' cache, and hashes that differ between runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import tokenmill

KERNEL = """
from tokenmill.tokenizer.kernels.jit import kernel

@kernel
def double(number):
    return 2 * number

print(double(21), sum(double.stats.cache_misses.values()))
"""
USES_HELPER = """
from tokenmill.tokenizer.kernels.jit import kernel
from tokenmill.tokenizer.kernels.new import step

@kernel
def advance(number):
    return step(number)

print(advance(1), sum(advance.stats.cache_misses.values()))
"""
HELPER = """
from tokenmill.tokenizer.kernels.jit import helper

@helper
def step(number):
    return number + {}
"""
TRAIN = """
import tokenmill

tokenmill.Tokenizer.train(["a mill"] * 2, vocab_size=264, threads=2)
"""
EXTENSION = """
import threading

def init():
    print(threading.current_thread().name)
"""
UNIGRAM = """
from support.awkward_text import awkward_texts
from tokenmill.settings import tokenizer_settings
from tokenmill.storage.ragged import Ragged
from tokenmill.tokenizer.training.run import train_texts

settings = tokenizer_settings({"model": "unigram", "vocab_size": 500})
print(ascii(train_texts(lambda: [Ragged.from_texts(awkward_texts(1, 900))], settings, "fast", 2)))
"""


def together(tmp_path, code, environments):
    script = tmp_path / "script.py"
    script.write_text(code)
    base = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    base["PYTHONPATH"] = str(Path(__file__).parents[2])
    started = [
        subprocess.Popen([sys.executable, script], env=base | more, stdout=subprocess.PIPE)
        for more in environments
    ]
    return [process.communicate()[0].decode().strip() for process in started]


def test_one_of_several_first_jobs_compiles_although_the_package_cannot_be_written(tmp_path):
    (tmp_path / "__pycache__").write_text("A file in the folder's place stops even root.")
    home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    assert sorted(together(tmp_path, KERNEL, [home] * 3)) == ["42 0", "42 0", "42 1"]


def test_kernels_run_where_nothing_can_be_written(tmp_path):
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    home = {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked)}
    assert together(tmp_path, KERNEL, [home]) == ["42 1"]


def test_a_kernel_is_compiled_again_when_a_helper_in_another_file_changes(tmp_path):
    package, caches = tmp_path / "tokenmill", shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(tokenmill.__file__).parent, package, ignore=caches)
    printed = []
    for step in (1, 1, 20):
        (package / "tokenizer/kernels/new.py").write_text(HELPER.format(step))
        printed += together(tmp_path, USES_HELPER, [{}])
    assert printed == ["2 1", "2 0", "21 1"]


def test_numbas_extensions_are_loaded_before_any_thread_may_compile(tmp_path):
    (tmp_path / "extension.py").write_text(EXTENSION)
    record = tmp_path / "extension-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: extension\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[numba_extensions]\ninit = extension:init\n")
    assert together(tmp_path, TRAIN, [{}]) == ["MainThread"]


def test_unigram_repeats_in_another_process(tmp_path):
    first, second = together(tmp_path, UNIGRAM, [{"PYTHONHASHSEED": seed} for seed in "12"])
    assert "Unigram" in first
    assert first == second
