"""What a reader concludes from the page of one small run, and how it handles, in Chromium."""

import json
import operator
import random
import re
import zlib

import pytest

from support import in_process
from support.browser import PHONE, chromium, open_page  # noqa: F401
from support.mill import write_jsonl
from support.small_run import EOS, bpe, draw_page, read, sentencepiece
from tokenmill.results.lock import Verdict
from tokenmill.settings.model import ReportSettings
from tokenmill.store import Store

# ruff: noqa: F811
LONG = "a-register-with-a-very-long-name-" + "x" * 30
OPEN_ALL = "document.querySelectorAll('details').forEach((each) => (each.open = true))"
PAIRS = ["ab", "cd", "ef", "gh", "ij", "kl", "mn"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Eight tokenizers, of which one drops line breaks and knows no Tibetan."""
    folder, rng = tmp_path_factory.mktemp("run"), random.Random(0)
    code = ["".join(rng.choices(["abcd\n\n\n", "abcd "], k=30)) for _ in range(60)]
    write_jsonl(folder / "code.jsonl", [*code, ""])
    write_jsonl(folder / "marks.jsonl", ["水 का"] * 3)
    write_jsonl(folder / "shown.jsonl", ["水 का."])
    sizes = {"en": "abcd ", "de": "abcd abcd ", "ne": "a" * 19 + " ", "bo": "abcd ཀཀཀ "}
    rows = [(name, n, text * (9 + n % 3)) for name, text in sizes.items() for n in range(12)]
    rare = ("fuf-Adlm", "no such code", "bn", "pes_Arab", "zh", "zh-Hant")
    rows += [(name, 0, "a" * 999) for name in rare]
    fields = ("lang", "id", "text")
    write_jsonl(folder / "p.jsonl", [dict(zip(fields, row, strict=True)) for row in rows])
    tokenizers = {f"bpe-{n}": bpe(PAIRS[1:n]) for n in range(1, 7)}
    tokenizers["lossy"] = sentencepiece("▁abcd", "▁", "a", "水", "क", "ा")
    merges = [*PAIRS[:2], ("Ċ", "Ċ"), ("ab", "cd"), ("Ġ", "abcd")]
    for name, tokenizer in (tokenizers | {"main": bpe(merges)}).items():
        tokenizer.save(str(folder / f"{name}.json"))
    translations = {"use": "evaluation", "language_field": "lang", "group_field": "id"}
    settings = {
        "name": "n",
        "validation": 0.3,
        "registers": {
            "code": {"files": "code.jsonl"},
            LONG: {"files": "marks.jsonl", "use": "evaluation"},
            "marks": {"files": "shown.jsonl", "use": "validation"},
            "parallel": {"files": "p.jsonl"} | translations,
        },
        "tokenizer": {"from": "main.json", "eos": EOS},
        "compare": {name: {"from": f"{name}.json", "eos": EOS} for name in tokenizers},
    }
    in_process.run(folder, settings)
    return folder / "results/n"


@pytest.fixture
def shown(root, open_page):
    return open_page(root / "report.html")


def cells(part, row):
    found = part.locator("tbody tr", has_text=row).first.locator("td")
    return [" ".join(text.split()) for text in found.all_inner_texts()]


def test_lost_text_is_marked_everywhere_and_wins_nothing(root, shown):
    code = read(root, "compression")["registers"]["code"]["tokenizers"]
    assert min(code, key=lambda folder: code[folder]["scores"]["tokens"]) == "compare/lossy"
    shown.evaluate(OPEN_ALL)
    winner, ours, *_, lossy = cells(shown.locator("#compression"), "code")
    assert re.fullmatch(r"this run [\d.]+% fewer \([\d.]+% to [\d.]+%\)", winner)
    assert "‡" not in ours
    assert re.fullmatch(r"[\d.]+ ‡ keeps [\d.]+%", lossy)
    cost, tokens, *_ = cells(shown.locator("#verdict"), "lossy")
    assert cost == "loses text" and "‡" in tokens
    assert "‡" in cells(shown.locator("#prediction"), "code")[-1]
    assert "‡" in cells(shown.locator(".translations"), "Tibetan")[-2]
    assert re.search(r"lossy [\d.]+ ‡", shown.inner_text("#languages"))
    assert cells(shown.locator("#compression"), LONG)[0].startswith("Too little text")


def test_the_headline_is_of_the_corpus_alone_with_an_interval(root, shown):
    exact = read(root, "fertility")["total"]["bytes_per_token"]
    note = shown.locator(".tiles .card").first.inner_text()
    low, high = map(float, re.search(r"([\d.]+) to ([\d.]+)", note).groups())
    assert low <= exact <= high
    assert f"{exact:.2f} in the bins" in note
    assert f"The totals leave out {LONG}, parallel." in shown.inner_text("#verdict")


def test_gini_bars_and_warning_have_the_same_languages_on_one_scale(shown):
    assert "of costs in 4 languages" in shown.inner_text(".tiles")
    [warning] = shown.locator(".warnings li", has_text="well-covered").all_inner_texts()
    assert "of the 4 well-covered" in warning
    assert "tokenizer.extend" in warning
    shown.locator(".translations th.cost").last.evaluate(
        "(wide) => (wide.style.minWidth = '20rem')"
    )
    drawn = shown.locator(".translations tbody td:has(i)").all()
    scales = [
        float(cell.get_attribute("data-key")) / cell.locator("i").bounding_box()["width"]
        for cell in drawn
    ]
    assert scales == pytest.approx([scales[0]] * 4 * 8, rel=0.02)


def test_languages_have_names_a_filter_sorting_and_a_heading_that_stays(shown):
    def names():
        return shown.locator(".translations tbody tr:visible th .name").all_inner_texts()

    assert names() == ["Nepali", "Tibetan", "German", "English"]
    shown.click(".translations button:has-text('Language')")
    assert names() == ["English", "German", "Nepali", "Tibetan"]
    shown.click(".translations button:has-text('this run')")
    assert names() == ["English", "German", "Tibetan", "Nepali"]
    shown.fill(".translations [type=search]", "ADL")
    assert names() == ["Pular (Adlam)"]
    others = {"Bengali": "Bangla", "farsi": "Persian", "zh-Hans": "Chinese", "Deutsch": "German"}
    for query, name in others.items():
        shown.fill(".translations [type=search]", query)
        [found] = names()
        assert name in found and "Traditional" not in found
    shown.fill(".translations [type=search]", "")
    shown.check(".translations [type=checkbox]")
    assert "no such code" in names()
    shown.set_viewport_size({"width": 900, "height": 200})
    box = shown.locator(".translations .scroll")
    assert box.evaluate("(box) => ((box.scrollTop = 99), box.scrollTop)") == 99
    assert box.locator("thead").bounding_box()["y"] == pytest.approx(box.bounding_box()["y"], abs=2)


def test_the_vocabulary_has_one_count_of_rare_ids_and_this_runs_curve_on_top(root, shown):
    usage = read(root, "vocabulary")["usage"]
    rare = len(usage["never"]) + len(usage["hardly"])
    assert re.findall(r"(\d+)[^.\d]* fewer than 10", shown.inner_text("main")) == [str(rare)]
    assert "lossy" in shown.inner_text("#no-curve")
    assert "untrained" not in shown.inner_text("main")
    assert shown.locator(".lines g").last.get_attribute("class") == "main"
    assert shown.locator(".lines g").count() > 1


def test_the_bigram_figures_are_those_of_the_file(root, shown):
    found = read(root, "bigram")["total"]["bits_per_byte"]["tokenizer"]["value"]
    shown.click("#prediction summary")
    assert cells(shown.locator("#prediction"), "Total")[0] == f"{found:.2f}"


def test_no_unused_setting_repeated_colour_or_warning_and_no_overclaim(shown):
    assert "vocab_size" not in shown.text_content("#settings")
    assert EOS in shown.text_content("#settings")
    colour = "(bars) => bars.map((bar) => getComputedStyle(bar).backgroundColor)"
    assert len(set(shown.locator(".cost i").evaluate_all(colour))) == 8
    warnings = shown.locator(".warnings li").all_inner_texts()
    assert len(set(warnings)) == len(warnings)
    assert "any machine" not in shown.inner_text("main")


def test_marks_and_word_starts_are_seen_and_ids_need_no_hover(root, open_page):
    shown = open_page(root / "report.html", **PHONE)
    shown.evaluate(OPEN_ALL)
    example = shown.locator("#examples article", has_text="marks").locator(".tokens").last
    assert example.locator("span").all_text_contents()[:5] == ["▁", "水", " ", "क", "◌ा"]
    assert example.locator(".several").count() == 0
    assert example.locator("span").nth(4).bounding_box()["width"] > 5
    shown.tap("#show-ids")
    after = "(span) => getComputedStyle(span, '::after').content"
    assert example.locator("span").first.evaluate(after) == '"3"'


def test_on_a_phone_hashes_fit_figures_are_legible_and_a_button_copies(root, open_page):
    shown = open_page(root / "report.html", permissions=["clipboard-read"], **PHONE)
    shown.evaluate(OPEN_ALL)
    assert shown.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    assert shown.locator("#artefacts dl").evaluate("(all) => all.scrollWidth <= all.clientWidth")
    heights = "(all) => all.map((one) => one.getBoundingClientRect().height)"
    assert min(shown.locator(".bar, .lines text").evaluate_all(heights)) >= 13
    shown.locator("#hashes .copy").first.tap()
    artefacts = json.loads((root / "manifest.json").read_bytes())["artefacts"]
    expected = artefacts["tokenizer/tokenizer.json"]["sha256"]
    assert shown.evaluate("navigator.clipboard.readText()") == expected


def test_on_a_phone_the_advice_and_links_are_in_sight_and_cut_boxes_say_so(root, open_page):
    shown = open_page(root / "report.html", **PHONE)
    assert shown.locator(".warnings li").first.bounding_box()["y"] < 600
    shown.click("nav a[href='#languages']")
    links, heading = (shown.locator(part).bounding_box() for part in ("nav", "#languages h2"))
    assert links["y"] == 0 and links["height"] <= heading["y"] < 150

    hint = "(box, side) => getComputedStyle(box, side).content"
    table, probe = shown.locator(".translations .scroll"), shown.locator("#lab-bpe-probe")
    assert "more columns" in table.evaluate(hint, "::before")
    shown.fill("#lab-probe", "xyz " * 50)
    shown.wait_for_selector("#lab-bpe-probe.more-below")
    assert "more below" in probe.evaluate(hint, "::after")
    probe.evaluate("(box) => (box.scrollTop = box.scrollHeight)")
    shown.wait_for_selector("#lab-bpe-probe:not(.more-below)")
    assert shown.locator("#verdict .too-wide").count() == 1
    shown.set_viewport_size({"width": 1200, "height": 800})
    shown.wait_for_selector("#verdict .scroll:not(.too-wide)")


def test_the_keyboards_focus_is_never_under_the_fixed_column(root, open_page):
    shown = open_page(root / "report.html", **PHONE)
    buttons = shown.locator(".translations thead button").all()
    buttons[-1].focus()
    for button in buttons[-2:0:-1]:
        shown.keyboard.press("Shift+Tab")
        fixed = shown.locator(".translations thead th").first.bounding_box()
        assert button.bounding_box()["x"] >= fixed["x"] + fixed["width"]


def test_ids_stand_out_from_every_colour_in_the_dark(root, open_page):
    shown = open_page(root / "report.html", color_scheme="dark")
    shown.check("#show-ids")
    styles = """(all) => all.map((one) => {
        const id = one.querySelector("small");
        const text = id ? getComputedStyle(id) : getComputedStyle(one, "::after");
        return [text.color, getComputedStyle(one).backgroundColor, text.opacity];
    })"""

    def luminance(colour):
        parts = (((int(n) / 255 + 0.055) / 1.055) ** 2.4 for n in re.findall(r"\d+", colour))
        return 0.05 + sum(map(operator.mul, parts, (0.2126, 0.7152, 0.0722)))

    found = shown.locator(".tokens span, #lab-tokens .lab-chip").evaluate_all(styles)
    assert len({back for _, back, _ in found}) == 6
    assert {opacity for _, _, opacity in found} == {"1"}
    assert min(luminance(text) / luminance(back) for text, back, _ in found) >= 4.5


def test_on_paper_each_sheet_of_a_table_has_its_heading(root, open_page):
    shown = open_page(root / "report.html")
    shown.evaluate("""() => {
        const rows = document.querySelector(".translations tbody");
        rows.innerHTML = "<tr><td>.</td></tr>".repeat(100);
        document.querySelector(".translations thead button").style.color = "#f00";
    }""")
    # No other text is pure red, so each sheet that sets that colour has the heading.
    streams = re.findall(rb"stream\n(x.*?)\nendstream", shown.pdf(), re.DOTALL)
    assert sum(b"1 0 0 rg" in zlib.decompress(each) for each in streams) >= 3


def test_nothing_overflows_a_sheet_of_paper(root, open_page):
    shown = open_page(root / "report.html", viewport={"width": 700, "height": 1000})
    shown.emulate_media(media="print")
    shown.evaluate(OPEN_ALL)
    rights = "(all) => all.map((one) => one.getBoundingClientRect().right)"
    assert max(shown.locator("table, figure, .card, code").evaluate_all(rights)) <= 700


def redrawn(root, tmp_path, open_page, manifest, **options):
    examples = Store(root).file(".work/examples.json")
    html = draw_page(root, examples, manifest, Verdict(""), [], ReportSettings(**options))
    (tmp_path / "report.html").write_bytes(html)
    return open_page(tmp_path / "report.html")


def test_without_the_lab_the_page_holds_no_vocabulary(root, tmp_path, open_page):
    manifest = json.loads((root / "manifest.json").read_bytes())
    shown = redrawn(root, tmp_path, open_page, manifest, lab=False)
    assert "Ġabcd" in (root / "report.html").read_text("utf-8")
    assert not re.search("[Ġ␣]abcd|id=.lab-", (tmp_path / "report.html").read_text("utf-8"))
    for link in shown.locator("nav a").all():
        assert shown.locator(link.get_attribute("href")).count() == 1


def test_every_row_has_its_fate(root, tmp_path, open_page):
    manifest = json.loads((root / "manifest.json").read_bytes())
    fates = {"filtered": 7, "duplicate": 3, "contaminated": 4, "near_duplicate": 5, "taken_down": 6}
    failed = {"where.lang.in": 2, "quality.words.min": 5}
    manifest["inputs"]["code"]["more.jsonl"] = {"rows": {"read": 25} | fates, "failed": failed}
    shown = redrawn(root, tmp_path, open_page, manifest)
    table = shown.get_by_label("Rows by fate")
    heads = [head.lower().replace(" ", "_") for head in table.locator("thead th").all_inner_texts()]
    found = dict(zip(heads[1:], map(int, cells(table, "code")), strict=True))
    assert found == {"read": 86, "written": 60, "empty": 1, "evaluation": 0} | fates
    tests = shown.get_by_label("Rows by failed test")
    assert cells(tests, "quality") == ["quality.words.min", "5", "5.8%"]
    assert cells(tests, "where") == ["where.lang.in", "2", "2.3%"]


def test_no_file_of_the_result_quotes_evaluation_text(tmp_path):
    bpe().save(str(tmp_path / "main.json"))
    write_jsonl(tmp_path / "web.jsonl", [f"open words {n}" for n in range(40)])
    write_jsonl(tmp_path / "exam.jsonl", ["zqxjk wvzqx"])
    write_jsonl(
        tmp_path / "p.jsonl", [{"text": "zqxjk", "l": name, "g": 1} for name in ("en", "de")]
    )
    registers = {
        "web": {"files": "web.jsonl"},
        "exam": {"files": "exam.jsonl", "use": "evaluation"},
        "p": {"files": "p.jsonl", "use": "evaluation", "language_field": "l", "group_field": "g"},
    }
    tokenizer = {"from": "main.json", "eos": EOS}
    in_process.run(tmp_path, {"name": "n", "registers": registers, "tokenizer": tokenizer})
    root = tmp_path / "results/n"
    files = [root / "report.html", root / "README.md", *root.glob("stats/*.json")]
    # The page puts each token in an element of its own.
    text = "".join(re.sub(r"<[^>]*>", "", path.read_text("utf-8")) for path in files)
    assert "open words" in text and "zqxjk" not in text
