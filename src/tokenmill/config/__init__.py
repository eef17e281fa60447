"""The settings: the only place that validates them and knows their defaults."""

from tokenmill.config.model import Register, Settings, TokenizerSettings, Wrapper

__all__ = ["Register", "Settings", "TokenizerSettings", "Wrapper"]
