"""Lets the steps of a user's program resume, by knowing each step through all that led to it.

A step's name is a checksum of its sources, of the steps before it, and of its functions with the values that they use.
So a changed program never finds another's work. What cannot be described so, or changes as the step runs (which shows a
side effect), is not saved and runs again.
"""

import dis
import hashlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodDescriptorType, ModuleType
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.formats.files import File, stamps
from mapfold.mapreduce.batch import Batch, Stream
from mapfold.runtime import codec, counters, ledger, terminal
from mapfold.runtime.errors import is_users_file
from mapfold.runtime.ranks import world
from mapfold.runtime.resume import journal, resumable
from mapfold.runtime.settings import settings
from mapfold.runtime.splits import Splits
from mapfold.runtime.store import Store

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, PurePath, np.generic, np.dtype)


@dataclass(frozen=True)
class Lineage:
    parts: tuple[Any, ...]
    files: Mapping[str, Any] = field(default_factory=dict)  # what a checkpoint refuses a change of

    def then(self, *parts: Any) -> "Lineage":
        return Lineage((*self.parts, *parts), self.files)


def files_lineage(files: list[File], *how: Any) -> Lineage:
    return Lineage(([(file.path, file.encoding) for file in files], *how), stamps(files))


def joined(lineages: list[Lineage | None]) -> Lineage | None:
    if len(known := [lineage for lineage in lineages if lineage]) < len(lineages):
        return None
    return Lineage(tuple(one.parts for one in known), {name: s for one in known for name, s in one.files.items()})


def settled(lineage: Lineage | None) -> Lineage | None:
    """As it is now, in one word. Collective."""
    if lineage is None or settings().checkpoint is None:
        return None
    names = set(world().allgather(_Describer.name_of(lineage.parts)[0]))
    return None if len(names) > 1 or None in names else Lineage(tuple(names), lineage.files)


@contextmanager
def resuming(lineage: Lineage | None, splits: Splits[Any]) -> Iterator[Splits[Any]]:
    """The same splits, which are saved as they are used up if they run users' functions. Collective."""
    if lineage is None or (scope := settings().checkpoint) is None:
        yield splits
        return
    name, is_users = own = _Describer.name_of(lineage.parts)
    if len(set(world().allgather(own))) > 1 or name is None or not is_users:
        if is_users and not scope.program and world().rank == 0:
            _say_that_a_step_is_not_saved(scope.path)
        yield splits
        return
    with resumable(f"pairs-{name}", lambda: {**lineage.files, "the number of splits": len(splits)}):
        done, store = journal("splits"), Store()

    def passed_on(index: int, stream: Stream) -> Iterator[Batch]:
        held, counts = [], dict[str, int]()
        batches = stream.batches()
        while (batch := counters.noted(counts, lambda: next(batches, None))) is not None:
            held.append(store.put(batch := batch.compacted(), batch.nbytes))
            yield batch

        def saved() -> Any:
            is_pure = _Describer.name_of(lineage.parts)[0] == name
            return (counts, [(batch.keys, batch.values) for batch in (one.get() for one in held)]) if is_pure else None

        done.add(str(index), saved)

    def load(index: int) -> Any:
        if (saved := done.saved.get(str(index))) is None:
            stream = splits.load(index)
            return Stream(batches=passed_on(index, stream))
        ledger.count_restored_instead()
        for counter, amount in saved[0].items():
            counters.count(counter, amount)
        return Stream(batches=(Batch(*columns) for columns in saved[1]))

    yield Splits(splits.owners, load)
    done.close()


@cache
def _say_that_a_step_is_not_saved(folder: str) -> None:
    """At once, since a summary would come after the hours that are at stake."""
    terminal.notice(
        f"A step cannot be saved in {folder}, and will run again on resuming: its functions use more than plain data "
        "that is the same on every rank, such as an object or the environment."
    )


class _Describer:
    def __init__(self) -> None:
        self._hash, self._functions, self._is_users = hashlib.blake2b(digest_size=12), set[int](), False

    @staticmethod
    def name_of(item: Any) -> tuple[str | None, bool]:
        """None if it cannot be described. And whether it holds a function of the user's."""
        describer = _Describer()
        with suppress(TypeError, RecursionError, OSError):
            describer._add(item)
            return describer._hash.hexdigest(), describer._is_users
        return None, describer._is_users

    def _add(self, item: Any) -> None:
        self._hash.update(f"<{type(item).__name__}>".encode())
        if isinstance(item, _PLAIN):
            self._hash.update(ascii(item).encode())
        elif isinstance(item, np.ndarray) and item.dtype.hasobject:
            self._add(item.tolist())
        elif isinstance(item, np.ndarray | pa.Array):
            for frame in codec.encode(np.asarray(item) if isinstance(item, np.ndarray) else item):
                self._hash.update(frame)
        else:
            for part in self._parts(item):
                self._add(part)
            self._hash.update(b"</>")

    def _parts(self, item: Any) -> list[Any]:
        if isinstance(item, tuple | list | dict):
            return list(item.items() if isinstance(item, dict) else item)
        if isinstance(item, set | frozenset):
            return sorted(item, key=ascii)
        if isinstance(item, re.Pattern):
            return [item.pattern, item.flags]
        if isinstance(item, partial):
            return [item.func, item.args, item.keywords]
        if isinstance(item, CodeType):
            return [item.co_code, item.co_consts, item.co_names]
        if isinstance(item, ModuleType):
            path = getattr(item, "__file__", None)
            return [item.__name__, path and is_users_file(path) and Path(path).read_bytes()]
        if isinstance(function := getattr(item, "py_func", item), FunctionType):  # also Numba's
            return self._function(function)
        owner = getattr(item, "__self__", None)
        if isinstance(item, BuiltinFunctionType | MethodDescriptorType | np.ufunc):
            return [item.__name__, owner]
        if (
            isinstance(item, type)
            and not is_users_file(getattr(sys.modules.get(item.__module__), "__file__", "<frozen"))
            and item.__module__ != "__main__"
        ):
            return [item.__module__, item.__qualname__]
        raise TypeError(item)

    def _function(self, function: FunctionType) -> list[Any]:
        if id(function) in self._functions:
            return [function.__qualname__]
        self._functions.add(id(function))
        enclosed = [_contents(cell) for cell in function.__closure__ or ()]
        held = [function.__defaults__, function.__kwdefaults__, enclosed]
        if not is_users_file(function.__code__.co_filename):
            return [function.__module__, function.__qualname__, held]
        self._is_users, known, names = True, function.__globals__, _names(function.__code__)
        if "getenv" in names or any(map(_is_users_module, _imports(function.__code__))):
            raise TypeError(function)
        used = {name: known[name] for name in names if name in known}
        modules = [value for value in (*used.values(), *enclosed) if isinstance(value, ModuleType)]
        return [function.__code__, held, used, _attributes(modules, names)]


def _attributes(modules: list[ModuleType], names: list[str]) -> list[Any]:
    """What a function may take from these modules, such as `sys.argv`. A library's functions need no describing."""
    found = []
    for module in modules:
        is_users = is_users_file(getattr(module, "__file__", None) or "<frozen")
        for value in (vars(module)[name] for name in names if name in vars(module)):
            if isinstance(value, ModuleType) and value not in modules:
                modules.append(value)
            if is_users or not callable(value):
                found.append(value)
    return found


def _imports(code: CodeType) -> list[str]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]
    return [*own, *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _imports(inner))]


def _is_users_module(name: str) -> bool:
    """Also if it is one of those whose values differ from run to run."""
    top = name.partition(".")[0]
    spec = importlib.util.find_spec(top) if top and top != "__main__" else None
    return top in ("os", "sys") or spec is None or (spec.has_location and is_users_file(spec.origin or ""))


def _contents(cell: Any) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return None


def _names(code: CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)),
    ]
