"""`selecting.py INPUTS OUT`: datatrove's FineWeb chain, which prints the documents that stay.

INPUTS is a JSON list of [path, field]. The working directory has the `tokenizer`.
"""

import json
import sys
from pathlib import Path

from bins import CORES, datatrove_reader
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.filters import (
    FineWebQualityFilter,
    GopherQualityFilter,
    GopherRepetitionFilter,
)
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer
from datatrove.pipeline.writers import JsonlWriter


def run(out, name, *steps, tasks=CORES):
    def count(documents, rank, world_size):
        print("stay:", sum(1 for _ in documents or ()), flush=True)

    logs = f"{out}/logs/{name}"
    LocalPipelineExecutor([*steps, count], tasks=tasks, workers=CORES, logging_dir=logs).run()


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


if __name__ == "__main__":
    inputs, out = sys.argv[1:]
    clean(datatrove_reader(json.loads(Path(inputs).read_text()), out), out)
