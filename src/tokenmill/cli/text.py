"""The commands that work on text with one tokenizer: `encode`, `decode` and `count`."""

import itertools
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenmill.cli.shared import (
    TOKENIZER,
    AllowSpecial,
    AsJson,
    Field,
    Files,
    Pretokenizer,
    TokenizerName,
    load_tokenizer,
    read_documents,
    read_inputs,
    visible,
    write,
    write_json,
)
from tokenmill.errors import TokenmillError

if TYPE_CHECKING:
    from tokenmill.api import Token


_BACKGROUNDS = (153, 223, 157, 218, 189)


def encode(
    tokenizer: TokenizerName,
    texts: Annotated[list[str] | None, typer.Argument(help="Else standard input.")] = None,
    files: Files = None,
    as_json: AsJson = False,
    allow_special: AllowSpecial = False,
    pretokenizer: Pretokenizer = None,
) -> None:
    """Turn text into ids: coloured tokens on a terminal, a line of ids for each text in a pipe."""
    loaded = load_tokenizer(tokenizer, pretokenizer)
    for _, text in read_inputs(texts, files):
        if as_json:
            tokens = loaded.tokens(text, allow_special=allow_special)
            write_json(
                ids=[token.id for token in tokens],
                tokens=[token.text for token in tokens],
                offsets=[(token.start, token.end) for token in tokens],
            )
        elif sys.stdout.isatty():
            tokens = loaded.tokens(text, allow_special=allow_special)
            write(f"{_coloured(text, tokens)}\n{' '.join(str(t.id) for t in tokens)}\n")
        else:
            write(" ".join(map(str, loaded.encode(text, allow_special=allow_special))) + "\n")


def _coloured(text: str, tokens: list["Token"]) -> str:
    """Colour the tokens of a text. A character in several tokens takes the colour of the first."""
    if os.environ.get("NO_COLOR"):
        return "|".join(visible(token.text) for token in tokens)
    parts, done = [], 0
    for token, colour in zip(tokens, itertools.cycle(_BACKGROUNDS)):
        if token.end > done:
            start = max(token.start, done)
            on, off = f"\x1b[38;5;16;48;5;{colour}m", "\x1b[0m"
            shown = visible(text[start : token.end]).replace("\n", f"↵{off}\n{on}")
            parts.append(f"{visible(text[done:start])}{on}{shown}{off}")
            done = token.end
    return "".join(parts) + visible(text[done:])


def decode(
    tokenizer: TokenizerName,
    ids: Annotated[list[str] | None, typer.Argument(help="Else standard input.")] = None,
    files: Files = None,
    as_json: AsJson = False,
    skip_special: Annotated[
        bool, typer.Option("--skip-special", help="Leave special tokens out.")
    ] = False,
    pretokenizer: Pretokenizer = None,
) -> None:
    """Turn ids into text. They may be parted by spaces or commas, or be what encode wrote."""
    loaded = load_tokenizer(tokenizer, pretokenizer)
    for name, written in read_inputs([" ".join(ids)] if ids else None, files):
        text = loaded.decode(_parse_ids(written, name), skip_special=skip_special)
        if as_json:
            write_json(text=text)
        else:
            write(visible(text).removesuffix("\n") + "\n" if sys.stdout.isatty() else text)


def _parse_ids(written: str, name: str) -> list[int]:
    if written.lstrip().startswith("{"):
        written = " ".join(re.findall(r'"ids":\s*\[([^]]*)\]', written)) or written
    words = re.findall(r"[^\s,\[\]]+", written)
    for word in words:
        if not re.fullmatch(r"-?[0-9]{1,18}", word):
            raise TokenmillError(f"{name}: {word[:40]!r} is not an id. Expected whole numbers.")
    return list(map(int, words))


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
    """Count the ids in each folder, which is a split and a register. Control ids count too."""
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
    """Count the ids in a bin from its footer alone, so that terabytes take seconds."""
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
