"""The format of a job's files: what `--format` says, else what their first bytes and names say."""

import re
from collections.abc import Collection

from mapfold.data.read_options import ReadOptions
from mapfold.io.files import File
from mapfold.io.text import BOM
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError

_ENDINGS = {
    "mtx": ".mtx .mm",
    "dimacs": ".gr",
    "metis": ".graph .metis",
    "adjacency": ".adjlist",
    "graphml": ".graphml",
    "gexf": ".gexf",
    "gml": ".gml",
    "pajek": ".pajek .paj",
    "sif": ".sif",
    "npy": ".npy",
    "npz": ".npz",
    "parquet": ".parquet .pq",
    "libsvm": ".libsvm .svm",
    "xlsx": ".xlsx .xlsm",
    "jsonl": ".jsonl .ndjson",
    # Those that are known but not read:
    "old Excel": ".xls .xlsb",
    "OpenDocument": ".ods",
    "JSON": ".json .cyjs .cx .geojson",
    "Graphviz DOT": ".dot .gv",
    "GDF": ".gdf",
    "LGL": ".lgl",
    "LEDA": ".gw .leda .lgr",
    "graph6": ".g6 .s6 .graph6 .sparse6",
    "UCINET DL": ".dl",
    "TGF": ".tgf",
    "XGMML": ".xgmml",
    "a Gephi or Cytoscape project": ".gephi .cys",
    "OpenStreetMap": ".osm .pbf",
    "Shapefile": ".shp",
    "Arrow IPC": ".feather .arrow",
    "ORC": ".orc",
    "Avro": ".avro",
    "HDF5": ".h5 .hdf5 .h5ad",
    "MATLAB": ".mat",
    "ARFF": ".arff",
    "SPSS, Stata, SAS or R data": ".sav .dta .sas7bdat .rds .rdata",
    "a database": ".sqlite .sqlite3 .duckdb",
    "pickle": ".pkl .pickle .gpickle",
    "an archive": ".zip .tar .tgz .7z .rar .xz .lz4",
}
_BY_ENDING = {ending: name for name, endings in _ENDINGS.items() for ending in endings.split()}
_PROLOGUE = rb"(?:\s|<\?xml[^>]*+>|<!--(?s:.*?)-->|<!doctype[^>]*+>)*+"
_BY_START = {
    "mtx": rb"%%matrixmarket",
    "npy": rb"\x93numpy",
    "parquet": rb"par1\x15",
    "graphml": _PROLOGUE + rb"<graphml",
    "gexf": _PROLOGUE + rb"<gexf",
    "XML": rb"<\?xml",
    "gml": rb'(?:\s|#.*+|(?:creator|version)\s++(?:"[^"]*+"|\S++))*+graph\s*+\[',
    "pajek": rb"(?:\s|%.*+)*+\*(?:vertices|network)\b",
    "dimacs": rb"(?:\s|c(?!\S).*+)*+p[ \t]+(?:sp|edges?|col|max|min|asn|cnf|tw)[ \t]+\d+[ \t]+\d+\s",
    "Graphviz DOT": rb"\s*+(?:strict\s++)?(?:di)?graph(?:\s++[^\s{]++)?\s*+\{",
    "JSON": rb'\{"directed": (?:true|false), "multigraph"',
    "jsonl": rb'\{"',
}
#: Only a graph may be in this format, since a table's first row could end so too.
_EDGE_DICTS = re.compile(rb"(?:#.*+\n)*+[^\r\n{]++(?<=[ \t,;|])\{(?:'.*)?\}\r?$", re.MULTILINE)
_ALIASES = {"tsv": "csv", "edges": "csv", "edgelist": "csv", "matrix-market": "mtx", "net": "pajek", "col": "dimacs"}
_START_BYTES = 1 << 16


def detect_format(files: list[File], options: ReadOptions, known: Collection[str], what: str, default: str) -> str:
    """Collective."""
    if given := options.format and options.format.lower().lstrip("."):
        found = _ALIASES.get(given) or _BY_ENDING.get(f".{given}", given)
    else:
        found = world().on_root(lambda: _common_format(files, known)) or default
    if found not in known:
        verb = "is said to be" if given else "is"
        raise InputError(
            f"{files[0].path} {verb} in the format of {found}, from which Mapfold cannot read "
            f"{what}. Save it in one of {', '.join(known)}, or name its true format with --format"
        )
    return found


def has_known_ending(path: str) -> bool:
    ending = File(path, 0).ending
    return ending in _BY_ENDING or ending in (".csv", ".tsv", ".txt", ".dat", ".emb", ".vec")


def _common_format(files: list[File], known: Collection[str]) -> str | None:
    by_ending = _BY_ENDING.get(files[0].ending)
    for file in files:
        if _BY_ENDING.get(file.ending) != by_ending:
            raise InputError(f"{files[0].path} and {file.path} are in different formats; name files of one format")
    with files[0].open() as stream:
        start = stream.read(_START_BYTES).removeprefix(BOM).lower()
    by_start = next((name for name, pattern in _BY_START.items() if re.match(pattern, start)), None)
    if by_start and not (by_start == "XML" and by_ending):
        return by_start
    if not by_ending and "networkx" in known and _EDGE_DICTS.match(start):
        return "networkx"
    return by_ending or ("xlsx" if start.startswith(b"pk\3\4") else None)
