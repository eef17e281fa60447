"""Finding and reading inputs on the Hub and in S3, with few requests and no copy left over."""

HUB = "hf://datasets/"
S3 = "s3://"


def is_remote(path: str) -> bool:
    """Tell whether this is the path of a file on the Hub or in S3."""
    return path.startswith((HUB, S3))
