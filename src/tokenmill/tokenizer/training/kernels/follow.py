"""The former home of `follow`, until `balance` imports it from `pairs`."""

from tokenmill.tokenizer.training.kernels.pairs import follow

__all__ = ["follow"]
