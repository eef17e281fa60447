"""Finding a register's files, and dealing them to shards."""

import random

import pytest

from tokenmill import TokenmillError
from tokenmill.corpus.discovery import find
from tokenmill.corpus.source import Source
from tokenmill.layout import plan_shards


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def names(patterns, files=()):
        for path in map(tmp_path.joinpath, files):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("x")
        return [source.name for source in find(patterns, "files")]

    return names


def test_names_start_below_the_shared_folder_in_bytewise_order(names):
    files = ["d/web/b.txt", "d/web/B.txt", "d/web/é.txt", "d/news/x/a.txt", "d/web/.hidden.txt"]
    assert names(["d/web/*.txt"], files) == ["B.txt", "b.txt", "é.txt"]
    assert names(["d/web/b.txt"]) == ["b.txt"]
    assert names(["d/news"]) == names(["d/news/**/*.txt"]) == ["x/a.txt"]
    assert names(["d/web/b*", "d/news/*/*"]) == ["news/x/a.txt", "web/b.txt"]


def test_a_file_is_read_once_under_its_own_name(names, tmp_path):
    names(["d"], ["d/real.txt"])
    (tmp_path / "d/a-link.txt").symlink_to("real.txt")
    (tmp_path / "d/circle").symlink_to(".")
    assert names(["d/*.txt", "d/real*"]) == names(["d"]) == ["real.txt"]


def test_brackets_can_be_meant_literally(names):
    assert names(["a [1]/x.txt"], ["a [1]/x.txt", "a 1/y.txt"]) == ["x.txt"]
    assert names(["a [[]1]/*.txt"]) == ["x.txt"]


def test_nothing_is_passed_over_in_silence(names, tmp_path):
    with pytest.raises(TokenmillError, match=r"files: d/\*.json matches no file"):
        names(["d/*.txt", "d/*.json"], ["d/a.txt"])
    (tmp_path / "d/b.txt").symlink_to("gone")
    with pytest.raises(TokenmillError, match=r"b.txt: cannot be read"):
        names(["d/*.txt"])


def shards(sizes, shard_size):
    sources = [Source(name, name, size, "") for name, size in sorted(sizes.items())]
    return plan_shards("r", sources, shard_size, chat=False)


def test_shards_hold_every_file_once_and_in_order():
    rng = random.Random(1)
    sizes = {f"{n}.txt": int(rng.expovariate(1) ** 4 * 100) for n in range(2000)}
    planned = shards(sizes, 1000)
    assert [s.name for shard in planned if not shard.part for s in shard.sources] == sorted(sizes)
    assert len({shard.name for shard in planned}) == len(planned)
    assert all(len(shard.sources) == 1 for shard in planned if shard.parts > 1)


def test_many_small_files_make_a_few_shards():
    planned = shards({f"{n // 100}/{n}.txt": 20_000 for n in range(50_000)}, 256 * 10**6)
    assert 2 <= len(planned) <= 10


def test_a_large_file_is_cut():
    assert [shard.part for shard in shards({"a.jsonl": 5 * 10**9}, 250 * 10**6)] == [*range(20)]


def test_a_new_file_changes_at_most_three_shards():
    rng = random.Random(2)
    sizes = {f"{n:04}.txt": rng.choice([5, 50, 500, 3000]) for n in range(300)}
    before = set(shards(sizes, 1000))
    for _ in range(300):
        after = set(shards(sizes | {f"{rng.randrange(310):04}+.txt": rng.randrange(1400)}, 1000))
        assert len(before - after) <= 1
        assert len({shard.name for shard in before ^ after}) <= 3
