"""Snakemake's `--logger tokenmill`: progress in place of its own lines, and errors last and once.

Snakemake finds a plugin by the name of its package, and imports it for every workflow. So this
imports nothing of Tokenmill. A run that wants the terminal sets `listener`.
"""

import logging
import sys
from typing import Protocol

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

# The events that `--quiet rules` and `--quiet progress` hide.
_QUIET = {
    "rules": (LogEvent.JOB_INFO, LogEvent.GROUP_INFO, LogEvent.SHELLCMD),
    "progress": (LogEvent.PROGRESS, LogEvent.JOB_FINISHED, LogEvent.RUN_INFO),
    "host": (LogEvent.WORKFLOW_STARTED,),
}


class Listener(Protocol):
    """What a run offers to show its jobs."""

    # The jobs' own messages. While this is None, Snakemake's errors are all that is known.
    errors: list[str] | None

    def planned(self, rules: list[str]) -> None:
        """Note which rules have jobs in this run."""

    def started(self, job: int, log: str) -> None:
        """Note that the job with this number and this log file has started."""

    def finished(self, job: int) -> None:
        """Note that the job with this number has ended well."""

    def end(self) -> None:
        """Take the bars off the terminal."""


listener: Listener | None = None
handler: "LogHandler | None" = None


class LogHandler(LogHandlerBase):  # type: ignore[misc]
    """Without `has_formatter`, Snakemake gives it the formatter for its usual lines."""

    writes_to_stream = has_filter = True
    writes_to_file = has_formatter = needs_rulegraph = False

    def __post_init__(self) -> None:
        global handler
        given, handler = self.common_settings, self
        self._quiet = set() if given.verbose else {str(level) for level in given.quiet or ()}
        self._is_plain = given.verbose or given.debug_dag or given.printshellcmds or given.dryrun
        self.shows_progress = not (self._is_plain or self._quiet & {"all", "progress"})
        # Until a run takes over, it is not known whether Snakemake's lines are wanted.
        self._held: list[logging.LogRecord] = []
        self._ran_a_job = False
        self.is_muted = False  # once a run has been refused in words of its own

    def emit(self, record: logging.LogRecord) -> None:
        """Show a record, hold it back, or pass it on as progress."""
        event, fields = getattr(record, "event", None), record.__dict__
        self._ran_a_job |= event == LogEvent.JOB_INFO
        if self._is_plain or record.levelno == logging.WARNING:
            self._show(record)
        elif listener and event == LogEvent.RUN_INFO:
            listener.planned(list(fields["stats"]))
        elif listener and event == LogEvent.JOB_INFO:
            listener.started(fields["jobid"], "".join(fields["log"]))
        elif listener and event == LogEvent.JOB_FINISHED:
            listener.finished(fields["job_id"])
        elif not self._ran_a_job or not listener or record.levelno >= logging.ERROR:
            self._held.append(record)

    def close(self) -> None:
        """End with the errors. If no job ran, end with Snakemake's last word on why."""
        held, self._held = self._held, []
        errors = [record for record in held if record.levelno >= logging.ERROR]
        if listener:
            listener.end()
            own, listener.errors = listener.errors, []
            for message in own or ():
                print(message, file=sys.stderr, flush=True)
            if own is not None:
                errors = []
            held = [] if self._ran_a_job else held[-1:]
        for record in () if self.is_muted else errors or held:
            self._show(record)
        super().close()

    def _show(self, record: logging.LogRecord) -> None:
        given, event = self.common_settings, getattr(record, "event", None)
        hidden = [each for level in self._quiet for each in _QUIET.get(level, ())]
        hidden += [] if given.printshellcmds else [LogEvent.SHELLCMD]
        hidden += [] if given.debug_dag else [LogEvent.DEBUG_DAG]
        is_silenced = "all" in self._quiet and not given.dryrun and record.levelno < logging.ERROR
        if event in hidden or is_silenced or str(getattr(record, "quietness", "")) in self._quiet:
            return
        stream = sys.stdout if given.stdout and record.levelno < logging.ERROR else sys.stderr
        print(self.format(record), file=stream, flush=True)
