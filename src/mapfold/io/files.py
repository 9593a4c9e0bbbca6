"""Which files a path stands for, what format each is in, and its bytes: decompressed, and as UTF-8 if it is text."""

import codecs
import glob
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatch
from pathlib import PurePath
from typing import Any

import pyarrow as pa

from mapfold.io import piped
from mapfold.io.formats.sheets import SheetText
from mapfold.runtime.checkpoint.resume import fingerprint
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError
from mapfold.runtime.job import plural, warn
from mapfold.runtime.settings import settings

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
_NOT_DATA = (".", "~$", "_SUCCESS", "_metadata", "_common_metadata", "_temporary", "_started_", "_committed_")
BLOCK_BYTES = 1 << 16


@dataclass(frozen=True)
class File:
    path: str
    size: int
    encoding: str | None = None
    changed_ns: int = 0
    saved_at: str | None = None  # for standard input
    sheet: str | None = None  # if it is a workbook, the one to read as text
    decimal: str | None = None  # the mark of that text

    @property
    def location(self) -> str:
        return self.saved_at or self.path

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(self.path[self.path.rfind(".") :].lower())

    @property
    def ending(self) -> str:
        """In lower case, and before the compression's: `.csv` for `Data.CSV.gz`."""
        return os.path.splitext(os.path.splitext(self.path)[0] if self.compression else self.path)[1].lower()

    @property
    def seekable(self) -> bool:
        """Whether an offset in the text is the same offset in the file."""
        return self.compression is None and self.encoding is None and self.sheet is None

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The decompressed bytes. Trouble with reading them becomes an InputError that names the file."""
        try:
            with open(self.location, "rb") as raw, self._unchanged():
                yield pa.input_stream(raw, compression=self.compression) if self.compression else raw
        except OSError as error:
            raise self._unreadable(error) from None

    def read(self, start: int, count: int = -1) -> bytes:
        """Of a seekable file. It is kept plain, since it is most of what a small file costs."""
        try:
            with open(self.location, "rb", buffering=0) as raw:
                raw.seek(start)
                return raw.read(count)
        except OSError as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: OSError) -> InputError:
        cause = error.strerror or f"it is truncated or damaged ({error}); fetch or write it again"
        return InputError(f"cannot read {self.path}: {cause}")

    def start(self, count: int) -> bytes:
        """The first bytes of its text: so many, or all."""
        if self.seekable:
            return self.read(0, count)
        found = b""
        for block in self.blocks():
            if len(found := found + block) >= count:
                break
        return found[:count]

    def refuse_change(self) -> None:
        """Since it was found. Its splits are read at different times, so they would be a mixture."""
        with suppress(FileNotFoundError):  # whoever needs it next will say so
            status = os.stat(self.location)
            if (status.st_size, status.st_mtime_ns) != (self.size, self.changed_ns):
                raise InputError(f"{self.path} changed while it was being read; run again once it is complete")

    @contextmanager
    def _unchanged(self) -> Iterator[None]:
        """A change is also the likeliest cause of an error in what was read."""
        try:
            yield
        except Exception:
            self.refuse_change()
            raise
        self.refuse_change()

    @contextmanager
    def open_seekable(self) -> Iterator[Any]:
        """For the binary formats, whose readers jump about."""
        with self.open() as stream:
            yield io.BytesIO(stream.read()) if self.compression else stream

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        """The text as UTF-8, in blocks of about `size` that may end anywhere."""
        with self.open_seekable() if self.sheet else self.open() as source:
            stream = SheetText(source, self.path, self.sheet, self.decimal) if self.sheet else source
            blocks = iter(lambda: stream.read(size), b"")
            if self.encoding is None:
                yield from blocks
                return
            try:
                yield from (text.encode() for text in codecs.iterdecode(blocks, self.encoding))
            except UnicodeError as error:
                raise InputError(f"{self.path} is not {self.encoding} text ({error}); correct --encoding") from None


def is_path(source: Any) -> bool:
    """Whether `source` is a path, or a list of them, as against an object in memory."""
    paths = source if isinstance(source, list | tuple) and source else [source]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def label(source: Any) -> str:
    """How messages name a path or a list of them."""
    paths = [
        piped.NAME if path == piped.PATH else os.fspath(path)
        for path in (source if isinstance(source, list | tuple) else [source])
    ]
    return paths[0] if len(paths) == 1 else f"{paths[0]} (and {len(paths) - 1:,} more)"


def find_files(source: Any, encoding: str | None = None, *, is_table: bool = False) -> list[File]:
    """The files of a path, folder or glob, or of a list of those, as rank 0 sees them. Collective."""
    if not is_path(source):
        raise InputError(f"expected a path, a folder, a glob or a list of those, not {type(source).__name__}")
    world().barrier(f"reading {label(source)}")
    files = world().on_root(lambda: [_file(path, encoding) for path in expand(source, is_table=is_table)])
    if any(file.saved_at for file in files) and world().any(not all(os.path.exists(file.location) for file in files)):
        raise InputError(f"not every rank sees where {piped.NAME} was saved; give a shared --scratch, or name a file")
    if scope := settings().checkpoint:
        listing = f"the list of files of {os.path.abspath(label(source))}"
        if scope.restored_files.get(listing, names := fingerprint([file.path for file in files])) != names:
            raise InputError(
                f"{listing} has changed since the checkpoint in {scope.path}; remove that, or choose another"
            )
        scope.listings[listing] = names
        if scope.program:
            scope.program.add_likely(file.path for file in files if not file.saved_at)
        for name, stamp in stamps(files).items():
            if scope.restored_files.get(name, stamp) != stamp:
                raise InputError(
                    f"{name} has changed since the checkpoint in {scope.path}; remove that, or choose another"
                )
            scope.files[name] = stamp
    return files


def _file(path: str, encoding: str | None) -> File:
    saved_at = piped.saved_input() if path == piped.PATH else None
    status = os.stat(saved_at or path)
    return File(piped.NAME if saved_at else path, status.st_size, encoding, status.st_mtime_ns, saved_at)


def stamps(files: list[File]) -> dict[str, str]:
    """What tells a checkpoint that files are the ones it was made from."""
    times = (datetime.fromtimestamp(file.changed_ns / 1e9, UTC) for file in files)
    return {
        f"the file {os.path.realpath(file.path)}": f"{file.size:,} bytes from {time:%Y-%m-%d %H:%M:%S.%f} UTC"
        for file, time in zip(files, times, strict=True)
    }


def expand(source: Any, *, is_table: bool = False) -> list[str]:
    patterns = source if isinstance(source, list | tuple) else [source]
    return [path for pattern in patterns for path in _expand(os.path.expanduser(os.fspath(pattern)), is_table)]


def _expand(pattern: str, is_table: bool) -> list[str]:
    if pattern == piped.PATH:
        return [pattern]
    matches = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
    if not matches:
        raise InputError(f"{pattern}: no such file; check the path")
    paths = [path for match in matches for path in _files_at(match)]
    paths = _without_staging(pattern, paths) if is_table else paths
    if not paths:
        raise InputError(f"{pattern}: the folder holds no files; check the path")
    return list(dict.fromkeys(paths))  # `**` matches a file and also the folders that hold it


def _without_staging(pattern: str, paths: list[str]) -> list[str]:
    """Arrow, Spark and Hive take a name that starts with _ for no part of a table, unless it is asked for."""
    asked = [part for part in PurePath(pattern).parts if part.startswith("_")]

    def is_staged(path: str) -> bool:
        parts = PurePath(path).parts if path.startswith("_") or f"{os.sep}_" in path else ()
        hidden = (part for part in parts if part.startswith("_") and "=" not in part)
        return any(not any(part == own or fnmatch(part, own) for own in asked) for part in hidden)

    kept = [path for path in paths if not is_staged(path)]
    if len(kept) < len(paths):
        warn(f"{pattern}: {plural(len(paths) - len(kept), 'file')} skipped for a name that starts with _")
    return kept


def _files_at(path: str, entry: os.DirEntry[str] | None = None) -> Iterator[str]:
    if entry.is_file() if entry else os.path.isfile(path):
        yield path
    elif os.path.isdir(path):
        yield from _walk(path)
    else:
        raise InputError(f"{path} is not a regular file; pipe it in and name -, or save it to a file")


def _walk(folder: str) -> Iterator[str]:
    """Leaves out hidden files, and the markers that Hadoop and Spark leave."""
    try:
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(_NOT_DATA)]
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    for entry in sorted(entries, key=lambda entry: entry.name):
        yield from _files_at(entry.path, entry)
