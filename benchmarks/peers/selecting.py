"""`selecting.py STEP INPUTS OUT`: datatrove's exact deduplication, n-gram filter or FineWeb chain.

INPUTS is a JSON list of [path, field]. Each prints the documents that stay. The working directory
has the `benchmark.jsonl` or the `tokenizer` that a step needs.
"""

import json
import sys
from pathlib import Path

import numpy as np
from bins import CORES, datatrove_reader
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter, NGramsDecontIndexer
from datatrove.pipeline.dedup import exact_dedup as exact
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.filters import (
    FineWebQualityFilter,
    GopherQualityFilter,
    GopherRepetitionFilter,
)
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer
from datatrove.pipeline.writers import JsonlWriter


def text(document) -> str:
    return document.text


def run(out, name, *steps, tasks=CORES):
    def count(documents, rank, world_size):
        print("stay:", sum(1 for _ in documents or ()), flush=True)

    logs = f"{out}/logs/{name}"
    LocalPipelineExecutor([*steps, count], tasks=tasks, workers=CORES, logging_dir=logs).run()


def dedup(reader, out):
    config = exact.ExactDedupConfig(content_getter=text)
    run(out, "hash", reader, exact.ExactDedupSignature(f"{out}/hashes", config, CORES))
    run(out, "find", exact.ExactFindDedups(f"{out}/hashes", f"{out}/copies", config))
    run(out, "filter", reader, exact.ExactDedupFilter(f"{out}/copies", config))


def clean(reader, out):
    """The filtered text is stored plain, so that the filters run once and nothing is compressed."""
    filters = GopherQualityFilter(), GopherRepetitionFilter(), FineWebQualityFilter()
    writer = JsonlWriter(f"{out}/text", compression=None)
    run(out, "sign", reader, *filters, writer, minhash.MinhashDedupSignature(f"{out}/signatures"))
    run(out, "pair", minhash.MinhashDedupBuckets(f"{out}/signatures", f"{out}/pairs"), tasks=14)
    run(out, "cluster", minhash.MinhashDedupCluster(f"{out}/pairs", f"{out}/copies"), tasks=1)
    ids = DocumentTokenizer(
        f"{out}/ids", "tokenizer/tokenizer.json", "<|endoftext|>", shuffle_documents=False
    )
    run(out, "encode", JsonlReader(f"{out}/text"), minhash.MinhashDedupFilter(f"{out}/copies"), ids)


def decontaminate(reader, out):
    config = NGramsDecontConfig(n_grams=13)
    # Its own `run` would fetch benchmarks through lighteval.
    NGramsDecontIndexer._requires_dependencies = []
    indexer = NGramsDecontIndexer(f"{out}/index", config=config)
    rows = map(json.loads, Path("benchmark.jsonl").read_bytes().splitlines())
    hashes = {each for row in rows for each in indexer.compute_hashes(row["text"])}
    Path(out, "index").mkdir(exist_ok=True)
    np.array(list(hashes), config.hash_config.np_descr).tofile(f"{out}/index/b.index.hashes")
    run(out, "filter", reader, NGramsDecontFilter(f"{out}/index", config))


if __name__ == "__main__":
    step, inputs, out = sys.argv[1:]
    reader = datatrove_reader(json.loads(Path(inputs).read_text()), out)
    {"exact": dedup, "decontaminate": decontaminate, "clean": clean}[step](reader, out)
