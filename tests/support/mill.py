"""Running the real workflow in a scratch folder, as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import yaml

CHECKOUT = Path(__file__).parents[2]
TOKENMILL = [sys.executable, "-m", "tokenmill"]


def write_jsonl(path, rows):
    """Rows are texts, or whole records."""
    path.parent.mkdir(parents=True, exist_ok=True)
    records = (row if isinstance(row, dict) else {"text": row} for row in rows)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
    return path


def tokenmill(folder, *arguments, env=None, check=True):
    """Its `stdout` has both streams. No outcome may show a traceback."""
    done = subprocess.run(
        [*TOKENMILL, *map(str, arguments)],
        cwd=folder,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert "Traceback" not in done.stdout, done.stdout
    assert not check or done.returncode == 0, done.stdout
    return done


def run(folder, settings, *flags, cores=2, **options):
    """`tokenmill run` on these settings. Results are in `folder/results/<name>`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "settings.yaml").write_text(yaml.safe_dump(settings), "utf-8")
    return tokenmill(folder, "run", "settings.yaml", *flags, "--cores", cores, **options)


def manifest(folder, name):
    return json.loads((folder / "results" / name / "manifest.json").read_bytes())


def rows(folder, glob):
    """Every row of the Parquet files that match, in the order of their names."""
    return [row for path in sorted(folder.glob(glob)) for row in pq.read_table(path).to_pylist()]
