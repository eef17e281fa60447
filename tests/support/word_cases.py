"""Texts and their words, on which the figures and the lab must agree."""

WORDS = {
    "Hello, world!": ["Hello", "world"],
    "don't: 5 µm, 1ª, 2 \u2126 ± 3 ℃ → xⁿ™": [
        "don",
        "t",
        "5",
        "µm",
        "1ª",
        "2",
        "\u2126",
        "3",
        "xⁿ",
    ],
    "Wait... what?!": ["Wait", "what"],
    "می\u200cخواهم": ["می\u200cخواهم"],
    "👨\u200d👩\u200d👧\u200d👦": [],
    "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f": [],
    "a_b.c(d), 42—e’s": ["a", "b", "c", "d", "42", "e", "s"],
    "नेपाली भाषा। क्\u200dष": ["नेपाली", "भाषा", "क्\u200dष"],
    "水車、川。«cafe\u0301»\xa0🙂": ["水車", "川", "cafe\u0301"],
}
