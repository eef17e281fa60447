"""What several commands share: their options, and how they read input and write output."""

import json
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tokenmill.errors import TokenmillError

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
    """Return the folder of a result that is named by its folder or by its manifest."""
    return result.parent if result.is_file() else result


# A terminal would act on these.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def read_inputs(arguments: list[str] | None, files: list[Path] | None) -> Iterator[tuple[str, str]]:
    """Yield each argument or file as one text, with a name for messages and its own line ends."""
    for number, argument in enumerate(arguments or [], 1):
        yield f"argument {number}", argument
    for path in files or ([] if arguments else [Path("-")]):
        name = "standard input" if path == Path("-") else str(path)
        try:
            data = sys.stdin.buffer.read() if path == Path("-") else path.read_bytes()
            text = data.decode("utf-8-sig")
        except OSError as error:
            raise TokenmillError(f"{name}: {error.strerror}.") from None
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise TokenmillError(f"{name}, line {line}: not UTF-8. Convert it to that.") from None
        yield name, text


def read_documents(
    arguments: list[str] | None, files: list[Path] | None, field: str | None
) -> Iterator[tuple[str, Iterable[str]]]:
    """Yield for each argument or file a name, and its documents as a register would read them.

    A pipe has no name that tells its format. It holds JSON with a `field`, and else one text.
    """
    if arguments:
        yield from ((name, [text]) for name, text in read_inputs(arguments, None))
    for path in files or ([] if arguments else [Path("-")]):
        if path.is_file():
            yield str(path), _file_documents(path, str(path), field)
            continue
        for name, text in read_inputs(None, [path]):
            yield name, _piped_documents(text, name, field) if field else [text]


def _file_documents(path: Path, name: str, field: str | None) -> Iterator[str]:
    from tokenmill.corpus.readers.read import read
    from tokenmill.corpus.source import ReadOptions
    from tokenmill.corpus.stamps import local_source

    try:
        for batch in read(local_source(name, path), ReadOptions(field=field or "text")):
            yield from batch.texts.texts()
    except OSError as error:
        raise TokenmillError(f"{name}: {error.strerror}.") from None
    except TokenmillError as error:
        # The reader's second line names keys of a register, of which only `field` is an option.
        fault, _, fix = str(error).replace(str(path), name).partition("\n")
        hint = " Name the right one with --field." if "`field`" in fix else ""
        raise TokenmillError(fault + hint) from None


def _piped_documents(text: str, name: str, field: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input.jsonl")
        path.write_bytes(text.encode())
        yield from _file_documents(path, name, field)


def visible(text: str) -> str:
    """Return the text with the control characters escaped that a terminal would act on."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def write_json(**fields: Any) -> None:
    """Write one JSON object on a line."""
    write(json.dumps(fields) + "\n")


def write(text: str) -> None:
    """Write to standard output as UTF-8 whatever the locale, and with no line end translated."""
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    sys.stdout.buffer.flush()
