"""Records a release for the tests beside this file. Run it with that release's code:

PYTHONPATH=CHECKOUT/src:tests python -m releases.record tests/releases/release2
"""

import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import inspect

from support import observe
from tokenmill.settings import Settings


def settings_keys(kind, key=""):
    """Each key with its choices, if it has any. `*` stands for a name that the user picks."""
    match kind:
        case inspect.UnionType(types=[inner, *_]) | inspect.Metadata(type=inner):
            yield from settings_keys(inner, key)
        case inspect.VarTupleType():
            yield from settings_keys(kind.item_type, key)
        case inspect.DictType():
            yield from settings_keys(kind.value_type, f"{key}.*")
        case inspect.StructType():
            for field in kind.fields:
                yield from settings_keys(field.type, f"{key}.{field.encode_name}".lstrip("."))
        case _:
            yield key, list(getattr(kind, "values", ()))


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", "utf-8")


def record(release, project):
    shutil.copytree(release, project, dirs_exist_ok=True)
    names = sorted(path.stem for path in release.glob("recipes/*.yaml"))
    for name in names:
        print(observe.run(project, f"recipes/{name}.yaml"))
    ignore = shutil.ignore_patterns("logs", "report.html")
    shutil.copytree(project / "results/stored", release / "stored", ignore=ignore)
    shutil.copytree(project / "manifests", release / "locks")
    write_json(release / "pins.json", {n: observe.pins(project / "results" / n) for n in names})
    write_json(release / "answers.json", observe.answers(release / "stored"))
    surface = {
        "python": observe.signatures(),
        "commands": observe.commands(),
        "settings": dict(settings_keys(inspect.type_info(Settings))),
    }
    write_json(release / "surface.json", surface)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        record(Path(sys.argv[1]).absolute(), Path(scratch))
