"""Two things that Snakemake's S3 plugin needs from us."""

import os
from functools import cache
from typing import Any


def pass_settings_to_jobs(workflow: Any) -> None:
    """Jobs read S3 inputs themselves, and need the settings that came as flags or in a profile."""
    tagged = (workflow.storage_provider_settings or {}).get("s3")
    settings = tagged and tagged.get_settings(None)
    for name, value in vars(settings).items() if settings else ():
        # The plugin's default region would override the one in the user's AWS settings.
        if isinstance(value, str) and (name, value) != ("region", "us-east-1"):
            os.environ[f"SNAKEMAKE_STORAGE_S3_{name.upper()}"] = value


def mend_bucket_check(storage_object: Any) -> None:
    """Replace the plugin's `bucket_exists`, which says no after any error.

    A policy that is scoped to a prefix denies that request. The plugin would then report every
    result as absent, and try to create the bucket.
    """
    from tokenmill.corpus.remote import S3, s3

    @cache
    def require(client: Any, bucket: str) -> None:
        """Only success is cached, since a missing bucket is about to be created."""
        try:
            client.head_bucket(Bucket=bucket)
        except s3.ERRORS as error:
            if s3.status_of(error) == 404:
                raise LookupError from None
            if s3.status_of(error) != 403:
                raise s3.failure(S3 + bucket, error) from None

    def bucket_exists(self: Any) -> bool:
        try:
            require(self.provider.s3c.meta.client, self.bucket)
        except LookupError:
            return False
        return True

    type(storage_object).bucket_exists = bucket_exists
