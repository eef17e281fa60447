"""The recommendation, against costs from the reference library, and advice that can be pasted."""

import copy
import html
import random
import re
from contextlib import chdir

import pytest
import yaml
from tokenizers import Tokenizer, normalizers

from support import in_process
from support.mill import rows, write_jsonl
from support.small_run import EOS, bpe, judge, wordpiece
from tokenmill import TokenmillError
from tokenmill.report.recommendation import Recommendation
from tokenmill.results.manifest import Manifest
from tokenmill.results.metrics import Figures
from tokenmill.steps.stats import advice
from tokenmill.store import Store

SETTINGS = {
    "name": "n",
    "validation": 0.2,
    "registers": {
        "prose": {"files": "prose.jsonl", "budget": "2 kB", "marker": "<|q|>", "fim": 0.1},
        "other": {"files": "other.jsonl", "budget": "50 kB"},
        "talk": {"files": "talk.jsonl", "budget": "1 kB", "kind": "chat"},
        "p": {"files": "p.jsonl", "language_field": "lang", "group_field": "id"},
    },
    "tokenizer": {"vocab_size": 700},
    "compare": {
        "size": {"vocab_size": [500, 1000]},
        "bytes": {"from": "bytes.json"},
        "lossy": {"from": "lossy.json"},
    },
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("run"), random.Random(0)
    words = sorted({"".join(rng.choices("abcdefghij", k=rng.randint(3, 7))) for _ in range(900)})
    weights = [1 / rank for rank in range(1, len(words) + 1)]

    def text():
        return " ".join(rng.choices(words, weights, k=30)) + "\n"

    write_jsonl(folder / "prose.jsonl", [text() for _ in range(400)])
    write_jsonl(folder / "other.jsonl", [text() for _ in range(150)])
    turns = [[{"role": role, "content": text()} for role in ("user", "assistant")] for _ in "abcd"]
    write_jsonl(folder / "talk.jsonl", [{"messages": each} for each in turns])
    translations = [
        (lang, n, text() * size) for n in range(6) for lang, size in (("en", 1), ("no", 4))
    ]
    fields = ("lang", "id", "text")
    write_jsonl(folder / "p.jsonl", [dict(zip(fields, row, strict=True)) for row in translations])
    write_jsonl(folder / "more/a.jsonl", [text()])
    bpe(specials=("<|s|>",)).save(str(folder / "bytes.json"))
    bpe(["ab"]).save(str(folder / "base.json"))
    wordpiece(*words).save(str(folder / "lossy.json"))
    return folder


@pytest.fixture(scope="module")
def outcomes(folder):
    return in_process.run(folder, SETTINGS)


def planned(folder, settings):
    """The tasks of these settings, which must pass the check that comes before any job."""
    with chdir(folder):
        return in_process.plan(settings).tasks


def answer(folder, model_size):
    root = folder / "results/n"
    figures = Figures.load([*root.glob("stats/*.json"), Store(root).file(".work/examples.json")])
    pastes = planned(folder, SETTINGS)["write_report"].spec.pastes
    return Recommendation(root, figures, Manifest.load(root).settings, pastes, model_size)


def made_up(root, exports=()):
    """The recommendation among the imported tokenizers that `judge` measured, for a large model."""
    (root / "stats/fertility.json").write_text("{}")
    figures = Figures.load([*root.glob("stats/*"), root / "examples.json"])
    recipe = {"tokenizer": {"from": "a/b", "extend": None}, "validation": 0, "export": [*exports]}
    pastes = {name: {"tokenizer": {}} for name in figures.compression.folders}
    return Recommendation(root, figures, recipe, pastes, 10**9)


def with_changes(settings, sentence):
    """The settings with each `key: value` of a piece of advice pasted in."""
    settings = copy.deepcopy(settings)
    for snippet in re.findall(r"`([^`]+: [^`]+)`", sentence):
        [(path, value)] = yaml.safe_load(snippet).items()
        *parents, key = path.split(".")
        holder = settings
        for parent in parents:
            holder = holder.setdefault(parent, {})
        holder[key] = value
    if "needs a `budget`, which may be 0" in sentence:
        for register in settings["registers"].values():
            register.setdefault("budget", 0)
    return settings


@pytest.mark.parametrize(
    ("parameters", "width", "expected"),
    [(1000, 32, "compare/size-500"), (10**9, 1760, "compare/size-1000")],
)
def test_it_is_the_cheapest_that_keeps_all_text(folder, outcomes, parameters, width, expected):
    root = folder / "results/n"
    main = Tokenizer.from_file(str(root / "tokenizer/tokenizer.json"))
    texts = [main.decode(row["input_ids"]) for row in rows(root, "bins/validation/*/*")]
    costs = {}
    for path in [root / "tokenizer", *root.glob("compare/*")]:
        tokenizer = Tokenizer.from_file(str(path / "tokenizer.json"))
        tokens = sum(len(each.ids) for each in tokenizer.encode_batch(texts))
        name = path.relative_to(root).as_posix()
        costs[name] = tokens * (parameters + tokenizer.get_vocab_size() * width)
    lossy = costs.pop("compare/lossy")
    assert min(costs, key=costs.get) == expected
    assert parameters == 1000 or lossy < costs[expected]
    found = answer(folder, parameters)
    assert found.folder == expected
    for name in costs:
        assert found.costs.value(name) == pytest.approx(costs[name] / costs["tokenizer"], rel=0.01)
    assert yaml.safe_load(found.settings) == {"tokenizer": {"vocab_size": int(expected[13:])}}


def test_the_summary_and_the_page_say_the_same_and_name_what_they_assume(folder, outcomes):
    first, *others = outcomes["write_report"].messages
    name, reason = re.fullmatch(r"recommended: (\S+), since (.*)", first).groups()
    assert "assuming the model of" in reason
    page = html.unescape((folder / "results/n/report.html").read_text("utf-8"))
    assert f"<h2>Use {name}</h2>" in page and reason[1:] in page
    for part in (
        "parameters.",
        "bigram model",
        "languages, most of all",
        "served with",
        "vocab_size",
    ):
        [line] = [line.strip() for line in others if part in line and "would cost" not in line]
        assert line in page
    assert "Trained like this run, but with <code>vocab_size: 500</code>" in page
    assert "Imported from a local file." in page and str(folder) not in page


def test_the_model_changes_no_artefact(folder):
    tasks, sized = (
        planned(folder, SETTINGS),
        planned(folder, SETTINGS | {"report": {"model_size": "7B"}}),
    )
    assert {name for name in tasks if tasks[name].spec != sized[name].spec} == {
        "write_report",
        "write_card",
    }
    assert sized["write_report"].spec.report.model_size == 7 * 10**9
    with pytest.raises(TokenmillError, match=r"report\.model_size: give parameters with a unit"):
        planned(folder, SETTINGS | {"report": {"model_size": 7}})


@pytest.mark.parametrize(
    ("documents", "expected"),
    [
        (["ab" * 9] * 15 + ["xy" * 9] * 17, "tokenizer"),
        (["xy"] * 4, "tokenizer"),
        (["xy"] * 5, "xy"),
    ],
    ids=["within the interval", "no interval", "sure"],
)
def test_the_main_tokenizer_stays_unless_another_is_surely_cheaper(tmp_path, documents, expected):
    texts = [f"{text}{number}" for number, text in enumerate(documents)]
    judge(
        tmp_path,
        {"tokenizer": bpe(["ab"]), "compare/xy": bpe(["xy"])},
        {"r": {"validation": texts}},
    )
    found = made_up(tmp_path)
    assert found.costs.value("compare/xy") < 0.99
    assert next(found.summary()).startswith(f"recommended: {expected}, ")
    assert any("`validation: 0.05`" in each for each in found.actions()) == (len(texts) < 5)


def test_every_change_on_the_page_passes_the_check(folder, outcomes):
    page = (folder / "results/n/report.html").read_text("utf-8")
    before, changes, after = re.split(r'<ul class="warnings">(.*?)</ul>', page, flags=re.DOTALL)
    items = re.findall(r"<li[^>]*>(.*?)</li>", changes, re.DOTALL)
    sentences = [html.unescape(re.sub("</?code>", "`", item)) for item in items]
    for key in (
        "tokenizer",
        "report.model_size",
        "registers.prose.budget",
        "registers.more",
        "validation",
    ):
        [sentence] = [each for each in sentences if f"`{key}: " in each]
        changed = with_changes(SETTINGS, sentence)
        assert changed != SETTINGS
        planned(folder, changed)
    rest = before + after.partition('id="lab-section"')[0]
    assert not re.search(r"\b([Rr]aise|[Ll]ower|[Ss]et|[Aa]dd) <code>", rest)


def test_an_export_that_the_recommended_tokenizer_cannot_have_is_taken_out(tmp_path):
    composing = bpe(["xy"])
    composing.normalizer = normalizers.NFC()
    texts = [f"xy{number}" for number in range(9)]
    judge(tmp_path, {"tokenizer": bpe(), "compare/nfc": composing}, {"r": {"validation": texts}})
    found = made_up(tmp_path, exports=["megatron", "tiktoken"])
    assert yaml.safe_load(found.settings)["export"] == ["megatron"]
    assert any(re.search("served with .* not with .*tiktoken", line) for line in found.price())


def test_a_size_that_was_not_measured_is_to_be_compared(folder, outcomes):
    [action] = [each for each in answer(folder, 1000).actions() if "would cost" in each]
    settings = with_changes(SETTINGS, action)
    assert "compare/size-350" in planned(folder, settings)["write_report"].spec.pastes


@pytest.mark.parametrize("own_layout", [False, True])
def test_any_compared_tokenizer_can_be_pasted_with_the_tokens_that_the_bins_need(
    folder, own_layout
):
    settings = copy.deepcopy(SETTINGS)
    settings["compare"] = {"bytes": {"from": "bytes.json"}, "plain": {"like": None}}
    if own_layout:
        settings["tokenizer"] |= {"special_tokens": [EOS, "<|q|>", "<|a|>", "<|b|>"]}
        settings["chat"] = {
            "user": {"before": "<|a|>"},
            "assistant": {"before": "<|b|>", "after": EOS},
        }
    pastes = planned(folder, settings)["write_report"].spec.pastes
    with pytest.raises(TokenmillError):
        planned(folder, settings | {"tokenizer": settings["compare"]["bytes"]})
    for name in settings["compare"]:
        planned(folder, settings | pastes[f"compare/{name}"])


@pytest.mark.parametrize(
    "tokenizer",
    [
        {"model": "wordpiece"},
        {"from": "base.json"},
        {"from": "lossy.json"},
        {"from": "base.json", "extend": 9},
    ],
    ids=["trained", "imported", "fixed", "extended"],
)
def test_the_cures_for_costly_languages_and_lost_text_suit_the_tokenizer(
    folder, outcomes, tokenizer
):
    is_sampled = "from" not in tokenizer or "extend" in tokenizer
    prose = {"files": "prose.jsonl"} | ({"budget": 999} if is_sampled else {})
    registers = {"prose": prose, "p": dict(SETTINGS["registers"]["p"])}
    settings = {"name": "m", "registers": registers, "tokenizer": tokenizer}
    spec = planned(folder, settings)["compare_languages"].spec
    root = folder / "results/n"
    figures = Figures.load([*root.glob("stats/*.json"), Store(root).file(".work/examples.json")])
    [costly] = advice.language_warnings(spec.registers[0], figures.language_costs["p"], spec.origin)
    assert "draw_sample/more" in planned(folder, with_changes(settings, costly))
    [lossy] = advice.lost_text(figures.compression, 1, 100, spec.origin)
    registers["prose"]["budget"] = 999
    assert "train_tokenizer" in planned(folder, with_changes(settings, lossy))
