"""Each register's inputs, from disk, S3 or the Hub, as they are at the start of a run."""

from tokenmill.corpus.discovery import demo
from tokenmill.corpus.discovery.find import find
from tokenmill.corpus.remote import S3
from tokenmill.corpus.source import Source
from tokenmill.errors import TokenmillError
from tokenmill.settings import Register


def locate(name: str, register: Register) -> tuple[Register, list[Source]]:
    """Return the register, with its `revision` pinned to a commit, and its files."""
    key = f"registers.{name}.files"
    in_s3 = {pattern.startswith(S3) for pattern in register.files}
    if register.dataset:
        from tokenmill.corpus.remote import hub

        register, sources = hub.find(register, key)
    elif len(in_s3) > 1:
        raise TokenmillError(f"{key}: some are in S3 and some on disk. Make two registers.")
    elif True in in_s3:
        from tokenmill.corpus.remote import s3

        sources = s3.find(register.files, key, register.exclude)
    else:
        demo.provide(register.files)
        sources = find(register.files, key, register.exclude)
    return register, _within(sources, register.limit)


def _within(sources: list[Source], limit: int | None) -> list[Source]:
    """Take files in order until their stored sizes reach the limit."""
    total = 0
    for count, source in enumerate(sources, 1):
        total += source.size
        if limit is not None and total >= limit:
            return sources[:count]
    return sources
