"""`tokenmill trace`: show what is in a packed row, or in a training step."""

from pathlib import Path
from typing import Annotated

import typer

from tokenmill.cli.streams import visible
from tokenmill.errors import TokenmillError


def trace(
    pack: Annotated[Path, typer.Argument(help="A pack's folder, or its validation folder.")],
    rows: Annotated[
        list[int] | None, typer.Argument(help="Row numbers, from 0: a batch's `row`.")
    ] = None,
    step: Annotated[
        int | None, typer.Option(min=0, help="In place of rows: a step of this pack, from 0.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="With --step: the rows of all ranks together.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a row.")] = False,
) -> None:
    """Show a packed row's text, and the file and row that each piece came from."""
    import msgspec

    from tokenmill.results.trace import rows_of_step, trace_rows

    if step is not None and batch_size is not None and not rows:
        rows = list(rows_of_step(pack, step, batch_size))
    elif not rows or step is not None or batch_size is not None:
        raise TokenmillError("Give either row numbers, or both --step and --batch-size.")
    for found in trace_rows(pack, rows):
        if as_json:
            typer.echo(msgspec.json.encode(found))
            continue
        padding = f", {found.padding} tokens of padding" if found.padding else ""
        lines = [f"row {found.row}{padding}"]
        for piece in found.pieces:
            offset = f", from its token {piece.offset}" if piece.offset else ""
            lines.append(
                f"  tokens {piece.start}-{piece.start + piece.tokens - 1}: {piece.register}, "
                f"{piece.source}, row {piece.row}{offset}"
            )
            lines += [f"    {name}: {value}" for name, value in piece.kept.items() if value]
            lines += [f"    | {line}" for line in piece.text.split("\n")]
        for line in lines:
            typer.echo(visible(line).replace("\n", "\\n"))
