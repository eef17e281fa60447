"""The pinned reference's class for each code point, from `tests/support/make_characters.py`.

Python's `unicodedata` is no substitute: it changes with the Python version.
"""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

DATA = Path(__file__).with_name("characters.txt")
CODE_POINTS = 0x110000

# A bit for each class, so that a set of classes is a mask.
UPPER, LOWER, UNCASED, MARK, NUMBER, NEWLINE, SPACE, OTHER = (1 << bit for bit in range(8))
LETTER = UPPER | LOWER | UNCASED
WHITE = NEWLINE | SPACE


@cache
def table(name: str) -> NDArray[np.uint8]:
    """Return a table with a value for each code point.

    `classes` holds the bits above. `unstable` is 1 where NFC may change the character or join it
    to the one before, and 0 elsewhere. `digit_classes` is `classes` as the reference's `Digits`
    sees them, which knows a later Unicode than its regexes do. `sentence_ends` is 1 for Unicode's
    `Sentence_Terminal`.
    """
    if name == "digit_classes":
        classes = table("classes").copy()
        classes[0x11DE0:0x11DEA] = classes[0x16FF4:0x16FF7] = NUMBER
        return classes
    section = DATA.read_text("ascii").split(f"[{name}]")[1].split("[")[0]
    runs = np.array([int(number, 16) for number in section.replace(":", " ").split()])
    return np.repeat(runs[1::2].astype(np.uint8), np.diff(runs[::2], append=CODE_POINTS))
