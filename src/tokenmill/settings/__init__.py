"""The settings: the only place that validates them and knows their defaults."""

from tokenmill.settings.chat import Wrapper
from tokenmill.settings.model import Settings, settings_from
from tokenmill.settings.registers import Register
from tokenmill.settings.tokenizer import TokenizerSettings, tokenizer_settings

__all__ = [
    "Register",
    "Settings",
    "TokenizerSettings",
    "Wrapper",
    "settings_from",
    "tokenizer_settings",
]
