"""A file that a job writes itself, beside its result."""

import os
from collections.abc import Iterable
from typing import Any

from mapfold.io.files import expand, is_path
from mapfold.results.atomic import TABLE_ENDINGS, check_writable, format_of_parts, is_folder
from mapfold.results.result import Result
from mapfold.results.writers import check_ending
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError


def check_further_output(
    given: Any, option: str, sources: Iterable[Any], endings: tuple[str, ...] = TABLE_ENDINGS
) -> None:
    """Before the work. Collective."""

    def check() -> None:
        path = os.path.expanduser(os.fspath(given))
        read = [file for source in sources if is_path(source) for file in expand(source) if os.path.exists(file)]
        places = (own for file in read for own in (file, os.path.dirname(file) or "."))
        if os.path.exists(path) and any(os.path.samefile(path, own) for own in places):
            raise InputError(f"cannot write {path}: this job also reads it; give {option} another path")
        check_ending(path, endings)
        check_writable(path)

    world().on_root(check)


def write_further_output(result: Result, given: Any) -> None:
    """Collective."""
    if is_folder(path := os.fspath(given)):
        result.write_parts(path, format_of_parts(path))
    else:
        result.write(path)
