"""Output files that appear whole, by rename, or not at all."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from mapfold.runtime.errors import InputError
from mapfold.runtime.supervision import cleanup

TABLE_ENDINGS = (".csv", ".tsv", ".jsonl", ".csv.gz", ".tsv.gz", ".jsonl.gz", ".parquet", ".xlsx")
_PART = re.compile(rf"part-\d{{7}}({'|'.join(map(re.escape, TABLE_ENDINGS))})")


def check_writable(path: str) -> None:
    """Find out now, and not after the work, by making the temporary file."""
    if is_folder(path):
        with writing(path), cleanup.temporary(staging := hidden_beside(os.path.realpath(path))):
            refuse_other_files(path)
            os.mkdir(staging)
        return
    with _temporary(path):
        pass


def is_folder(path: str) -> bool:
    """Whether an output is to be a folder of parts."""
    return path.endswith(("/", os.sep))


def refuse_other_files(path: str) -> None:
    """Replacing the folder would delete them."""
    if os.path.isfile(os.path.realpath(path)) or os.path.realpath(path) == os.getcwd():
        cause = "it is the current one" if os.path.isdir(path) else "a file has that name"
        raise InputError(f"cannot write the folder {path}: {cause}; choose another path")
    for name in os.listdir(path) if os.path.exists(path) else ():
        if not _PART.fullmatch(name) or not os.path.isfile(os.path.join(path, name)):
            raise InputError(f"cannot replace the folder {path}: {name} in it is not a part; choose another path")


def format_of_parts(folder: str) -> str:
    """That which its name ends with, as in scores.csv/, or else Parquet."""
    name = os.path.basename(os.path.normpath(folder)).lower()
    if name.endswith((".npy", ".mtx", ".json")):
        raise InputError(f"cannot write {folder}: parts are tables, so its name may end in {', '.join(TABLE_ENDINGS)}")
    return next((ending[1:] for ending in TABLE_ENDINGS if name.endswith(ending)), "parquet")


@contextmanager
def whole_file(path: str) -> Iterator[BinaryIO]:
    """A file that replaces `path` if the block ends without an error."""
    with _temporary(path) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        os.replace(file.name, os.path.realpath(path))


@contextmanager
def _temporary(path: str) -> Iterator[BinaryIO]:
    target = os.path.realpath(path)  # replace what a link points to, not the link
    if os.path.exists(target) and not (os.path.isfile(target) and os.access(target, os.W_OK)):
        cause = "it is read-only" if os.path.isfile(target) else "it is a folder or a device"
        parts = f", or give {path}/ for a table in parts" if os.path.isdir(target) else ""
        raise InputError(f"cannot write {path}: {cause}; choose another path{parts}")
    temporary = hidden_beside(target)
    with writing(path), cleanup.temporary(temporary), open(temporary, "xb") as file:
        if os.path.exists(target):
            shutil.copymode(target, temporary)
        yield file


@contextmanager
def writing(path: str) -> Iterator[None]:
    """Trouble with the file system becomes an InputError that names the output."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        remedy = "make room, or choose another disk" if error.errno == errno.ENOSPC else "choose another path"
        if not os.path.exists(os.path.dirname(os.path.realpath(path))):
            remedy = "create its folder first"
        raise InputError(f"cannot write {path}: {error.strerror or error}; {remedy}") from None


def hidden_beside(target: str, purpose: str = "partial") -> str:
    """A new name on the same file system, so that a rename can follow."""
    folder, name = os.path.split(target)
    return os.path.join(folder, f".{name[:40]}.{secrets.token_hex(4)}.{purpose}")


def names_path(path: str) -> str:
    """Where the names of a matrix's nodes go."""
    return f"{os.path.splitext(path)[0]}.nodes.txt"


def columns_path(path: str) -> str:
    """Where the names of its columns go, if they are not those of its rows."""
    return f"{os.path.splitext(path)[0]}.columns.txt"
