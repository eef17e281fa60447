"""The card and `settings.yaml`, which users may edit. A checksum in each shows if they have."""

import hashlib
import re

from tokenmill.store import WORK, Store

_UNSIGNED = "Written by Tokenmill, checksum {}. A run replaces this file unless you edit it."
# A template's text holds this line, and `install` fills in its checksum.
SIGNATURE = _UNSIGNED.format("0" * 16)
_CHECKSUM = re.compile(rb"(?<=Written by Tokenmill, checksum )[0-9a-f]{16}")


def is_unedited(data: bytes) -> bool:
    """Tell whether a file is still as a run wrote it."""
    return bool(_CHECKSUM.search(data)) and _signed(data) == data


def install(store: Store, path: str, text: str, *, is_input: bool = False) -> list[str]:
    """Write the file, unless it is edited or an input. Return a notice if it has to stay behind."""
    new, old = _signed(text.encode()), store.read(path)
    if old is None or (is_unedited(old) and not is_input):
        store.write(path, new)
        return []
    if _CHECKSUM.findall(old)[:1] == _CHECKSUM.findall(new)[:1]:
        return []
    current, noticed = f"{WORK}/card/{path}", f"{WORK}/card/{path}.noticed"
    store.write(current, new)
    if store.read(noticed) == old:
        return []
    store.write(noticed, old)
    return [
        f"{store.address(path)} is yours, so it stays, but it is out of date. "
        f"The current text is in {store.address(current)}."
    ]


def _signed(data: bytes) -> bytes:
    checksum = hashlib.sha256(_CHECKSUM.sub(b"", data, 1)).hexdigest()[:16]
    return _CHECKSUM.sub(checksum.encode(), data, 1)
