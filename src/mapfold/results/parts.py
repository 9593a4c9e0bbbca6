"""A result as a folder of parts, which each rank writes for itself. The folder appears whole, by rename."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from mapfold.results.atomic import TABLE_ENDINGS, hidden_beside, refuse_other_files, writing
from mapfold.results.writers import table_writer
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import check_choice
from mapfold.runtime.supervision import cleanup

#: Writes the part of that number, from a schema and tables.
WritePart = Callable[[int, pa.Schema, Iterable[pa.Table]], None]


@contextmanager
def folder_of_parts(path: str, format_name: str, *, verbatim: bool) -> Iterator[WritePart]:
    """Collective. Every rank must see the folder's parent."""
    check_choice("format", format_name, [ending[1:] for ending in TABLE_ENDINGS])
    target = os.path.realpath(path)
    staging = world().on_root(lambda: hidden_beside(target))

    def write(number: int, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        writer = table_writer(f".{format_name}", schema, verbatim=verbatim)
        with writing(path), open(os.path.join(staging, f"part-{number:07}.{format_name}"), "xb") as file:
            writer.append(file, map(writer.encode, tables))
            file.flush()
            os.fsync(file.fileno())

    with cleanup.temporary(staging):
        world().on_root(lambda: _prepare(path, target, staging))
        yield write
        world().barrier("the commit of a folder")
        world().on_root(lambda: _commit(path, target, staging))


def _prepare(path: str, target: str, staging: str) -> None:
    with writing(path):
        refuse_other_files(path)
        os.mkdir(staging)
        if os.path.exists(target):
            os.chmod(staging, os.stat(target).st_mode)


def _commit(path: str, target: str, staging: str) -> None:
    """A folder cannot be renamed over another, so the earlier one steps aside, and comes back if the rename fails."""
    with writing(path):
        refuse_other_files(path)
        if not os.path.exists(target):
            os.rename(staging, target)
            return
        os.rename(target, earlier := hidden_beside(target, "earlier"))
        try:
            os.rename(staging, target)
        finally:
            if not os.path.exists(target):
                os.rename(earlier, target)
        cleanup.remove(earlier)
