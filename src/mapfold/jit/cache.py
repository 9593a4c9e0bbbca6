"""Kernels on disk. With `compiler.py`, this is all that relies on Numba's private parts.

Numba's own cache has an index beside its data files, and runs old machine code if a save stops between the two. Here
each entry is one file, named by all that decides it and closed by a checksum, so a cache can only lose entries.
"""

import hashlib
import os
import pickle
import secrets
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from mapfold.runtime.checkpoint.digests import Digest
from mapfold.runtime.errors import is_users
from mapfold.version import __version__

_CHECKSUM_BYTES = 32
_CONSTANTS = (int, float, str, bytes, tuple, np.generic, np.dtype)


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Raises RuntimeError or OSError if no folder can be written."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            super().__init__(function)
        except RuntimeError:  # Numba wants a folder to write to, even to load the installation's kernels
            usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, temporary_folder().name
            try:
                super().__init__(function)
            finally:
                numba.config.CACHE_DIR = usual
        if not hasattr(self, "_cache_file"):
            raise AttributeError("this Numba would keep its own index")
        self._cache_file = _Entries(Path(self.cache_path), function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):  # whatever is wrong with the entry, compiling mends it
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # as on a full disk
            super().save_overload(signature, compiled)


class _Entries:
    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        self._folder, self._module, self._function = folder, function.__module__, function
        self._stem = (
            f"{Path(function.__code__.co_filename).stem}.{function.__qualname__}.{sys.implementation.cache_tag}"
        )

    def load(self, key: Any) -> Any:
        """A shared installation may have it, from `mapfold compile`, where this user cannot write."""
        own = self._path(key)
        installed = Path(self._function.__code__.co_filename).with_name("__pycache__") / own.name
        for path in [own] if os.environ.get("NUMBA_CACHE_DIR") else [own, installed]:
            with suppress(OSError):
                content = path.read_bytes()
                data, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
                if hashlib.sha256(data).digest() == checksum:
                    return pickle.loads(data)
        return None

    def save(self, key: Any, compiled: Any) -> None:
        path, data = self._path(key), dumps(compiled)
        for entry in self._folder.glob(f"{self._stem}.*"):
            if not entry.name.startswith(self._prefix()):
                entry.unlink(missing_ok=True)
        partial = path.with_name(f"{self._stem}.{secrets.token_hex(4)}.partial")
        try:
            partial.write_bytes(data + hashlib.sha256(data).digest())
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)

    def _prefix(self) -> str:
        stamp = _users_stamp(self._function) if is_users(self._function) else _module_stamp(self._module)
        return f"{self._stem}.{stamp}."

    def _path(self, key: Any) -> Path:
        """Numba's key has the signature and the processor."""
        return self._folder / f"{self._prefix()}{_short(key)}.kernel"


@cache
def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """It goes with this process."""
    return tempfile.TemporaryDirectory(prefix="mapfold-kernels-", ignore_cleanup_errors=True)


@cache
def source_digest(module: str) -> str:
    """Taken as early as may be, since its file may be edited later."""
    return _short(Path(sys.modules[module].__file__ or "").read_bytes())


@cache
def _module_stamp(module: str) -> str:
    """Of its source, of the constants that it imports, and of the modules whose kernels or helpers it calls."""
    members = vars(sys.modules[module])
    constants = {name: value for name, value in members.items() if name.isupper() and isinstance(value, _CONSTANTS)}
    homes = {value.__module__ for value in members.values() if _may_be_compiled_in(value)}
    callees = [_module_stamp(home) for home in sorted(homes - {module}) if home.startswith("mapfold.")]
    settled = {name: text for name, value in constants.items() if " at 0x" not in (text := repr(value))}
    return _short((source_digest(module), settled, callees, numba.__version__, llvmlite.__version__))


def _users_stamp(function: Callable[..., Any]) -> str:
    """Numba compiles in every global and enclosed value, and each function of any module that the kernel calls."""
    return _short((Digest(function, with_code=True).text, numba.__version__, llvmlite.__version__, __version__))


def _may_be_compiled_in(value: Any) -> bool:
    is_record = isinstance(value, type) and issubclass(value, tuple)  # a kernel knows its fields by position
    return is_record or type(value).__module__.startswith("numba.")


def _short(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
