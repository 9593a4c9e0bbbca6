"""What ranks share with the process that started them for `--ranks` or `mf.run`: a private folder, and its number.

The folder has their failure's message, a list of their temporary files, any standard input, and a pipe for their
standard output, which keeps it apart from what the launcher prints.
"""

import os
from contextlib import suppress

_PARENT, _FOLDER, _CHECKPOINT = "MAPFOLD_PARENT", "MAPFOLD_FOLDER", "MAPFOLD_CHECKPOINT"
VARIABLES = (_PARENT, _FOLDER, _CHECKPOINT)
FAILURE, LEFTOVERS, INPUT, OUTPUT = "failure", "leftovers", "input", "output"


def environment_for_ranks(folder: str, checkpoint: str | None) -> dict[str, str]:
    return {_PARENT: str(os.getpid()), _FOLDER: folder, _CHECKPOINT: checkpoint or ""}


def file(name: str) -> str | None:
    """The path of a file in the parent's folder, or None if no Mapfold process started this rank."""
    return os.path.join(os.environ[_FOLDER], name) if _FOLDER in os.environ else None


def automatic_checkpoint() -> str | None:
    """A folder that the parent keeps only so that it can start the ranks again."""
    return os.environ.get(_CHECKPOINT) or None


def own_folders() -> list[str]:
    """Those that the parent would have removed."""
    return [os.environ[name] for name in (_FOLDER, _CHECKPOINT) if os.environ.get(name)]


def is_gone() -> bool:
    try:
        if _PARENT in os.environ:
            os.kill(int(os.environ[_PARENT]), 0)
    except ProcessLookupError:
        return True
    return False


def redirect_output() -> None:
    if pipe := file(OUTPUT):
        with suppress(OSError):
            descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
            os.set_blocking(descriptor, True)
            os.dup2(descriptor, 1)
            os.close(descriptor)
