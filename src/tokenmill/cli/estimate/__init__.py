"""`tokenmill estimate`: what a recipe will give and cost, from a sample of its corpus."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokenmill.cli.shared import AsJson, write, write_json
from tokenmill.errors import TokenmillError, printable

if TYPE_CHECKING:
    from tokenmill.cli.estimate.figures import Amounts, Estimate


def estimate(
    settings: Annotated[Path, typer.Argument(help="A settings file.")], as_json: AsJson = False
) -> None:
    """Estimate a run's documents, tokens, disk and time from a sample. Writes no file."""
    import msgspec

    from tokenmill.cli.estimate import figures
    from tokenmill.settings.parse import load_settings_file
    from tokenmill.steps.resolve import resolve
    from tokenmill.store import Store

    layout = resolve(load_settings_file(settings) | {"locked": False}, None)
    if folder := layout.settings.bins.folder:
        raise TokenmillError(
            f"bins.from: there is no corpus to estimate. See {folder}/stats/fertility.json."
        )
    found = figures.estimate(layout, Store(Path("results", layout.settings.name)))
    if as_json:
        write_json(**msgspec.to_builtins(found))
    else:
        write("".join(f"{printable(line)}\n" for line in _lines(found)))


def _lines(found: "Estimate") -> Iterator[str]:
    from tokenmill.settings.types import show_size
    from tokenmill.terminal import table

    def cells(amounts: "Amounts") -> Iterator[str]:
        for unit, margin in amounts.margins.items():
            value = getattr(amounts, unit)
            yield show_size(value) if unit == "bytes" else f"{value:,}"
            yield f"±{margin / max(value, 1):.1%}"

    rows = [[name, f"{r.share_read:.1%}", *cells(r)] for name, r in found.registers.items()]
    heads = ["register", "read", "documents", "", "bytes", "", "tokens", ""]
    yield from table([heads, *rows, ["total", "", *cells(found.total)]])
    for name, register in found.registers.items():
        for test, removal in register.removed.items():
            yield from ("", f"{name}: {test} removes {removal.share:.2%} of the rows, such as")
            yield from (f"  | {text[:90]}" for text in removal.examples)
    rows = [
        [f"{name}: {register}", f"{part['tokens']:,}", f"{part['epochs']:.2f}"]
        for name, pack in found.packs.items()
        for register, part in pack.items()
    ]
    yield from ["", *table([["pack", "tokens", "epochs"], *rows]), ""] if rows else [""]
    yield f"disk: about {show_size(found.disk_bytes)}"
    yield f"time: about {found.core_hours:.2g} core-hours to read and encode the corpus once"
    yield from (f"note: {note}" for note in found.notes)
