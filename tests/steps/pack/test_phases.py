"""Packs that come `after` one another, and the registers that are not trained on."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from support import made
from support.made import documents
from tokenmill import TokenmillError
from tokenmill.settings import settings_from
from tokenmill.settings.packs import Pack
from tokenmill.steps.pack.plan import replay_warnings

DOCS = documents("a", 120) + documents("b", 40) + documents("c", 12)
TRAIN = [doc for doc in DOCS if doc.split == "train"]
LENGTHS = {doc.origin: len(doc.ids) for doc in DOCS}
SIZES = {name: sum(len(doc.ids) for doc in TRAIN if doc.register == name) for name in "abc"}


def build(root, docs=DOCS, **packs):
    return made.run(root, made.make_bins(root, docs, parts=3, pack=packs))


def drawn(root, pack, register):
    starts = made.pieces(root, pack=pack)
    return [origin for origin, offset, *_ in starts if not offset and origin[0] == register]


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    """Each register's order for many epochs, from a pack of it alone."""
    root = tmp_path_factory.mktemp("orders")
    build(root, **{n: Pack(sequence_length=500, mix={n: 1}, tokens=7000) for n in "abc"})
    return {name: drawn(root, name, name) for name in "abc"}


@pytest.mark.parametrize("seed", range(6))
def test_a_chain_draws_each_register_on_as_one_long_pack_would(orders, tmp_path, seed):
    rng, packs = random.Random(seed), {}
    for number in range(4):
        mix = {name: rng.randint(1, 4) for name in rng.sample("abc", rng.randint(1, 3))}
        packs[f"p{9 - number}"] = Pack(
            sequence_length=rng.choice([7, 50]),
            mode=rng.choice(["concat", "fit"]),
            mix=mix,
            tokens=None if (seed, number) == (0, 0) else rng.randint(1, 1200),
            after=f"p{10 - number}" if number else None,
        )
    build(tmp_path, **packs)
    counts, tokens = Counter(), Counter()
    for name, pack in packs.items():
        for register, weight in pack.mix.items():
            found, start = drawn(tmp_path, name, register), counts[register]
            expected = orders[register][start : start + len(found)]
            assert found == expected if pack.mode == "concat" else sorted(found) == sorted(expected)
            size = sum(map(LENGTHS.get, found))
            if pack.tokens:
                quota = pack.tokens * weight / sum(pack.mix.values())
                assert size - LENGTHS[expected[-1]] < quota <= size
            counts[register] += len(found)
            tokens[register] += size
            epochs = made.stats(tmp_path, name)["train"]["registers"][register]["epochs"]
            assert epochs == pytest.approx(tokens[register] / SIZES[register], abs=1e-6)


def test_a_later_phase_spreads_its_registers_and_leaves_the_first_alone(tmp_path):
    main = Pack(sequence_length=20, tokens=1200)
    build(tmp_path / "alone", main=main)
    warnings = build(tmp_path / "both", main=main, rest=Pack(sequence_length=30, after="main"))
    assert warnings == []
    assert made.artefacts(tmp_path / "alone").items() <= made.artefacts(tmp_path / "both").items()
    both = [o for p in ("main", "rest") for r in "abc" for o in drawn(tmp_path / "both", p, r)]
    assert sorted(both) == [doc.origin for doc in TRAIN]
    rest = [origin[0] for origin, *_ in made.pieces(tmp_path / "both", pack="rest")]
    assert {"a", "b"} <= set(rest[: len(rest) // 3]) & set(rest[-len(rest) // 3 :])


def test_the_warning_about_epochs_counts_the_chain(tmp_path):
    phase = Pack(sequence_length=20, mix={"c": 1}, tokens=3 * SIZES["c"])
    (warning,) = build(tmp_path, one=phase, two=replace(phase, after="one"))
    assert "pack.two: `c` is repeated for 6.00 epochs, with the packs before it" in warning
    assert made.stats(tmp_path, "two")["train"]["registers"]["c"]["earlier_epochs"] == 3


def test_repeats_after_a_whole_pass_must_be_asked_for(tmp_path):
    whole = Pack(sequence_length=20)
    with pytest.raises(TokenmillError, match=r"pack\.two: .* drawn all of `a`.*`tokens`"):
        build(tmp_path, one=whole, two=replace(whole, after="one"))
    build(tmp_path, one=whole, two=replace(whole, after="one", mix={"a": 1}, tokens=SIZES["a"]))
    first, second = (drawn(tmp_path, pack, "a") for pack in ("one", "two"))
    assert first != second and sorted(first) == sorted(second)


def settings(registers=None, **packs):
    given = {"a": {}, "b": {}, "dev": {"use": "validation"}} | (registers or {})
    return settings_from(
        {
            "name": "n",
            "registers": {n: {"files": n, "budget": int(not k), **k} for n, k in given.items()},
            "pack": {name: {"sequence_length": 8, **keys} for name, keys in packs.items()},
        }
    )


@pytest.mark.parametrize(
    ("packs", "count"),
    [
        ({"x": {}, "y": {"mix": {"b": 1}}}, 1),
        ({"x": {}, "y": {"after": "x"}, "z": {}}, 1),
        ({"x": {}, "y": {"after": "x"}, "z": {"after": "x"}}, 0),
        ({"x": {}, "y": {"seed": 1}}, 0),
        ({"x": {"mix": {"a": 1}}, "y": {"mix": {"b": 1}}}, 0),
    ],
)
def test_packs_that_replay_one_another_get_a_warning(packs, count):
    assert ["`after`" in text for text in replay_warnings(settings(**packs))] == [True] * count


@pytest.mark.parametrize(
    ("packs", "message"),
    [
        ({"main": {}, "y": {"after": "mian"}}, r"pack\.y\.after: .*Did you mean `main`"),
        ({"x": {"after": "y"}, "y": {"after": "x"}}, "x after y after x is a circle"),
        ({"x": {"after": "x"}}, "x after x is a circle"),
        ({"x": {}, "y": {"after": "x", "seed": 1}}, r"pack\.y\.seed: .*order of `x`"),
        ({"x": {"mix": {"dev": 1}}}, "`dev` has `use: validation`"),
        ({"x": {"export": "tiktoken"}}, "one of"),
        ({"x": {"sequence_length": 1}}, r"pack\.x\.sequence_length: it must be from 2"),
        ({"x": {"sequence_length": 10**9}}, r"pack\.x\.sequence_length: it must be from 2"),
        ({"x": {"mix": {"a": float("inf")}}}, r"pack\.x\.mix\.a"),
        ({"x": {"mix": {"a": float("nan")}}}, r"pack\.x\.mix\.a"),
    ],
)
def test_mistakes_are_refused(packs, message):
    with pytest.raises(TokenmillError, match=message):
        settings(**packs)


def test_a_chain_has_the_seed_of_its_first_pack():
    assert settings(x={"seed": 5}, y={"after": "x"}, z={"after": "y"}).pack["z"].seed == 5


def test_a_validation_register_is_in_every_validation_split_and_changes_no_training_row(tmp_path):
    dev = [doc._replace(split="validation") for doc in documents("Dev", 20)]
    packs = {"p": Pack(sequence_length=20), "q": Pack(sequence_length=9, mix={"b": 1}, tokens=99)}
    build(tmp_path / "without", **packs)
    layout = made.make_bins(tmp_path, DOCS + dev, parts=3, pack=packs)
    registers = layout.settings.registers
    registers["Dev"] = replace(registers["Dev"], use="validation")
    made.run(tmp_path, layout)
    for pack in packs:
        held = {origin for origin, *_ in made.pieces(tmp_path, "validation", pack)}
        assert held > {doc.origin for doc in dev}
        assert made.rows(tmp_path, pack=pack) == made.rows(tmp_path / "without", pack=pack)
        assert "Dev" not in made.stats(tmp_path, pack)["train"]["registers"]
