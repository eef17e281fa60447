"""Reading the files of a result as text, to search them."""

import html
import json
import re

import pyarrow.parquet as pq


def readings(path, decode):
    """A file's text, in every way in which a file of a result spells text."""
    if path.suffix == ".parquet":
        for row in pq.read_table(path).to_pylist():
            yield decode(row.pop("input_ids", []))
            yield json.dumps(row)
    else:
        text = path.read_bytes().decode(errors="ignore")
        # The report gives each token a tag of its own. Its scripts' data is plain JSON.
        yield from (text, html.unescape(re.sub(r"<[^>]*>", "", text)))
