"""Finding and reading inputs in S3, with the settings of Snakemake's storage plugin.

The plugin itself downloads all of a job's objects before the job starts, needs rights on the whole
bucket, and takes any error for an absence. So inputs are listed and read here.
"""

import os
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, lru_cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

from tokenmill.corpus.discovery import (
    SPELL_OUT,
    all_excluded,
    is_result_in,
    no_match,
    refuse_mixed_splits,
)
from tokenmill.corpus.formats import is_data
from tokenmill.corpus.globs import Excludes, Glob, split_fixed
from tokenmill.corpus.remote import S3
from tokenmill.corpus.remote.transfer import CHUNK, Response, Transfer
from tokenmill.corpus.source import Source
from tokenmill.errors import TokenmillError
from tokenmill.storage.retries import TIMEOUT, TransientError

try:
    import boto3  # type: ignore[import-untyped]
    from botocore import UNSIGNED, exceptions  # type: ignore[import-untyped]
except ImportError:
    raise TokenmillError("s3:// needs boto3: install Tokenmill's `s3` extra.") from None

# The plugin's settings, which reach a job in the plugin's own environment variables.
_SETTINGS = ("ENDPOINT_URL", "REGION", "ACCESS_KEY", "SECRET_KEY", "TOKEN", "SIGNATURE_VERSION")
ERRORS = (exceptions.BotoCoreError, exceptions.ClientError, boto3.exceptions.Boto3Error)

_CUT = (exceptions.HTTPClientError, exceptions.ConnectionError, exceptions.IncompleteReadError)


class Item(NamedTuple):
    """An object as a listing gives it."""

    key: str
    size: int
    etag: str


def listing(bucket: str, prefix: str) -> list[Item] | None:
    """List the objects with this prefix, or return None if there is no such bucket."""
    try:
        pages = client().get_paginator("list_objects_v2")
        return [
            Item(item["Key"], item["Size"], item["ETag"])
            for page in pages.paginate(Bucket=bucket, Prefix=prefix)
            for item in page.get("Contents", ())
            if not item["Key"].endswith("/")
        ]
    except ERRORS as error:
        if status_of(error) == 404:
            return None
        raise failure(f"{S3}{bucket}/{prefix}", error) from None


def head(bucket: str, key: str) -> Item | None:
    """Return the object with this key, if there is one."""
    try:
        found = client().head_object(Bucket=bucket, Key=key)
    except ERRORS as error:
        if status_of(error) == 404:
            return None
        raise failure(f"{S3}{bucket}/{key}", error) from None
    return Item(key, found["ContentLength"], found["ETag"])


@contextmanager
def request(path: str, stamp: str | None, span: str | None) -> Iterator[Response]:
    """Make one request for an object, which must still have the ETag `stamp`."""
    bucket, _, key = path.removeprefix(S3).partition("/")
    extra = {name: value for name, value in {"Range": span, "IfMatch": stamp}.items() if value}
    try:
        answer = client().get_object(Bucket=bucket, Key=key, **extra)
    except ERRORS as error:
        if isinstance(error, _CUT) or status_of(error) == 429 or status_of(error) >= 500:
            raise TransientError(error) from None
        if status_of(error) in (404, 412):
            raise TokenmillError(
                f"{path} changed during the run.\nRun again once nothing is writing to it."
            ) from None
        raise failure(path, error) from None
    with closing(answer["Body"]) as body:
        yield Response.of(answer.get("ContentRange"), answer.get("ContentLength"), _chunks(body))


def status_of(error: Exception) -> int:
    """Return the HTTP status behind an error, or 0."""
    response = getattr(error, "response", None) or {}
    return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def failure(address: str, error: Exception) -> TokenmillError:
    """Put an error of boto3 in words for the user."""
    return TokenmillError(
        f"{address}: S3 gave an error ({error}).\n"
        "Check the address, the connection, your credentials and their rights on this prefix."
    )


def _chunks(body: Any) -> Generator[bytes, None, None]:
    try:
        yield from body.iter_chunks(CHUNK)
    except exceptions.BotoCoreError as error:
        raise TransientError(error) from None


def region() -> str | None:
    """Return the region of the user's AWS settings, if they have one."""
    # Amazon's other tools read AWS_REGION, and boto3 reads only AWS_DEFAULT_REGION.
    return os.environ.get("AWS_REGION") or boto3.Session().region_name or None


def client() -> Any:
    """Return the process's boto3 client, made with the storage plugin's settings."""
    return _connect(*(os.environ.get(f"SNAKEMAKE_STORAGE_S3_{name}") or None for name in _SETTINGS))


@lru_cache(1)
def _connect(*settings: str | None) -> Any:
    endpoint, given_region, access_key, secret_key, token, signature = settings
    session = boto3.Session(access_key, secret_key, token, given_region or region())
    config = boto3.session.Config(
        # Without keys, a public bucket can still be read.
        signature_version=signature if session.get_credentials() else UNSIGNED,
        read_timeout=TIMEOUT,
        retries={"max_attempts": 5, "mode": "standard"},
        # As in the plugin: not every S3-compatible store has Amazon's checksums.
        response_checksum_validation="when_required",
    )
    try:
        return session.client("s3", endpoint_url=endpoint, config=config)
    except ValueError as error:
        raise TokenmillError(f"{error}.\nCheck S3's endpoint URL and region.") from None


def find(patterns: Sequence[str], key: str, exclude: Sequence[str] = ()) -> list[Source]:
    """Return a register's objects, under the names that the same files would have on disk."""
    folders, items, matches = [], {}, []
    for pattern in patterns:
        fixed, rest = split_fixed(pattern.removeprefix(S3).rstrip("/").split("/"))
        if not fixed:
            raise TokenmillError(f"{key}: {pattern} has a wildcard in the bucket's name.")
        folder, listed = _match(fixed, rest)
        found = {f"{fixed[0]}/{item.key}": item for item in listed}
        folders.append(top := "/".join(folder))
        paths, met_result = (
            _inputs(top, Glob(rest), found) if folder == fixed else ([*found], False)
        )
        if not paths:
            raise no_match(pattern, key, SPELL_OUT if met_result else "Check the address.")
        items.update(found)
        matches.append(paths)
    base = os.path.commonpath(folders)
    excludes = Excludes([pattern.removeprefix("s3:/") for pattern in exclude], base)
    sources = {}
    for paths in matches:
        kept = [path for path in paths if path.removeprefix(f"{base}/") not in excludes]
        refuse_mixed_splits([S3 + path for path in kept], key, lambda at: at[len(S3) :] in items)
        for path in kept:
            sources[path] = Source(path.removeprefix(f"{base}/"), S3 + path, *items[path][1:])
    if not sources:
        raise all_excluded(key)
    return [sources[path] for path in sorted(sources)]


def _match(fixed: list[str], rest: list[str]) -> tuple[list[str], list[Item]]:
    """Return the pattern's fixed folder and every object below it, or the one that it names."""
    bucket, prefix = fixed[0], "".join(f"{part}/" for part in fixed[1:])
    may_be_object = bool(prefix) and not rest
    try:
        items = listing(bucket, prefix) or []
    except TokenmillError:
        # A policy may allow reading an object, and no listing.
        if not (may_be_object and (item := head(bucket, prefix[:-1]))):
            raise
        return fixed[:-1], [item]
    if may_be_object and not items and (item := head(bucket, prefix[:-1])):
        return fixed[:-1], [item]
    return fixed, items


def _inputs(top: str, glob: Glob, paths: Collection[str]) -> tuple[list[str], bool]:
    """Return the paths below `top` that match and lie in no result, and whether any others do."""

    def folders(path: str) -> list[str]:
        return list(accumulate(path.split("/")[:-1], "{}/{}".format))[top.count("/") + 1 :]

    exists = {*paths, *(folder for path in paths for folder in folders(path))}.__contains__
    is_result = cache(lambda folder: is_result_in(folder, exists, _first_bytes))
    matches = [path for path in paths if glob.matches(path.removeprefix(f"{top}/").split("/"))]
    outside = [path for path in matches if not any(map(is_result, folders(path)))]
    return [path for path in outside if is_data(path, exists)], len(outside) < len(matches)


def _first_bytes(path: str) -> bytes:
    with closing(Transfer(S3 + path, partial(request, S3 + path, None))) as download:
        return bytes(download.read(40))
