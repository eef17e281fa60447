"""What a user can see of Tokenmill, through the command, the public API and the files alone."""

import contextlib
import hashlib
import inspect
import io
import json
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq

RELEASES = [Path(__file__).parents[1] / "releases" / name for name in ("release1", "release2")]
RELEASE_1, RELEASE_2 = RELEASES
TEXT = "it's a Mill <|pad|> of 1984, ü 😀"
_FLAGS = re.compile(r"^  (-[\w-]+(?:, -[\w-]+)*)( [<\[A-Z])?", re.MULTILINE)


def read_json(path):
    return json.loads(path.read_bytes())


def make_project(release, folder):
    """The release's inputs, its locks and its stored result, as they are after an upgrade."""
    for name in ("corpus", "recipes", "stored"):
        shutil.copytree(release / name, folder / name)
    shutil.copytree(release / "locks", folder / "manifests")
    shutil.copytree(release / "stored", folder / "results/stored")
    return folder


def run(folder, *arguments, check=True):
    """The output of `tokenmill run`, which must end well, or badly without `check`."""
    command = [sys.executable, "-m", "tokenmill", "run", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    assert (done.returncode == 0) == check, done.stdout + done.stderr
    return done.stdout + done.stderr


def command(*arguments):
    """The output of any other command, which must end well. It runs in this process, for speed."""
    from tokenmill.cli import main

    output = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with (
        patch.object(sys, "argv", ["tokenmill", *map(str, arguments)]),
        contextlib.redirect_stdout(output),
    ):
        try:
            main()
        except SystemExit as end:
            assert not end.code, (end.code, output.buffer.getvalue())
    return output.buffer.getvalue().decode()


def commands():
    """Each command's flags, and whether a flag takes a value."""
    names = re.findall(r"^  (\w+)", command("--help").partition("Commands:")[2], re.MULTILINE)
    found = {}
    for name in names:
        lines = _FLAGS.findall(command(name, "--help"))
        found[name] = {flag: bool(value) for flags, value in lines for flag in flags.split(", ")}
    return found


def signatures():
    """The parameters of each public function and method. An attribute has None."""
    import tokenmill

    tokenizer = tokenmill.Tokenizer.load(RELEASE_2 / "stored")
    packed = tokenmill.Packed(RELEASE_2 / "stored/packed/base")
    found = dict.fromkeys(tokenmill.__all__) | {"Packed": _parameters(tokenmill.Packed)}
    for value in (tokenizer, packed):
        for name in dir(value):
            if not name.startswith("_") or name in ("__len__", "__getitem__", "__iter__"):
                is_method = callable(getattr(type(value), name, None))
                parameters = _parameters(getattr(value, name)) if is_method else None
                found[f"{type(value).__name__}.{name}"] = parameters
    return found


def _parameters(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def answers(result):
    """What the commands and classes give for the stored result."""
    from tokenmill import Packed, Tokenizer

    tokenizer = Tokenizer.load(result)
    ids = tokenizer.encode(TEXT)
    base = Packed(result / "packed/base", batch_size=2, rank=1, world_size=2)
    with contextlib.chdir(result):
        printed = {
            "trace": command("trace", "packed/base", 0, 5, "--json"),
            "trace sft": command("trace", "packed/sft/validation", 0, "--json"),
            "count": command("count", "bins", "--json"),
            "count text": command("count", "-t", ".", "--json", TEXT),
            "encode": command("encode", "-t", ".", "--json", TEXT),
            "decode": command("decode", "-t", ".", "--json", *ids),
        }
    return {
        **{name: list(map(json.loads, text.split("\n")[:-1])) for name, text in printed.items()},
        "ids": ids,
        "special ids": tokenizer.encode(TEXT, allow_special=True, add_eos=True),
        "tokens": [token._asdict() for token in tokenizer.tokens(TEXT)],
        "state": base.state_after(base[2]),
        "batches": {
            path: digest(Packed(result / "packed" / path, batch_size=2))
            for path in ("base", "base/validation", "sft")
        },
    }


def digest(batches):
    names = ("input_ids", "labels", "position_ids", "row")
    arrays = [[batch[name].tolist() for name in names] for batch in batches]
    return hashlib.sha256(json.dumps(arrays).encode()).hexdigest()


def pins(result):
    """A hash of each thing that a model depends on: sample, tokenizers, ids and pack rows."""
    rows = defaultdict(list)
    for pattern in ("sample/*", "bins/*/*/*", "chat/*/*/*", "packed/*/*/*.parquet"):
        for path in sorted(result.glob(pattern)):
            place = path if pattern == "sample/*" else path.parent
            columns = ("text", "input_ids", "assistant_masks", "seq_lengths", "source", "row")
            rows[str(place.relative_to(result))] += (
                [row.get(name) for name in columns] for row in pq.read_table(path).to_pylist()
            )
    for path in (result / "tokenizer/tokenizer.json", *result.glob("compare/*/tokenizer.json")):
        rows[str(path.relative_to(result))] = read_json(path)
    encoded = {place: json.dumps(some, sort_keys=True).encode() for place, some in rows.items()}
    return {place: hashlib.sha256(data).hexdigest() for place, data in sorted(encoded.items())}


def lost(old, new, at=""):
    """The places where `new` lacks or changes something of `old`. It may have further keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{at}/{key}: gone" for key in old.keys() - new.keys()]
        shared = old.keys() & new.keys()
        return gone + [line for key in shared for line in lost(old[key], new[key], f"{at}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return lost(dict(enumerate(old)), dict(enumerate(new)), at)
    return [] if old == new else [f"{at}: {old!r} -> {new!r}"]
