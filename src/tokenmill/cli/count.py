"""`tokenmill count`: the tokens of texts, or the ids in bins."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from tokenmill.cli.options import (
    TOKENIZER,
    AllowSpecial,
    AsJson,
    Field,
    Files,
    Pretokenizer,
    load_tokenizer,
)
from tokenmill.cli.streams import read_documents, visible, write, write_json
from tokenmill.errors import TokenmillError


def count(
    texts: Annotated[
        list[str] | None, typer.Argument(help="Texts or, with no tokenizer, bins or their folders.")
    ] = None,
    tokenizer: Annotated[str | None, TOKENIZER] = None,
    files: Files = None,
    field: Field = None,
    as_json: AsJson = False,
    allow_special: AllowSpecial = False,
    pretokenizer: Pretokenizer = None,
) -> None:
    """Count the tokens of texts and of files' documents, or the ids in bins."""
    if tokenizer is None:
        counts = _count_bins([*map(Path, texts or []), *(files or [])])
    else:
        loaded, counts = load_tokenizer(tokenizer, pretokenizer), []
        for name, documents in read_documents(texts, files, field):
            tokens = sum(loaded.count(text, allow_special=allow_special) for text in documents)
            counts.append((name, tokens))
    total = sum(tokens for _, tokens in counts)
    if as_json:
        write_json(tokens=total, inputs=[{"name": name, "tokens": n} for name, n in counts])
    elif len(counts) == 1:
        write(f"{total}\n")
    else:
        write("".join(f"{n}\t{visible(name)}\n" for name, n in [*counts, ("total", total)]))


def _count_bins(paths: list[Path]) -> list[tuple[str, int]]:
    """The ids in each folder, which is a split and a register. Control ids count too."""
    if not paths:
        raise TokenmillError("Name some bins to count, or a tokenizer with --tokenizer.")
    counts: dict[str, int] = {}
    for file in dict.fromkeys(itertools.chain.from_iterable(map(_bin_files, paths))):
        counts[str(file.parent)] = counts.get(str(file.parent), 0) + _ids_in(file)
    return list(counts.items())


def _bin_files(path: Path) -> list[Path]:
    # A whole result also holds its sample, and packs that repeat the bins.
    folders = [path / name for name in ("bins", "chat") if (path / name / "train").is_dir()]
    found = [file for folder in folders or [path] for file in sorted(folder.rglob("*.parquet"))]
    if not found and not (path.suffix == ".parquet" and path.is_file()):
        raise TokenmillError(f"{path}: no bins there. To count a text, give --tokenizer.")
    return found or [path]


def _ids_in(path: Path) -> int:
    """The number of ids in a bin, from its footer alone, so that terabytes take seconds."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        footer = pq.read_metadata(path)
    except (OSError, pa.ArrowInvalid):
        raise TokenmillError(f"{path}: not a Parquet file, or a damaged one.") from None
    names = [footer.schema.column(at).path.partition(".")[0] for at in range(footer.num_columns)]
    if "input_ids" not in names:
        raise TokenmillError(f"{path}: not a bin, for it has no column input_ids.")
    groups = map(footer.row_group, range(footer.num_row_groups))
    return sum(group.column(names.index("input_ids")).num_values for group in groups)
