"""The step that measures each tokenizer on the shards' passages, and cuts the report's examples."""

from collections.abc import Iterator

import numpy as np

from tokenmill.results import metrics
from tokenmill.results.metrics import BASE, MAIN, Compression, ExamplePiece, Examples, Vocabulary
from tokenmill.steps.stats import advice, vocabulary
from tokenmill.steps.stats.compression import (
    CorpusTotal,
    PassageText,
    compare,
    each_encoder,
    measure,
)
from tokenmill.steps.stats.plan import MeasureSpec, plan_measuring
from tokenmill.steps.stats.resampling import corpus, gather
from tokenmill.steps.stats.vocabulary import curve, size_in_use, undoable_merges
from tokenmill.storage.ragged import Ragged
from tokenmill.tasks import TaskContext, step
from tokenmill.tokenizer.definition import Definition
from tokenmill.tokenizer.encoding.encoder import Encoder
from tokenmill.tokenizer.encoding.reference import unknown_id

CHARACTERS = 240
LINES = 6
# How SentencePiece spells the start of a word.
_WORD_START = "▁"


@step(plan_measuring, stage="stats", version=5)
def judge_tokenizers(context: TaskContext, spec: MeasureSpec) -> None:
    """Write the figures on compression, vocabulary and corpus, and the report's examples."""
    main = Definition.load(context.inputs("tokenizers")[0].parent)
    registers = gather(context, spec.registers)
    texts = {
        name: PassageText.of(register.statistics.passages) for name, register in registers.items()
    }
    uses = np.sum([register.statistics.uses for register in registers.values()], axis=0)
    total = CorpusTotal.of(registers)

    tokens = Vocabulary(vocabulary.usage(main, uses), {})
    # The report is shared, and a published benchmark ends up in somebody's training data.
    shown: Examples = {name: {} for name, each in registers.items() if not each.evaluation}
    measurements, curves, vocab_sizes = {}, {}, {}
    for folder, encoder in each_encoder(context):
        definition, merges = encoder.definition, undoable_merges(encoder.definition)
        measured = {name: measure(encoder, text) for name, text in texts.items()}
        measurements[folder] = measured
        vocab_sizes[folder] = definition.vocab_size
        overall = total.counts(measured)
        curves[folder] = curve(definition.vocab_size, merges, overall.uses, overall.bytes)
        tokens.longest[folder] = vocabulary.longest(encoder)
        for name, by_tokenizer in shown.items():
            by_tokenizer[folder] = pieces(encoder, excerpt(texts[name].passages))

    extends = spec.origin == "extended"
    lossy = {f for f, some in measurements.items() if any(m.loses_text for m in some.values())}
    # The bins have seen all the text. What a model without an unknown token drops there may be no
    # more than a few control characters.
    lost = sum(s.lost for each in registers.values() if each.has_bins for s in each.shards)
    if lost and unknown_id(main.json["model"]) is not None:
        lossy.add(MAIN)
    compared, overall_compared = compare(registers, measurements, lossy, extends=extends)
    compression = Compression(
        basis={
            n: "evaluation" if r.evaluation else r.statistics.basis for n, r in registers.items()
        },
        registers=compared,
        in_total=list(total.registers),
        total=overall_compared,
        corpus_bytes_per_token=total.exact_bytes_per_token,
        vocab_sizes=vocab_sizes,
        curves=curves,
        size=size_in_use(main, uses, curves[MAIN], vocab_sizes[BASE] if extends else 0),
        lossy=sorted(lossy),
    )
    shares = corpus(registers)
    figures = {"compression.json": compression, "vocabulary.json": tokens, "corpus.json": shares}
    for path in context.outputs("metrics"):
        metrics.save(path, figures[path.name])
    metrics.save(context.output("examples"), shown)
    size = sum(each.bytes for each in registers.values() if each.has_bins)
    context.warnings += advice.lost_text(compression, lost, size, spec.origin)
    context.warnings += advice.tokenizer_warnings(spec, compression, shares)
    context.messages += advice.comparison_lines(compression)


def excerpt(passages: Ragged) -> str:
    """Return the start of the first passages. They are in hash order, so nobody chose them."""
    text = "\n".join(passages.slice(0, min(LINES, passages.rows)).texts()).lstrip(" \n")
    text = "\n".join(text.split("\n", LINES)[:LINES])
    if len(text) <= CHARACTERS:
        return text
    space = text.rfind(" ", CHARACTERS // 2, CHARACTERS + 1)
    return text[: space if space > 0 else CHARACTERS]


def pieces(encoder: Encoder, text: str) -> list[ExamplePiece]:
    """Cut a text into its tokens. What is dropped has no ids, and an added ▁ has no text."""
    data, texts = text.encode(), Ragged.from_texts([text])
    found: list[ExamplePiece] = []
    done = 0
    for index, start, stop in _spans(encoder, texts):
        while stop < len(data) and data[stop] & 0xC0 == 0x80:
            stop += 1
        if start > done:
            found.append(ExamplePiece(data[done:start].decode(), []))
            done = start
        if start == done:
            found.append(ExamplePiece("", []))
        found[-1].text += data[done:stop].decode()
        found[-1].ids.append(index)
        done = max(done, stop)
    return found + ([ExamplePiece(data[done:].decode(), [])] if done < len(data) else [])


def _spans(encoder: Encoder, texts: Ragged) -> Iterator[tuple[int, int, int]]:
    """Each id with its bytes. The reference puts a ▁ on the letter after it, not on the space."""
    data, ids = texts.values.tobytes(), encoder.encode(texts)
    vocab = encoder.definition.vocab
    marked = vocab.items() if _WORD_START in vocab else ()
    starts = {index for token, index in marked if token.startswith(_WORD_START)}
    spans = encoder.spans(texts, ids).tolist()
    for index, (start, stop) in zip(ids.values.tolist(), spans, strict=True):
        own = data[start:].startswith((b" ", _WORD_START.encode()))
        if index in starts and not own:
            stop = start if index == vocab[_WORD_START] else stop
            start -= data[:start].endswith(b" ")
        yield index, start, stop
