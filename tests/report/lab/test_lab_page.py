"""The lab in browsers. `open_page` fails a test on any request, console error or dialog."""

import json

import pytest
import tokenizers

from support.awkward_text import awkward_texts
from support.browser import PHONE, chromium, firefox, open_page  # noqa: F401
from support.word_cases import WORDS
from tokenmill.report import lab
from tokenmill.tokenizer import components
from tokenmill.tokenizer.definition import Definition

# ruff: noqa: F811
MARKUP = ["</script><script>alert(1)</script>", "<!--<script>", "<img src=x onerror=alert(1)>"]


def section(tokenizer):
    return lab.section(Definition(json.loads(tokenizer.to_str())))


def saved(tokenizer, folder):
    path = folder / "lab.html"
    path.write_text(f'<!doctype html><meta charset="utf-8">{section(tokenizer)}', "utf-8")
    return path


@pytest.fixture
def open_lab(open_page, tmp_path):
    return lambda tokenizer, **options: open_page(saved(tokenizer, tmp_path), **options)


def ids(page):
    return json.loads(page.text_content("#lab-ids"))


def chips(page, name, kind=""):
    return page.locator(f"#lab-{name} .lab-chip{kind} > :first-child").all_text_contents()


@pytest.mark.parametrize(("split", "normalizer"), [("gpt2", "none"), ("o200k", "nfc")])
def test_typed_text_gets_the_ids_of_the_reference(open_lab, trained, split, normalizer):
    tokenizer = trained(split, normalizer)
    page = open_lab(tokenizer)
    page.fill("#lab-text", "")
    assert ids(page) == []
    page.keyboard.type("The 123\n<|endoftext|>")
    assert ids(page) == tokenizer.encode("The 123\n<|endoftext|>").ids
    for text in awkward_texts(2, 3, 100):
        page.fill("#lab-text", text)
        # A text box turns every line end into a newline.
        expected = tokenizer.encode(page.input_value("#lab-text")).ids
        assert ids(page) == expected
        assert page.locator("#lab-tokens small").all_text_contents() == list(
            map(str, expected[:200])
        )


def test_markup_in_tokens_and_text_does_nothing(open_lab, trained):
    tokenizer = trained()
    tokenizer.add_tokens(MARKUP)
    page = open_lab(tokenizer)
    for box in ("text", "corpus", "probe"):
        page.fill(f"#lab-{box}", "".join(MARKUP))
    assert ids(page) == list(map(tokenizer.token_to_id, MARKUP))
    assert chips(page, "tokens") == [text.replace(" ", "␣") for text in MARKUP]
    assert page.locator("img").count() == 0
    assert page.locator("script").count() == 2


def tiny():
    merges = [("a", "b"), ("x", "y"), ("Ġ", "ab")]
    vocab = {
        token: id for id, token in enumerate([*components.BYTE_SYMBOLS, *map("".join, merges)])
    }
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    return tokenizer


def test_merges_are_stepped_through_by_keyboard(open_lab):
    page = open_lab(tiny())
    page.fill("#lab-text", "ab ab")
    assert chips(page, "merged") == ["a", "b", "␣", "a", "b"]
    page.press("#lab-merge-next", "Enter")
    assert chips(page, "merged") == ["ab", "␣", "ab"]
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("ArrowRight")
    assert chips(page, "merged") == ["ab", "␣ab"]
    assert page.text_content("#lab-merge-story") == "Step 2 of 2: merge 3 joins “␣” and “ab”."


def test_five_ways_to_cut_a_text(open_lab):
    page = open_lab(tiny())
    page.fill("#lab-text", "ab e\u0301")
    assert chips(page, "words") == ["ab", "e\u0301"]
    assert chips(page, "words", ".lab-lost") == ["e\u0301"]
    assert chips(page, "subwords") == ["ab", "␣", "e", "‹CC›", "‹81›"]
    assert chips(page, "graphemes") == ["a", "b", "␣", "e\u0301"]
    assert chips(page, "points") == ["a", "b", "␣", "e", "◌\u0301"]
    assert chips(page, "bytes") == ["61", "62", "20", "65", "CC", "81"]


def test_each_limit_is_stated_in_its_unit_and_a_cut_is_told(open_lab):
    page = open_lab(tiny())
    for box, limit in (("text", 2000), ("corpus", 1000), ("probe", 200)):
        assert f"up to {limit:,} code points" in page.inner_text(f"label[for=lab-{box}]")
        page.fill(f"#lab-{box}", "😀" * limit)
        assert not page.is_visible(f"#lab-{box}-cut")
        page.fill(f"#lab-{box}", "😀" * (limit + 1))
        assert f"first {limit:,} of {limit + 1:,} code points" in page.inner_text(f"#lab-{box}-cut")
    assert len(ids(page)) == 4 * 2000
    page.fill("#lab-text", "x" * 201)
    assert chips(page, "bytes") == ["78"] * 200
    assert "Showing 1 to 200 of 201" in page.inner_text("#lab-bytes")
    page.click("#lab-bytes button")
    assert chips(page, "bytes") == ["78"] * 201
    assert "Showing" not in page.inner_text("#lab-bytes")


def test_words_are_counted_as_the_figures_count_them(open_lab):
    page = open_lab(tiny())
    for text, words in WORDS.items():
        page.fill("#lab-text", text)
        assert page.text_content("#lab-words-count") == str(len(words))


def test_after_back_the_results_are_those_of_the_boxes(open_lab):
    page = open_lab(tiny())
    for box in ("text", "corpus", "probe"):
        page.fill(f"#lab-{box}", "xy")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_function("document.getElementById('lab-ids').textContent == '[257]'")
    assert page.input_value("#lab-text") == "xy"
    assert chips(page, "bpe-probe") == ["xy"]


def test_ids_and_back_in_firefox(firefox, trained, tmp_path):
    from marionette_driver import Wait

    def value(name, field):
        return firefox.find_element("id", f"lab-{name}").get_property(field)

    tokenizer = trained("o200k", "nfc")
    firefox.navigate(saved(tokenizer, tmp_path).as_uri())
    type_in = "const box = document.getElementById('lab-text'); box.value = arguments[0];"
    type_in += "box.dispatchEvent(new Event('input'))"
    for text in awkward_texts(4, 10, 100):
        firefox.execute_script(type_in, [text])
        assert (
            json.loads(value("ids", "textContent")) == tokenizer.encode(value("text", "value")).ids
        )
    box = firefox.find_element("id", "lab-text")
    box.clear()
    box.send_keys("my own 123")
    (tmp_path / "other.html").write_text("<!doctype html>")
    firefox.navigate((tmp_path / "other.html").as_uri())
    firefox.go_back()
    expected = tokenizer.encode("my own 123").ids
    Wait(firefox).until(lambda _: json.loads(value("ids", "textContent")) == expected)
    assert value("text", "value") == "my own 123"


def test_the_trainers_invent_no_space_and_cut_the_probe_as_the_corpus(open_lab):
    page = open_lab(tiny())
    for text in ("f(x);f(y);f(z);", "abcdefghijklmnopqrstuvwxyzäöü"):
        page.fill("#lab-corpus", text)
        page.fill("#lab-probe", text)
        for name in ("bpe", "wordpiece", "unigram"):
            assert "".join(chips(page, f"{name}-probe")).replace("##", "") == text
            assert "␣" not in page.inner_text(f"#lab-{name}-learned")


def test_unigram_loses_more_bits_as_it_goes(open_lab):
    page, losses = open_lab(tiny()), []
    for step in ("1", "20", "40"):
        page.fill("#lab-train", step)
        losses.append(float(page.inner_text("#lab-unigram-step td + td")))
    assert 0 < losses[0] < losses[1] < losses[2]


def test_it_states_its_word_rule_and_why_unigram_is_idle(open_lab):
    page = open_lab(tiny())
    assert "“don't” and “snake_case” are two each" in page.inner_text("#lab-section")
    page.fill("#lab-corpus", "ab ab cd")
    assert "a short corpus has few to spare" in page.inner_text("#lab-unigram-step")


def test_on_a_phone_the_slider_stays_in_sight_of_the_last_table(open_lab):
    page = open_lab(tiny(), **PHONE)
    page.locator("#lab-unigram-step").scroll_into_view_if_needed()
    slider, table = (page.locator(f"#lab-{n}").bounding_box() for n in ("train", "unigram-step"))
    assert 0 <= slider["y"] < table["y"] < PHONE["viewport"]["height"]


@pytest.mark.parametrize("name", ["merge", "train"])
def test_back_and_next_are_disabled_at_the_ends(open_lab, name):
    page = open_lab(tiny())
    page.fill("#lab-text", "ab ab")
    for key, states in (("Home", [True, False]), ("End", [False, True])):
        page.press(f"#lab-{name}", key)
        assert [page.is_disabled(f"#lab-{name}-{side}") for side in ("back", "next")] == states


def test_on_a_phone_the_three_probes_and_the_current_merge_are_in_sight(open_lab):
    page = open_lab(tiny(), **PHONE)
    top, last = (page.locator(f"#lab-{n}").bounding_box() for n in ("train", "unigram-probe"))
    assert last["y"] + last["height"] - top["y"] < PHONE["viewport"]["height"]
    for filler in (190, 1900):
        page.fill("#lab-text", "q" * filler + "xy")
        page.press("#lab-merge", "End")
        box, chip = (page.locator(f"#lab-merged{n}").bounding_box() for n in ("", " .lab-new"))
        assert box["y"] <= chip["y"] <= box["y"] + box["height"] - chip["height"]


def test_a_keystroke_in_a_long_text_lays_out_next_to_nothing(open_lab):
    page = open_lab(tiny())
    page.fill("#lab-text", "न" * 1990)
    page.evaluate("document.querySelectorAll('.lab-chip').forEach((one) => (one.id = 'old'))")
    page.press("#lab-text", "x")
    assert page.locator(".lab-chip:not(#old)").count() < 10
    assert page.locator(".lab-chip").count() < 2000


def test_hebrew_pieces_run_from_the_right_with_their_marks_first(open_lab):
    page = open_lab(tiny())
    page.fill("#lab-corpus", "אב גד גה")
    page.fill("#lab-probe", "אב גד")
    page.fill("#lab-train", "1")
    lefts = """(chips) => chips.flatMap(({ firstChild: { firstChild: text } }) =>
        [...text.data].map((_, at) => {
            const range = new Range();
            range.setStart(text, at);
            range.setEnd(text, at + 1);
            return range.getBoundingClientRect().left;
        }))"""
    for name, mark in (("bpe", "␣ג"), ("wordpiece", "##ד")):
        assert mark in chips(page, f"{name}-probe")
        found = page.locator(f"#lab-{name}-probe .lab-chip").evaluate_all(lefts)
        assert found == sorted(found, reverse=True)


def test_the_trainers_follow_corpus_probe_and_step(open_lab):
    page = open_lab(tiny())
    page.fill("#lab-corpus", "ab ab ab cd")
    page.fill("#lab-probe", "ab cd z")
    page.press("#lab-train", "Home")
    page.click("#lab-train-next")
    assert chips(page, "bpe-probe") == ["ab", "␣", "c", "d", "␣", "[UNK]"]
    assert chips(page, "wordpiece-probe") == ["a", "##b", "cd", "[UNK]"]
    assert chips(page, "unigram-probe") == ["ab", "␣", "c", "d", "␣", "[UNK]"]


def test_another_kind_gets_a_note_and_the_rest_of_the_lab(open_lab):
    page = open_lab(tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0})))
    assert "its WordPiece model" in page.inner_text("#lab-section")
    assert not page.is_visible("#lab-tokens")
    page.fill("#lab-text", "ab ba")
    page.fill("#lab-corpus", "ab ab")
    assert chips(page, "words", ".lab-lost") == ["ba"]
    assert chips(page, "subwords") == ["ab", "␣", "b", "a"]


def test_nothing_sticks_out_on_a_phone(open_lab, trained):
    page = open_lab(trained(), viewport={"width": 320, "height": 640})
    for box in ("text", "corpus", "probe"):
        page.fill(f"#lab-{box}", "w" * 200)
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_the_same_tokenizer_gives_the_same_page(trained):
    assert section(trained()) == section(trained())


@pytest.mark.hub
def test_even_a_vocabulary_of_50_000_stays_small():
    tokenizer = tokenizers.Tokenizer.from_pretrained("openai-community/gpt2")
    assert len(section(tokenizer).encode()) < 1_500_000
