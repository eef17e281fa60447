"""Where gigatoken and the reference class a code point differently, found by asking both.

`python tests/support/code_points.py` prints the table in `tokenizer/encoding/gigatoken_backend.py`.
"""

import json

import gigatoken
import numpy as np
import tokenizers

from tokenmill.tokenizer import components

SPLITS = ["gpt2", *components.PATTERNS]
CLASSES = [r"\p{Lu}\p{Lt}", r"\p{Ll}", r"\p{Lm}\p{Lo}", r"\p{M}", r"\p{N}", r"\s"]
# Together these tell every class from every other, in each split that treats the two differently.
PROBES = ["a{}", "1{}", "{}!", "{}\t", "{}Aa"]
# Most code points are in none of the classes, and only they join the punctuation after them.
PROBES_OF_THE_REST = ["{}!"]


def probing_tokenizer(split):
    """Merges a probe's letter with any byte beside it, so a token count shows where splits fall."""
    symbols = components.BYTE_SYMBOLS
    letters = [symbols[ord(letter)] for letter in "a1!\tA"]
    merges = [pair for a in letters for b in symbols[0x80:] for pair in ([a, b], [b, a])]
    vocab = {token: id for id, token in enumerate([*symbols, *map("".join, merges)])}
    model = {"type": "BPE", "vocab": vocab, "merges": merges}
    return json.dumps({"pre_tokenizer": components.pre_tokenizer(split), "model": model})


def members(pattern, text):
    keep = tokenizers.pre_tokenizers.Split(tokenizers.Regex(f"[^{pattern}]+"), "removed")
    return "".join(piece for piece, _ in keep.pre_tokenize_str(text))


def reference_classes():
    """Each class's characters with its probes. ASCII is left to the tests on awkward text."""
    everything = "".join(map(chr, [*range(0x80, 0xD800), *range(0xE000, 0x110000)]))
    classed = members("".join(CLASSES), everything)
    rest = everything.translate(dict.fromkeys(map(ord, classed)))
    return [(members(pattern, classed), PROBES) for pattern in CLASSES] + [
        (rest, PROBES_OF_THE_REST)
    ]


def disagreements():
    definitions = list(map(probing_tokenizer, SPLITS))
    found = set()
    for characters, probes in reference_classes():
        points = np.frombuffer(characters.encode("utf-32-le"), "<u4")
        widths = 2 + (points >= 0x800) + (points >= 0x10000)
        for probe in probes:
            texts = list(map(probe.format, characters))
            for definition in definitions:
                # The reference sees only a code point's class, so one member speaks for all.
                sample = tokenizers.Tokenizer.from_str(definition).encode(texts[0])
                ids = gigatoken.Tokenizer.from_json(definition).encode_batch(texts, parallel=False)
                counts = np.diff(np.asarray(ids.layout.offsets))
                found.update(points[counts - widths != len(sample) - widths[0]].tolist())
    return sorted(found)


if __name__ == "__main__":
    points = np.array(disagreements())
    runs = np.split(points, np.flatnonzero(np.diff(points) > 1) + 1)
    print(" ".join(f"{run[0]:X}" + f"-{run[-1]:X}" * (len(run) > 1) for run in runs))
