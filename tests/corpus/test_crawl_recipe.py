"""`config/crawl.yaml`, from WET files with copies and junk to a pack."""

import random
import re
from contextlib import chdir

import yaml

from support import in_process, mill
from support.crawl import wet
from support.saving import saved
from tokenmill import Packed, Tokenizer
from tokenmill.results.deep import mismatches
from tokenmill.results.manifest import Manifest

RECIPE = (mill.CHECKOUT / "config/crawl.yaml").read_text("utf-8")


def article(rng, letters="aeioustrnlm"):
    words = ["".join(rng.choices(letters, k=rng.randint(2, 7))) for _ in range(200)]
    return "\n".join(f"Of the {' '.join(words[at : at + 20])} to be." for at in range(0, 200, 20))


def test_the_crawl_recipe_packs_each_good_page_once(tmp_path):
    rng = random.Random(0)
    good = [(f"https://site{n % 30}.example/{n}", article(rng), "eng") for n in range(60)]
    others = [("https://de.example/", article(rng), "deu,eng")]
    others += [(f"https://mirror.example/{n}", good[n][1], "eng") for n in range(5)]
    others += [(f"https://m.example/{n}", f"{good[n][1]}\nShare", "eng") for n in range(5, 15)]
    others += [(f"https://stub.example/{n}", f"Page {n} not found", "eng") for n in range(7)]
    others += [("https://spam.example/", "Buy the best of the pills now. " * 30, "eng")]
    others += [("https://broken.example/", b"\xff", "eng")]
    for name, pages in (("a/0", good[:30]), ("a/1", good[30:]), ("b/0", others)):
        saved(tmp_path / f"data/crawl/{name}.warc.wet.gz", wet(pages, compress=True))
    # With the two keys for English that the recipe has as comments, and a larger hold-out.
    settings = yaml.safe_load(re.sub("# (where|language):", r"\1:", RECIPE)) | {"validation": 0.2}
    settings["tokenizer"]["vocab_size"] = 400
    in_process.run(tmp_path, settings, "manifest")

    root = tmp_path / "results/crawl"
    splits = [mill.rows(root, f"bins/{split}/web/*.parquet") for split in ("train", "validation")]
    decode = Tokenizer.load(root).decode
    found = sorted(decode(row["input_ids"][1:-1]) for rows in splits for row in rows)
    assert sorted(text.removesuffix("\nShare") for text in found) == sorted(t for _, t, _ in good)
    train, held_out = ({row["url"].split("/")[2] for row in rows} for rows in splits)
    assert held_out
    assert not train & held_out
    manifest = Manifest.load(root)
    assert manifest.inputs["web"]["b/0.warc.wet.gz"].failed == {
        "where.language.in": 1,
        "quality.words.min": 7,
        "quality.top_2_gram.max": 1,
    }
    assert next(iter(Packed(root / "packed/base", batch_size=2)))["input_ids"].shape == (2, 2048)
    with chdir(tmp_path):
        assert not list(mismatches(root, manifest, None))
