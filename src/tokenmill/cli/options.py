"""The arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from tokenmill.api import Tokenizer

Result = Annotated[Path, typer.Argument(help="The folder results/<name>.")]
Files = Annotated[
    list[Path] | None, typer.Option("--file", "-f", help="Read this file; - is standard input.")
]
Field = Annotated[
    str | None,
    typer.Option("--field", help="The field of a row that holds its text. Default: text."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Write one JSON object a line.")]
Pretokenizer = Annotated[
    str | None, typer.Option("--pretokenizer", help="The split of a ranks file or a vocab.json.")
]
TOKENIZER = typer.Option(
    "--tokenizer", "-t", help="A result, a tokenizer's folder or file, or a Hub id."
)
TokenizerName = Annotated[str, TOKENIZER]
AllowSpecial = Annotated[
    bool, typer.Option("--allow-special", help="Turn special tokens in the text into their ids.")
]


def load_tokenizer(source: str, pretokenizer: str | None) -> "Tokenizer":
    """Load the tokenizer that `--tokenizer` names."""
    from tokenmill.api import Tokenizer

    settings: dict[str, Any] = {"pretokenizer": pretokenizer} if pretokenizer else {}
    return Tokenizer.load(source, **settings)


def result_folder(result: Path) -> Path:
    """The folder of a result that is named by its folder or by its manifest."""
    return result.parent if result.is_file() else result
