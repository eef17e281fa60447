"""The one kind of error that is the user's to fix, and so is shown without a traceback."""


class TokenmillError(ValueError):
    """Bad settings or input. The message names the file, line or key, and the fix."""
