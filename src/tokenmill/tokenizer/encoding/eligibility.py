"""The former home of `split_name`, until `codec` imports it from `shapes`."""

from tokenmill.tokenizer.encoding.shapes import split_name

__all__ = ["split_name"]
