"""The settings: the only place that validates them and knows their defaults."""

from tokenmill.config.check import settings_from, tokenizer_settings
from tokenmill.config.model import Register, Settings, TokenizerSettings, Wrapper

__all__ = [
    "Register",
    "Settings",
    "TokenizerSettings",
    "Wrapper",
    "settings_from",
    "tokenizer_settings",
]
