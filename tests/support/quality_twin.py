"""The measures of `quality` in plain Python, and datatrove's filters with the same words."""

import re
from collections import Counter

import regex

from tokenmill.settings.selection import UNSPACED_SCRIPTS

_UNSPACED = "".join(f"{chr(first)}-{chr(last)}" for first, last in UNSPACED_SCRIPTS.values())
_IN_WORD = r"\p{L}\p{M}\p{N}"
words_of = regex.compile(f"(?V1)[{_IN_WORD}&&[{_UNSPACED}]]|[{_IN_WORD}--[{_UNSPACED}]]+").findall
_STOP_WORDS = {"the", "be", "to", "of", "and", "that", "have", "with"}


def _repeats(pieces):
    """Each piece that came before."""
    return list((Counter(pieces) - Counter(set(pieces))).elements())


def _top_gram(words, n):
    grams = Counter(" ".join(words[at : at + n]) for at in range(len(words) - n + 1))
    return sum(len(gram) * count for gram, count in grams.most_common(1))


def _repeated_grams(words, n):
    seen, characters, at = set(), 0, 0
    while len(gram := tuple(words[at : at + n])) == n:
        characters += sum(map(len, gram)) if gram in seen else 0
        at += n if gram in seen else 1
        seen.add(gram)
    return characters


def measures(stored):
    """Those that suit the text's script."""
    text = re.sub("\r\n?", "\n", stored)
    words, lines = words_of(text), text.removesuffix("\n").split("\n")
    filled = [line for line in lines if line.strip()]
    paragraphs, pieces = re.split("\n\n+", text.strip()), re.split("\n+", text)

    def share(items, pattern):
        return sum(bool(regex.search(pattern, item)) for item in items) / max(len(items), 1)

    per_word = max(len(words), 1)
    found = {
        "bytes": len(stored.encode()),
        "words": len(words),
        "hash_signs": text.count("#") / per_word,
        "ellipses": (text.count("...") + text.count("…")) / per_word,
        "bullet_lines": share(lines, r"^\s*[-•]"),
        "ellipsis_lines": share(lines, r"(\.\.\.|…)\s*$"),
        "repeated_paragraphs": len(_repeats(paragraphs)) / len(paragraphs),
        "repeated_paragraph_characters": len("".join(_repeats(paragraphs))) / len(text),
        "repeated_lines": len(_repeats(pieces)) / len(pieces),
        "repeated_line_characters": len("".join(_repeats(pieces))) / len(text),
        "repeated_line_text": len("".join(_repeats(filled))) / max(len("".join(lines)), 1),
    }
    if share(words, f"[{_UNSPACED}\u0f00-\u0fff]") > 0.5:
        return found
    found |= {
        "alphabetic_words": share(words, r"\p{L}"),
        "line_breaks": text.count("\n") / per_word,
        "punctuated_lines": share(filled, "[\\p{Sentence_Terminal}\u1361]$"),
        **{f"top_{n}_gram": _top_gram(words, n) / len(text) for n in range(2, 5)},
        **{f"repeated_{n}_grams": _repeated_grams(words, n) / len(text) for n in range(5, 11)},
    }
    if share(words, r"(?V1)[\p{L}--\p{Latin}]") > 0.5:
        return found
    return found | {
        "word_length": len("".join(words)) / per_word,
        "stop_words": len(_STOP_WORDS.intersection(words)),
        "short_lines": share(filled, r"(?s)^.{,30}$"),
    }


# datatrove's reasons, and the tests of the same meaning.
_REASONS = {
    "gopher_short_doc": "words.min",
    "gopher_long_doc": "words.max",
    "gopher_below_avg_threshold": "word_length.min",
    "gopher_above_avg_threshold": "word_length.max",
    "gopher_too_many_hashes": "hash_signs.max",
    "gopher_too_many_ellipsis": "ellipses.max",
    "gopher_too_many_bullets": "bullet_lines.max",
    "gopher_too_many_end_ellipsis": "ellipsis_lines.max",
    "gopher_below_alpha_threshold": "alphabetic_words.min",
    "gopher_enough_stop_words": "stop_words.min",
    "dup_para_frac": "repeated_paragraphs.max",
    "dup_para_char_frac": "repeated_paragraph_characters.max",
    "dup_line_frac": "repeated_lines.max",
    "dup_line_char_frac": "repeated_line_characters.max",
    **{f"top_{n}_gram": f"top_{n}_gram.max" for n in range(2, 5)},
    **{f"duplicated_{n}_n_grams": f"repeated_{n}_grams.max" for n in range(5, 11)},
    "line_punct_ratio": "punctuated_lines.min",
    "short_line_ratio": "short_lines.max",
    "char_dup_ratio": "repeated_line_text.max",
    "list_ratio": "line_breaks.max",
}


def datatrove_verdicts(texts):
    """For each text, the first test of `preset: fineweb` that datatrove fails it on, or None."""
    from datatrove.data import Document
    from datatrove.pipeline import filters
    from datatrove.utils.word_tokenizers import WordTokenizer

    class OurWords(WordTokenizer):
        word_tokenize, sent_tokenize, span_tokenize = staticmethod(words_of), None, None

    kinds = (
        filters.GopherQualityFilter,
        filters.GopherRepetitionFilter,
        filters.FineWebQualityFilter,
    )
    chain = [kind(language=OurWords()) for kind in kinds]
    for text in texts:
        verdicts = (each.filter(Document(text, "id")) for each in chain)
        yield next((f"quality.{_REASONS[v[1]]}" for v in verdicts if v is not True), None)
