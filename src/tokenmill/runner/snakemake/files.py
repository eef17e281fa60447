"""A task's files as Snakemake must see them: below a module's prefix, in S3, or on disk."""

import time
from collections.abc import Container
from pathlib import Path
from typing import Any

from tokenmill.corpus.source import Source
from tokenmill.corpus.stamps import is_local, modified_ns
from tokenmill.errors import TokenmillError
from tokenmill.runner.snakemake import s3_plugin
from tokenmill.store import Store, is_work
from tokenmill.tasks import Task, record_path


class Files:
    def __init__(self, workflow: Any, name: str) -> None:
        self._workflow, self.folder = workflow, f"results/{name}"
        self._unprefixed = Store(Path(self.folder))
        self._ancient, self._local = workflow.globals["ancient"], workflow.globals["local"]
        s3_plugin.pass_settings_to_jobs(workflow)
        self.store = self._open_store()
        # Whether the rules were made before the inputs' sizes were known. How many intermediate
        # files a task has depends on those, so then its record stands in for them.
        self.deferred = False
        self.up_to_date: Container[str] = ()  # task ids

    def result(self, path: str) -> str:
        return str(self._unprefixed.file(path))

    def declared(self, paths: Any) -> list[str]:
        return [path for path in paths if not (is_work(path) and self.deferred)]

    def inputs(self, task: Task) -> dict[str, list[Any]]:
        """By role. Times must not rerun a task that is up to date, so its inputs are `ancient`.

        The plan is not among them. It is saved after the DAG is built, and a job on another machine
        fetches it when it parses the Snakefile.
        """
        roles = {role: self.declared(paths) for role, paths in task.inputs.items()}
        roles |= {role: list(map(record_path, names)) for role, names in task.needs.items()}
        if self.deferred or self.store.in_s3:
            roles["records"] = list(map(record_path, task.after))
        flag = self._ancient if task.id in self.up_to_date else str
        files = {r: [flag(self.result(p)) for p in paths] for r, paths in roles.items()}
        for role, sources in task.sources.items():
            files[role] = list(filter(None, map(self._source, sources)))
        return files

    def _source(self, source: Source) -> Any:
        path = source.path
        # Jobs fetch remote inputs themselves, as Snakemake would download them all first.
        # Snakemake takes braces for wildcards, and a time in the future for a fault of the clock.
        if not is_local(source) or "{" in path or modified_ns(source) > time.time_ns():
            return None
        return self._local(path if self.has_producer(path) else self._ancient(path))

    def has_producer(self, path: str) -> bool:
        return bool(self._workflow.dag.output_index.match_producers(path))

    @property
    def executes(self) -> bool:
        """Known only once the DAG is being built."""
        return self._workflow.execution_settings is not None and not self._workflow.dryrun

    def _open_store(self) -> Store:
        # In a module, or with default storage, Snakemake moves every path that is not `local`.
        root = self._workflow.modifier.modify_path(self.folder)
        remote = getattr(root, "flags", {}).get("storage_object")
        if remote is None:
            return Store(Path(root))
        if not remote.query.startswith("s3://"):
            raise TokenmillError(f"{remote.query}: results can lie on disk or in S3 only.")
        s3_plugin.mend_bucket_check(remote)
        return Store(remote.local_path(), remote.query)
