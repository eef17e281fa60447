"""Tables for the terminal."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the rows as lines, with the first column to the left and the others to the right."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    grid = Table.grid(Column(), *(Column(justify="right") for _ in rows[0][1:]), padding=(0, 2))
    for row in rows:
        grid.add_row(*map(Text, row))  # As `Text`, a user's brackets are not read as markup.
    lines = Console(width=10_000).render_lines(grid, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
