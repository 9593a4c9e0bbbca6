"""The format of a job's files: what `--format` says, else what their names and first bytes say."""

from collections.abc import Collection

from mapfold.formats.files import File
from mapfold.formats.read_options import ReadOptions
from mapfold.formats.text import BOM
from mapfold.runtime.errors import InputError
from mapfold.runtime.ranks import world

_BY_ENDING = {
    ".mtx": "mtx",
    ".mm": "mtx",
    ".gr": "dimacs",
    ".graph": "metis",
    ".metis": "metis",
    ".adjlist": "adjacency",
    ".npy": "npy",
    ".npz": "npz",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".xls": "xls",
    ".ods": "ods",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
}
_BY_START = {b"%%matrixmarket": "mtx", b"\x93numpy": "npy", b"par1\x15": "parquet", b'{"': "jsonl"}
_ALIASES = {
    "tsv": "csv",
    "ndjson": "jsonl",
    "edges": "csv",
    "edgelist": "csv",
    "matrix-market": "mtx",
    "gr": "dimacs",
    "graph": "metis",
}


def detect_format(files: list[File], options: ReadOptions, known: Collection[str], what: str, default: str) -> str:
    """Collective."""
    given = options.format and options.format.lower().lstrip(".")
    found = _ALIASES.get(given, given) if given else world().on_root(lambda: _common_format(files)) or default
    if found not in known:
        raise InputError(
            f"{files[0].path}: {what} cannot be read from the format {found}. "
            f"Save it in one of {', '.join(known)}, or name its true format with --format"
        )
    return found


def _common_format(files: list[File]) -> str | None:
    for file in files:
        if _BY_ENDING.get(file.ending) != _BY_ENDING.get(files[0].ending):
            raise InputError(f"{files[0].path} and {file.path} are in different formats; name files of one format")
    with files[0].open() as stream:
        start = stream.read(32).removeprefix(BOM).lower()
    by_start = (name for magic, name in _BY_START.items() if start.startswith(magic))
    return next(by_start, _BY_ENDING.get(files[0].ending, "xlsx" if start.startswith(b"pk\3\4") else None))
