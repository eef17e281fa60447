"""How Snakemake was started. No other module reads the attributes of its `workflow` object."""

import os
from pathlib import Path
from typing import Any

from tokenmill.corpus.remote import S3
from tokenmill.errors import TokenmillError


class Invocation:
    """`snakefile` is the outermost of Tokenmill's own Snakefiles that is being read."""

    def __init__(self, workflow: Any, snakefile: str) -> None:
        self._workflow = workflow
        self.is_module = Path(snakefile).resolve() != Path(workflow.main_snakefile).resolve()
        # A job on a cluster reads the Snakefile again, in a process of its own.
        self.is_main_process: bool = workflow.is_main_process
        self.settings_files = [str(path) for path in workflow.overwrite_configfiles or ()]
        self._pass_s3_settings_to_jobs()

    @property
    def runs_jobs(self) -> bool:
        """False for a dry run, `--touch`, `--summary` and the like. Ask once the DAG is built."""
        workflow = self._workflow
        return not (workflow.execution_settings is None or workflow.dryrun or workflow.touch)

    @property
    def has_until(self) -> bool:
        """Whether `--until` was given."""
        return bool(self._workflow.dag_settings.until)

    @property
    def targets(self) -> frozenset[str]:
        """The rules and files that the command asks for. Ask once the Snakefile has been read."""
        return frozenset(self._workflow.dag_settings.targets)

    @property
    def own_cores(self) -> int:
        """The cores that the run has to itself: none on a cluster, where others wait for them."""
        resources = self._workflow.resource_settings
        return 0 if resources.nodes else int(resources.cores or 0)

    def _pass_s3_settings_to_jobs(self) -> None:
        """Jobs read S3 inputs themselves, and need the settings that came as flags."""
        tagged = (self._workflow.storage_provider_settings or {}).get("s3")
        settings = tagged and tagged.get_settings(None)
        for name, value in vars(settings).items() if settings else ():
            # The plugin's default region would override the one in the user's AWS settings.
            if isinstance(value, str) and (name, value) != ("region", "us-east-1"):
                os.environ[f"SNAKEMAKE_STORAGE_S3_{name.upper()}"] = value


def address_of(file: Any) -> str:
    """Return where one of a rule's files really lies: its path, or its address in S3."""
    address = str(file.storage_object.query if file.is_storage else file)
    if file.is_storage and not address.startswith(S3):
        raise TokenmillError(f"{address}: results can lie on disk or in S3 only.")
    return address
