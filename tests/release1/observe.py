from releases.observe import RELEASE_1 as HERE  # noqa: F401
