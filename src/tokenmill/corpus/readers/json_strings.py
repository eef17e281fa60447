"""A JSON string's text as UTF-8, without a `str` in between.

Outside ASCII, making a `str` and encoding it again takes twice as long as all the rest of reading.
"""

import codecs

import numpy as np
import pyarrow as pa
from msgspec import Raw

from tokenmill.storage.ragged import Ragged

# For shorter lines, the call for each costs more than it saves.
_LEAST_LINE = 400


def suits(block: bytes, lines: int) -> bool:
    """Whether `unquote` is quicker for the strings in these lines, and right for all of them."""
    if len(block) < _LEAST_LINE * lines or block.isascii():
        return False
    values = np.frombuffer(block, np.uint8)
    # JSON's other escapes mean the same in Python.
    unusual = (values[1:] == ord("u")) | (values[1:] == ord("/"))
    if (unusual & (values[:-1] == ord("\\"))).any():
        return False
    try:
        Ragged.from_bytes([block]).to_strings().validate(full=True)
    except pa.ArrowInvalid:  # not UTF-8
        return False
    return True


def unquote(value: Raw) -> bytes:
    """Like `str.encode`, it raises TypeError for any other value than a string."""
    view = memoryview(value)
    if view[0] != ord('"'):
        raise TypeError("not a JSON string")
    return codecs.escape_decode(view[1:-1])[0]
