"""The page in a real browser, drawn from figures of a corpus full of markup."""

import random
import string

import msgspec
import numpy as np
import pytest

from support.browser import chromium, open_page  # noqa: F401
from support.small_run import EOS, bpe, draw_page, judge, read, wordpiece
from tokenmill.report import spelling
from tokenmill.results import metrics
from tokenmill.results.lock import Verdict
from tokenmill.settings import TokenizerSettings
from tokenmill.settings.model import ReportSettings
from tokenmill.steps.stats import languages
from tokenmill.steps.stats.compression import RoundTrip
from tokenmill.steps.stats.translations import Row
from tokenmill.storage.ragged import Ragged

# ruff: noqa: F811
MARKUP = "</script><img src=x onerror=alert(1)><!--</style></svg>\"'&amp;{{7*7}}"
OPEN_ALL = "document.querySelectorAll('details').forEach((each) => (each.open = true))"
SECRET = "the miller keeps his ledger under the third stair"
COMPARED = f"compare/{MARKUP.replace('/', '')}"


def spelling_merges(token):
    return [(token[:end], token[end]) for end in range(1, len(token))]


def finish(root, *, lock="reproduced", warnings=(), name="small", artefacts=(), main=(), **report):
    """`main` and `report` are settings under `tokenizer` and `report`."""
    sizes = read(root, "compression")["vocab_sizes"]
    usual = msgspec.to_builtins(TokenizerSettings(vocab_size=sizes.pop("tokenizer")))
    compare = {spelling.label(folder): usual for folder in sizes}
    settings = {"name": name, "validation": 0, "tokenizer": usual | dict(main), "compare": compare}
    (root / "stats/fertility.json").write_text(
        '{"total": {"bytes": 1234, "documents": 5, "bytes_per_token": null}}'
    )
    paths = [path.relative_to(root).as_posix() for path in root.glob("[st]*/*")]
    settings["export"] = []
    manifest = {
        "settings": settings,
        "inputs": {},
        "versions": {"tokenizers": "0.22.2"},
        "artefacts": {path: {"sha256": "5e" * 32, "bytes": 9} for path in [*paths, *artefacts]},
        "sample_sha256": None,
    }
    state = Verdict(f"what became of {name}", lock == "reproduced", lock == "failed")
    options = ReportSettings(**report)
    html = draw_page(root, root / "examples.json", manifest, state, list(warnings), options)
    (root / "report.html").write_bytes(html)
    return root / "report.html"


@pytest.fixture
def root(tmp_path):
    main = bpe([("a", "b"), *spelling_merges(MARKUP.replace(" ", "Ġ"))], specials=(EOS, "<script>"))
    registers = {
        "plain": {"train": ["ab"] * 12, "validation": ["ab abc"]},
        "private": {"validation": [SECRET]},
        MARKUP: {"train": [MARKUP], "validation": [MARKUP + "\x00\u202e"]},
        "seen": {"train": ["abab"]},
    }
    judge(tmp_path, {"tokenizer": main, COMPARED: wordpiece("ab")}, registers, {"seen": 4})
    groups = [[Row(language, b"1", b"a") for language in ("en", "ne", MARKUP + "\x01")]]
    counts = RoundTrip(Ragged(np.zeros(12), np.array([0, 2, 9, 12])), None, np.ones(3, int), None)
    found = languages.translated(groups, "en", {"tokenizer": counts, COMPARED: counts})
    metrics.save(tmp_path / "stats/language_costs.json", {MARKUP: found})
    passage = {
        "register": "r",
        "source": MARKUP,
        "row": 3,
        "documents": 1234,
    }
    metrics.save(tmp_path / "stats/contamination.json", {"passages": [passage], "ignored_rows": 2})
    return tmp_path


def test_it_opens_with_the_verdict_and_shows_the_figures(root, open_page):
    shown = open_page(finish(root, warnings=["Raise `validation`."]))
    verdict = shown.locator("main > section").first
    total = read(root, "compression")["total"]["tokenizers"]["tokenizer"]["bytes_per_token"]
    assert verdict.locator(".big").first.inner_text() == f"{total['value']:.2f}"
    assert shown.locator(".lock > *").all_inner_texts() == [
        "Matches the lock",
        "what became of small",
    ]
    assert verdict.locator(".warnings code").last.inner_text() == "validation"
    shown.evaluate(OPEN_ALL)

    # ab | · ab c
    row = shown.get_by_label("Figures of this run").locator("tr", has_text="plain")
    found = [text.strip() for text in row.locator("td").all_inner_texts()[:8]]
    assert found == ["6 B\n1 document", "1.50", "1.50", "2.00", "50.0%", "100%", "100%", "0%"]
    assert "1,234" in shown.get_by_label("Contaminating passages").inner_text()
    example = shown.locator("#examples article", has_text="plain").locator(".tokens").first
    assert example.locator("span").all_text_contents() == ["ab", " ", "ab", "c"]
    assert "seen †" in shown.inner_text("#compression")
    assert "3.50×" in shown.text_content(".translations")
    assert "5e" * 32 in shown.inner_text("#hashes")
    for link in shown.locator("nav a").all():
        assert shown.locator(link.get_attribute("href")).count() == 1


def test_each_bar_is_beside_its_label_and_has_its_legends_colour(root, open_page):
    figure = open_page(finish(root, lab=False)).locator("#corpus figure").first
    bars = figure.locator("dt:text-is('seen') + dd .bar")
    share = read(root, "corpus")["registers"]["seen"]["train_share"]
    assert bars.all_inner_texts() == [f"{share:.1%}", "100%"]
    first, second = (bar.bounding_box()["width"] for bar in bars.locator("i").all())
    assert first == pytest.approx(share * second, rel=0.01)
    colours = "(all) => all.map((one) => one.style.getPropertyValue('--colour'))"
    assert bars.evaluate_all(colours) == figure.locator(".legend li").evaluate_all(colours)


def test_markup_in_documents_tokens_and_names_stays_text(root, open_page):
    path = finish(root, name=MARKUP, warnings=[f"{MARKUP} `{MARKUP}`"], artefacts=[MARKUP])
    shown = open_page(path)
    assert shown.locator("img").count() == 0
    assert shown.locator("script:not(#lab-data):not([type=module])").count() == 0
    assert shown.inner_text("h1") == MARKUP
    assert shown.title().startswith(MARKUP)
    assert shown.locator(".warnings li").last.inner_text() == f"{MARKUP} {MARKUP}"
    assert MARKUP + "\\x00\\u202e" in "".join(shown.locator(".tokens").all_text_contents())
    chips = shown.locator("#vocabulary .chip").all_text_contents()
    assert {MARKUP.replace(" ", "␣"), "<script>"} <= set(chips)
    assert MARKUP[:12] in shown.text_content("#corpus .bars")
    assert shown.locator("footer").is_visible()


def test_without_excerpts_no_document_is_quoted(root, open_page):
    assert SECRET in open_page(finish(root, lab=False)).text_content("body")
    path = finish(root, excerpts=False)
    shown = open_page(path)
    assert "ledger" not in shown.text_content("html") + path.read_text("utf-8")
    assert shown.locator("#examples, #vocabulary .chips small:not(:empty)").count() == 0
    assert "It quotes no document." in shown.inner_text("footer")


def test_an_extension_stands_beside_the_old_tokenizer(tmp_path, open_page):
    tokenizers = {"tokenizer": bpe(["xy", "zz"]), "compare/base": bpe()}
    texts = {"train": ["xy"], "validation": ["xyxy", "abcd"]}
    judge(tmp_path, tokenizers, {"r": texts}, origin="extended")
    main = {"from": "some/model", "extend": 2}
    shown = open_page(finish(tmp_path, main=main, model_size=10**9, lab=False))
    assert "An extension of 2 is about right" in shown.inner_text(".conclusion")
    assert "Extends some/model by 2 ids." in shown.inner_text("#verdict")
    found = shown.locator("#extension td").all_inner_texts()
    assert [text.strip() for text in found] == ["1.00", "1.33", "−25.0%", "50.0%\n1 of 2 measured"]


def test_each_verdict_on_the_vocabulary_follows_from_the_cost_of_a_pass(tmp_path, open_page):
    merges = [(a, b) for a in string.ascii_letters for b in string.ascii_letters][: 1024 - 257]
    text = " ".join(map("".join, merges))
    judge(tmp_path, {"tokenizer": bpe(merges)}, {"r": {"train": [text] * 10, "validation": [text]}})
    half, whole = (len(bpe(merges[: size - 257]).encode(text).ids) for size in (512, 1024))
    tokens = {512: half, 1024: whole, 2048: whole * (1 - 0.8 * (1 - whole / half))}
    for parameters, width, verdict, best in (
        (1000, 32, "too large", 512),
        (100_000, 96, "about right", 1024),
        (10**9, 1760, "too small", 2048),
    ):
        costs = {size: count * (parameters + size * width) for size, count in tokens.items()}
        assert min(costs, key=costs.get) == best
        shown = open_page(finish(tmp_path, model_size=parameters, lab=False))
        assert f"A vocabulary of 1,024 is {verdict}, for a" in shown.inner_text(".conclusion")
        assert f"{width:,} in the output layer" in shown.inner_text("#measure")
        tile = shown.locator(".tiles .card", has_text="Vocabulary").inner_text()
        assert verdict.capitalize() in tile and f"{best:,}" in tile
        assert shown.inner_text(".answer h2").startswith("Keep" if best == 1024 else "Resize")
        if best == 1024:
            assert shown.inner_text(".warnings") == "Nothing."
        else:
            assert f"{1 - costs[best] / costs[1024]:.1%} less" in tile
            assert shown.inner_text(".warnings code") == f"tokenizer.vocab_size: {best}"


def test_a_vocabulary_with_untrained_ids_is_never_too_small(tmp_path, open_page):
    texts = {"train": ["ab cd"], "validation": ["ab cd"]}
    judge(tmp_path, {"tokenizer": bpe(["ab", "cd"])}, {"r": texts})
    shown = open_page(finish(tmp_path, model_size=10**9, lab=False))
    assert "about right" in shown.inner_text(".conclusion")


@pytest.mark.parametrize("others", [{}, {"compare/whole": bpe()}])
def test_a_main_tokenizer_that_loses_text_is_never_kept(tmp_path, open_page, others):
    registers = {"r": {"validation": ["mill wheel"]}}
    warnings = judge(tmp_path, {"tokenizer": wordpiece("mill")} | others, registers)
    shown = open_page(finish(tmp_path, warnings=warnings, lab=False))
    heading = "Use whole" if others else "No tokenizer is recommended"
    assert shown.inner_text(".answer h2") == heading
    assert "‡" in shown.inner_text(".tiles .big")
    assert "tokenizer.model: bpe" in shown.inner_text(".warnings")


def test_a_lock_that_was_not_reproduced_is_not_shown_as_if_it_were(root, open_page):
    assert (
        open_page(finish(root, lock="new", lab=False)).inner_text("header b")
        == "Not yet reproduced"
    )
    shown = open_page(finish(root, lock="failed", lab=False))
    assert shown.inner_text("header b") == shown.inner_text(".lock b") == "Differs from the lock"
    assert shown.inner_text(".warnings li") == "what became of small"


def test_a_phone_in_the_dark_and_a_keyboard(root, open_page):
    path = finish(root, name="n" * 90)
    shown = open_page(path, viewport={"width": 320, "height": 640}, color_scheme="dark")
    colour = "getComputedStyle(document.body).backgroundColor"
    assert shown.evaluate(colour) != open_page(path, color_scheme="light").evaluate(colour)

    shown.press("header a", "Tab")
    assert shown.evaluate("document.activeElement.textContent") == "Verdict"
    shown.locator("#hashes summary").first.press("Enter")
    shown.keyboard.press("Tab")
    assert shown.evaluate("document.activeElement.textContent") == "Copy"

    shown.evaluate(OPEN_ALL)
    assert shown.evaluate("document.documentElement.scrollWidth") <= 320


@pytest.mark.parametrize("splits", [{}, {"train": [" "]}, {"validation": ["a"]}])
def test_next_to_no_text_still_gives_a_page(tmp_path, open_page, splits):
    judge(tmp_path, {"tokenizer": wordpiece("a"), "compare/b": bpe([("a", "a")])}, {"r": splits})
    nothing = languages.translated([], None, {"tokenizer": None, "compare/b": None})
    metrics.save(tmp_path / "stats/language_costs.json", {"r": nothing})
    text = open_page(finish(tmp_path)).inner_text("main")
    assert "No group of r is there in two languages" in text
    assert "nan" not in text.lower().split()


def test_a_large_run_stays_under_five_megabytes(tmp_path):
    rng, tokens, merges = random.Random(0), list("abcdefghijklmnopqrstuvwxyz"), {}
    while len(merges) < 32768 - 257:
        left, right = rng.choice(tokens), rng.choice(tokens[:500])
        if left + right not in merges:
            merges[left + right] = (left, right)
            tokens.append(left + right)
    judge(tmp_path, {"tokenizer": bpe(list(merges.values()))}, {"r": {"validation": ["a b"]}})
    shards = [f"bins/train/r/{index}.parquet" for index in range(80_000)]
    path = finish(tmp_path, artefacts=shards, warnings=map(str, range(40_000)))
    assert read(tmp_path, "compression")["curves"]["tokenizer"]
    assert path.stat().st_size < 5_000_000


def test_rounding_never_hides_a_loss_or_carries_into_an_exponent():
    assert list(map(spelling.percent, (0, 1e-6, 0.25, 0.99999, 1))) == [
        "0%",
        "<0.1%",
        "25.0%",
        ">99.9%",
        "100%",
    ]
    assert list(map(spelling.count, (999, 999_600, 12_345_678))) == ["999", "1M", "12.3M"]
