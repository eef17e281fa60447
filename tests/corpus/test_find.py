"""Globs on disk: the same files as the standard library finds, and none lost in silence."""

import glob
import os
import random
import shutil
from pathlib import Path

import pytest

from support.saving import saved
from tokenmill import TokenmillError
from tokenmill.corpus.discovery import find, locate
from tokenmill.settings import Register
from tokenmill.storage.files import canonical_json

GLOBS = ["data", "data/**/*.jsonl", "data/*/*.jsonl", "data/*/a.jsonl"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*paths):
    for path in paths:
        saved(Path(path), "x")


def names(*patterns, exclude=()):
    return [source.name for source in find(patterns, "files", exclude)]


def test_any_glob_finds_what_the_standard_library_finds():
    rng = random.Random(1)
    folders, files = ["a", "ab", ".h", "b.x"], ["a.x", "b.y", ".c.x", "abc"]
    for _ in range(80):
        make(Path("d", *rng.choices(folders, k=rng.randrange(4)), rng.choice(files)))
    parts = ["*", "**", "**", "a", "a*", "?", "*.x", ".*", "[ab]*", "a.x"]
    for _ in range(400):
        pattern = "/".join(["d", "*", *rng.choices(parts, k=rng.randrange(3))])
        matches = glob.glob(pattern, recursive=True)  # noqa: PTH207
        below = [path for match in matches for path in glob.glob(f"{match}/**", recursive=True)]  # noqa: PTH207
        paths = [path for path in matches + below if path[-1] != "/" and Path(path).is_file()]
        expected = sorted({os.path.relpath(path, "d") for path in paths})
        if expected:
            assert names(pattern) == expected, pattern
        else:
            with pytest.raises(TokenmillError, match="matches no file"):
                names(pattern)


@pytest.mark.parametrize("pattern", GLOBS)
def test_a_link_to_a_missing_disk_is_an_error(pattern):
    make("data/one/a.jsonl")
    Path("data/two").symlink_to("/no/such/disk")
    with pytest.raises(TokenmillError, match="data/two: cannot be read"):
        names(pattern)
    assert names(pattern, exclude=["two"]) == ["one/a.jsonl"]
    assert names("data/o*/*.jsonl") == ["one/a.jsonl"]


@pytest.mark.parametrize("pattern", GLOBS)
def test_an_unreadable_folder_is_an_error(pattern, monkeypatch):
    make("data/one/a.jsonl", "data/two/a.jsonl")
    scandir = os.scandir

    # Modes do not stop root, who may be running this.
    def guarded(path):
        if "two" in str(path):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    with pytest.raises(TokenmillError, match=r"data/two: cannot be read \(Permission denied"):
        names(pattern)
    assert names(pattern, exclude=["**/two/**"]) == ["one/a.jsonl"]


@pytest.mark.parametrize("pattern", GLOBS[:2])
def test_folders_that_all_link_to_each_other(pattern):
    make(*(f"data/{n:02}/a.jsonl" for n in range(14)))
    for a in range(14):
        Path(f"data/{a:02}/up").symlink_to("..")
        for b in range(14):
            Path(f"data/{a:02}/to-{b}").symlink_to(f"../{b:02}")
    assert names(pattern) == [f"{n:02}/a.jsonl" for n in range(14)]


def test_hard_links_count_as_they_do_in_a_copy():
    make("data/a.txt")
    os.link("data/a.txt", "data/b.txt")
    shutil.copytree("data", "copy")
    assert names("data") == names("copy") == ["a.txt", "b.txt"]


def test_a_wildcard_never_enters_a_result():
    make("a.txt", "results/old/tokenizer/merges.txt", "results/new/.work/x", "results/new/b.txt")
    make("backup/run/tokenizer/merges.txt", "data/results/x/c.txt", "data/results/x/manifest.json")
    for result in ("results/old", "backup/run"):
        saved(Path(result, "manifest.json"), canonical_json({"artefacts": {}, "format": 1}))
    assert names("**/*.txt") == ["a.txt", "data/results/x/c.txt"]
    assert names("results/old/**/*.txt") == ["tokenizer/merges.txt"]
    with pytest.raises(TokenmillError, match="does not enter a result"):
        names("results/*/tokenizer/*.txt")


def test_a_result_is_known_by_the_work_folder_beside_it():
    make("a.txt", "results/.work/new/x.txt", "results/new/b.txt", "results/mine/c.txt")
    make("disk/.work/far/run.lock", "disk/.work/far/x.txt", "disk/far/d.txt")
    make("data/.work/web/e.txt", "data/web/f.txt")
    Path("results/far").symlink_to("../disk/far")
    assert names("**/*.txt") == ["a.txt", "data/web/f.txt", "results/mine/c.txt"]
    assert names("*/.*/**/*.txt") == ["data/.work/web/e.txt"]


@pytest.mark.parametrize(
    ("exclude", "gone"),
    [
        ("**/*.png", ["a.png", "src/b.png"]),
        ("*.png", ["a.png", "src/b.png"]),
        ("repo/*.png", ["a.png"]),
        ("./repo/src", ["src/b.png", "src/node_modules/x/c.js"]),
        ("src/**", ["src/b.png", "src/node_modules/x/c.js"]),
        ("**/node_modules/**", ["src/node_modules/x/c.js"]),
        ("node_modules/", ["src/node_modules/x/c.js"]),
        ("{cwd}/repo/a.*", ["a.png", "a.py"]),
        ("../{name}/repo/a.py", ["a.py"]),
        ("**/{name}/**", []),
    ],
)
def test_exclude_as_people_write_it(exclude, gone):
    files = ["a.png", "a.py", "src/b.png", "src/node_modules/x/c.js", "z.py"]
    make(*(f"repo/{name}" for name in files))
    exclude = exclude.format(cwd=Path.cwd(), name=Path.cwd().name)
    assert names("repo", exclude=[exclude]) == [name for name in files if name not in gone]


@pytest.mark.parametrize("name", ["!a", "#a", "a ", "a\\b", "a[1]", "é (1)", "a\nb"])
def test_exclude_has_the_syntax_of_files_and_not_of_gitignore(name, monkeypatch):
    make(f"{name}/repo/{name}/x.py", f"{name}/repo/y/{name}", f"{name}/repo/z.py")
    monkeypatch.chdir(name)
    assert names("repo", exclude=["x.py", "y"]) == ["z.py"]
    assert names("repo", exclude=[glob.escape(name)]) == ["z.py"]
    assert names("repo", exclude=[f"repo/{glob.escape(name)}/*", "y/*"]) == ["z.py"]


def test_an_invalid_exclude_is_named():
    with pytest.raises(TokenmillError, match="`exclude`: a glob is invalid"):
        names("repo", exclude=["[z-a]"])


def test_a_dataset_dict_is_not_read_with_its_test_split():
    make("saved/dataset_dict.json", *(f"saved/{s}/data.arrow" for s in ("train", "ne", "test_a")))
    for pattern in ("saved", "**/*.arrow"):
        with pytest.raises(TokenmillError, match="mix the splits ne and test_a"):
            names(pattern)
    assert names("saved", exclude=["test*"]) == ["ne/data.arrow", "train/data.arrow"]
    assert len(names("saved/train", "saved/test_a")) == 2


def test_excluding_everything_is_an_error():
    make("repo/a.py")
    for pattern in ("repo", "repo/a.py"):
        with pytest.raises(TokenmillError, match="`exclude` leaves none"):
            names(pattern, exclude=["*.py"])


@pytest.mark.parametrize(("limit", "count"), [(1000, 1), (1001, 2), (2000, 2), (10**6, 3)])
def test_limit_takes_files_until_their_sizes_reach_it(limit, count):
    for name in "dcba":
        saved(Path("data", name), "x" * 1000)
    _, sources = locate("r", Register(files=("data",), exclude=("a",), limit=limit))
    assert [source.name for source in sources] == ["b", "c", "d"][:count]
