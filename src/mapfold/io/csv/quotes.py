"""Finds the line breaks that end a record, as against those inside a quoted cell."""

import numpy as np

from mapfold.data.read_options import BACKSLASH
from mapfold.io.text import BOM
from mapfold.jit.compiler import kernel
from mapfold.runtime.arrays import Array

_QUOTE, _BACKSLASH, _SPACE, _TAB, _LF, _CR = b'"\\ \t\n\r'
_BOM = tuple(BOM)


def scan_quotes(data: bytes, delimiter: str, quoting: str, inside: bool) -> tuple[bool, int, int]:
    """Whether `data` ends inside quotes, and where its first and last whole records end (0 if it has none).

    `data` starts a line. A quote opens a cell only at the cell's start, so the one in `5" disk` is just a character.
    """
    return _scan(np.frombuffer(data, np.uint8), ord(delimiter), quoting == BACKSLASH, inside)


@kernel
def _scan(data: Array, delimiter: int, backslashes: bool, inside: bool) -> tuple[bool, int, int]:
    first = last = 0
    may_open, skipped_to = True, 0
    for position in range(len(data)):
        byte = data[position]
        if position < skipped_to:
            continue
        if inside:
            if backslashes and byte == _BACKSLASH:
                skipped_to = position + 2
            elif byte == _QUOTE:
                # A doubled quote closes the cell and opens it again.
                inside, may_open = False, position + 1 < len(data) and data[position + 1] == _QUOTE
        elif byte == _QUOTE:
            inside = may_open
        elif byte == _LF or (byte == _CR and (position + 1 == len(data) or data[position + 1] != _LF)):
            last = position + 1
            first = first or last
            may_open = True
        elif byte == delimiter or (delimiter == _SPACE and byte == _TAB):
            may_open = True
        elif byte == _BOM[0] and position + 2 < len(data) and (data[position + 1], data[position + 2]) == _BOM[1:]:
            skipped_to = position + 3
        elif byte != _SPACE:
            may_open = False
    return inside, first, last
