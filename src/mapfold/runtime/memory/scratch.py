"""Where data past the budget goes."""

import os
import tempfile

from mapfold.runtime.resources import is_in_memory
from mapfold.runtime.settings import settings

_ON_DISK = "/var/tmp"


def scratch_path() -> str:
    """`--scratch`, or the temporary folder unless that is in memory and the system has one on disk."""
    if given := settings().scratch:
        return given
    folder = tempfile.gettempdir()
    if is_in_memory(folder) and os.access(_ON_DISK, os.W_OK) and not is_in_memory(_ON_DISK):
        return _ON_DISK
    return folder
