"""Seeded text that is hard on a tokenizer."""

import random

WHITESPACE = [*" \t\n\r\x0b\x0c\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000"]
WHITESPACE += [" ", " ", "  ", "\n", "\n\n", "\r\n", " \n ", "    "]
WORDS = ["a", "aa", "aaaa", "ab", "abab", "ba", "the", "The", "THE", "camelCase", "ǅ", "ß", "ſ"]
WORDS += ["'s", "'S", "'t", "'re", "'LL", "'ve", "'m", "'d", "'", "''", "'ſ", "\u212a", "ʕ", "ʰ"]
NUMBERS = ["1", "12", "123", "1234567", "٣", "½", "Ⅷ", "3.14"]
MARKS = ["e\u0301", "\u0301", "a\u07fd\u0334", "नेपाली", "क्\u200dष", "\u1100\u1161", "\u212b", "é"]
SYMBOLS = [*'.,!-/_<|>"\\', "...", "//", "\x00", "\x04", "\x7f", "\ufeff", "\ufffd", "▁", "##"]
WIDE = [
    "日本語",
    "한국어",
    "Привет",
    "مرحبا",
    "😀",
    "👩\u200d👩\u200d👧",
    "🇳🇵",
    "❤\ufe0f",
    "\U0010ffff",
]
UNICODE_17 = ["\u088f", "\u1acf", "\U00033479", "\U00011de0", "\ua7ce"]
TOKENS = [
    "<|endoftext|>",
    "<|pad|>",
    "<|user|>",
    "<|im_end|>",
    "<think>",
    "</s>",
    "[SEP]",
    "<0x41>",
]
PIECES = WHITESPACE + WORDS + NUMBERS + MARKS + SYMBOLS + WIDE + UNICODE_17 + TOKENS


def awkward_texts(seed, count, pieces=30):
    """`count` non-empty texts of up to `pieces` pieces each."""
    rng = random.Random(seed)
    return ["".join(rng.choices(PIECES, k=rng.randint(1, pieces))) for _ in range(count)]
