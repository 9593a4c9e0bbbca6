"""A digest of the values that a step is given, which is the same in every process.

A function stands for its place in the source, with the values that it refers to. A step's place in the program does
not tell these apart when a resumed run skips what an earlier one finished, as in `if not os.path.exists(output)`.
"""

import hashlib
import linecache
import os
import pickle
import sys
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from mapfold.runtime.errors import is_users_file
from mapfold.runtime.functions import contents_of, names_in
from mapfold.runtime.job import Job
from mapfold.runtime.random_state import Seed

_LONGEST_PATH = 255
_DRIVERS_OF_FILES = ("sqlite3", "duckdb")
_PLAIN = frozenset((int, float, tuple, bytes, bool, type(None)))


class Digest:
    """Seeds stand apart, since they matter only if something is drawn. `paths` are the texts that may name files."""

    def __init__(self, value: Any, *, with_code: bool = False) -> None:
        """Raises if the value cannot be pickled. `with_code` is for a caller that does not watch the source files."""
        self.with_code = with_code
        #: Installed packages that are looked into, as the user's own files are.
        self.packages = {_package_of(value)} if with_code and isinstance(value, FunctionType) else set()
        self.seeds: list[Any] = []
        self.paths: set[str] = set()
        #: Whether it holds a client of database servers. These connect in compiled code, which no hook sees.
        self.has_client = False
        self._hash = hashlib.sha256()
        _Describer(self).dump(value)
        self.text = self._hash.hexdigest()
        del self._hash

    def write(self, data: Any) -> None:
        self._hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


class LazyDigest:
    """Data whose digest is taken once, and only if it is needed."""

    def __init__(self, *parts: Any) -> None:
        self._parts = parts

    @cached_property
    def digest(self) -> Digest:
        return Digest(self.__dict__.pop("_parts"))


class _Describer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, digest: Digest) -> None:
        super().__init__(digest, protocol=5)
        self.fast = True  # or it would matter which equal values are the same object
        self._digest, self._seen = digest, dict[int, tuple[int, Any]]()

    def persistent_id(self, item: Any) -> Any:
        kind = type(item)
        if kind is str:
            if len(item) <= _LONGEST_PATH and ("." in item or os.sep in item):
                self._digest.paths.add(item)
        elif kind is set or kind is frozenset:
            is_plain = {str, int, bytes}.issuperset(map(type, item))
            return sorted(map(ascii, item) if is_plain else (Digest(member).text for member in item))
        elif kind not in _PLAIN and (kind is list or kind is dict or hasattr(item, "__dict__")):
            if seen := self._seen.get(id(item)):  # it may hold itself
                return "again", seen[0]
            self._seen[id(item)] = len(self._seen), item
        return None

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, LazyDigest):
            item = item.digest
        if isinstance(item, Digest):
            self._digest.seeds += item.seeds
            self._digest.paths |= item.paths
            self._digest.has_client |= item.has_client
            return str, (item.text,)
        if isinstance(item, Seed):
            self._digest.seeds.append(item.value)
            return str, ()
        if isinstance(item, Job):  # a model keeps one, for its statistics
            return str, ()
        if isinstance(item, os.PathLike):
            return str, (os.fspath(item),)
        if type(item).__module__.startswith("numba.") or type(item).__name__ == "_lru_cache_wrapper":
            if self._digest.with_code:
                self._digest.packages.add(_package_of(item))
            return (str, (item.__wrapped__,)) if hasattr(item, "__wrapped__") else NotImplemented
        if not isinstance(item, FunctionType | ModuleType | type) or getattr(item, "__module__", None) == "builtins":
            return NotImplemented
        self._digest.has_client |= _is_client(item)
        name = getattr(item, "__qualname__", item.__name__)
        is_followed = _package_of(item) in self._digest.packages - {"mapfold", "numba"}
        if isinstance(item, FunctionType):
            return str, (
                name,
                _function_parts(item, is_followed),
                _compiled(item.__code__) if self._digest.with_code else None,
            )
        return str, (name, _members(item, is_followed))


def _package_of(item: Any) -> str:
    return str(item.__name__ if isinstance(item, ModuleType) else getattr(item, "__module__", "")).partition(".")[0]


def _is_client(item: FunctionType | ModuleType | type) -> bool:
    """Python's database API has each driver state its `apilevel`."""
    package = _package_of(item)
    return package not in _DRIVERS_OF_FILES and "apilevel" in getattr(sys.modules.get(package), "__dict__", ())


def _function_parts(function: FunctionType, is_followed: bool) -> list[Any]:
    code, cells = function.__code__, function.__closure__ or ()
    held = [function.__defaults__, function.__kwdefaults__, [contents_of(cell) for cell in cells]]
    if not is_followed and not is_users_file(code.co_filename):
        return [function.__module__, held]
    # Source files are watched. A notebook's cells are no files, and a function that came by pickle has no source.
    cell = [] if os.path.isfile(code.co_filename) else linecache.getlines(code.co_filename) or _compiled(code)
    used = {name: function.__globals__[name] for name in names_in(code) if name in function.__globals__}
    return [list(code.co_positions()), cell, held, used]


def _compiled(code: CodeType) -> list[Any]:
    constants = [_compiled(value) if isinstance(value, CodeType) else value for value in code.co_consts]
    return [code.co_code, code.co_names, code.co_varnames, constants]


def _members(owner: ModuleType | type, is_followed: bool) -> Any:
    """A module's or a class's members. Those of a library are taken to stay as they are."""
    module = owner if isinstance(owner, ModuleType) else sys.modules.get(owner.__module__)
    path = getattr(module, "__file__", None)
    if module is not None and module.__name__ != "__main__" and not (is_followed or (path and is_users_file(path))):
        return module.__name__
    members = {
        name: member
        for name, member in vars(owner).items()
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
    }
    return getattr(owner, "__bases__", None), members
