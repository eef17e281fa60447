"""The former home of `replace_rows`, until `codec` imports it from `arrays`."""

from tokenmill.tokenizer.arrays import replace_rows
from tokenmill.tokenizer.encoding.guarded import GuardedEncoder as Fast

__all__ = ["Fast", "replace_rows"]
