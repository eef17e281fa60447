"""Starting Snakemake on the workflow, from any folder."""

import os
import sys
from pathlib import Path
from typing import Any, NoReturn

from tokenmill.errors import TokenmillError

_CORES = ("-c", "--cores")
_SET_CORES = (*_CORES, "-j", "-e", "--jobs", "--executor", "--profile")
# A quarter of Snakemake's start-up would go on collecting garbage among its imports.
_SNAKEMAKE = (
    "import gc, runpy; gc.set_threshold(200_000); runpy.run_module('snakemake', alter_sys=True, "
    "run_name='__main__')"
)
# The workflow starts the server only once it has its plan. From here, the server can import the
# trainer while Snakemake itself is still starting.
_SERVER_FIRST = (
    "from tokenmill.runner import fork_server; "
    "fork_server.start('tokenmill.steps.sample', 'tokenmill.tokenizer.training.count'); "
)


def launch(settings: Path, given: list[str]) -> NoReturn:
    """Become Snakemake, with these targets and flags."""
    from tokenmill.settings.parse import load_settings_file, load_yaml

    # Snakemake would report a missing or broken file with a traceback.
    try:
        keys = load_settings_file(settings)
    except (TokenmillError, OSError) as error:
        sys.exit(f"tokenmill: {error}")
    workflow = _workflow_folder()
    named = [
        str(workflow / "profiles" / flag) if _is_shipped(before, flag) else flag
        for before, flag in zip(["", *given], given, strict=False)
    ]
    fixed = ["--configfile", str(settings), "--snakefile", str(workflow / "Snakefile")]
    if "--workflow-profile" not in given:
        # As flags, since Snakemake announces any profile. Without `none`, it would look for one.
        for key, value in load_yaml(workflow / "profiles/default/config.yaml").items():
            values = [] if value is True else value if isinstance(value, list) else [value]
            fixed += [] if f"--{key}" in given else [f"--{key}", *values]
        fixed += ["--workflow-profile", "none"]
    if any(flag.endswith("profiles/s3") for flag in named):
        _pass_region_to_plugin()
    if not any(flag.startswith(_SET_CORES) for flag in given):
        fixed += ["--cores", "all"]
    code = _SERVER_FIRST + _SNAKEMAKE if _trains_here(keys, given) else _SNAKEMAKE
    os.execv(sys.executable, [sys.executable, "-P", "-c", code, *fixed, *named])


def _trains_here(keys: dict[str, Any], given: list[str]) -> bool:
    """Tell whether the recipe needs our trainer, and no flag may move or stop its jobs."""
    from tokenmill.settings import settings_from

    if any(flag.startswith("-") and flag.partition("=")[0] not in _CORES for flag in given):
        return False
    try:
        settings = settings_from(keys)
    except (TokenmillError, OSError):
        return False  # The workflow reports it.
    return bool(settings.sampled) and settings.engine == "fast"


def _pass_region_to_plugin() -> None:
    """Snakemake's S3 plugin would ignore the region of the user's AWS settings."""
    try:
        from tokenmill.corpus.remote import s3
    except TokenmillError as error:
        sys.exit(f"tokenmill: {error}")
    if region := s3.region():
        os.environ.setdefault("SNAKEMAKE_STORAGE_S3_REGION", region)


def _is_shipped(option: str, value: str) -> bool:
    return option == "--profile" and value in ("slurm", "s3") and not Path(value).is_dir()


def _workflow_folder() -> Path:
    """Inside the package when that came from a wheel, and beside `src/` in a checkout."""
    package = Path(__file__).parent.parent
    shipped = package / "workflow"
    return shipped if shipped.is_dir() else package.parent.parent / "workflow"
