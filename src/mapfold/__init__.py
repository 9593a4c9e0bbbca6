"""MapReduce on MPI for Python, and the jobs built on it.

Names load on first use, so that importing the package costs neither NumPy, Numba nor MPI.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mapfold.version import __version__ as __version__

if TYPE_CHECKING:
    from mapfold.algebra.matmul import matmul as matmul
    from mapfold.formats.graph import Graph as Graph
    from mapfold.formats.matrix_result import MatrixResult as MatrixResult
    from mapfold.formats.read_graph import read_graph as read_graph
    from mapfold.formats.read_table import read_table as read_table
    from mapfold.formats.result import Result as Result
    from mapfold.formats.table import Table as Table
    from mapfold.graphs.centrality import centrality as centrality
    from mapfold.graphs.components import components as components
    from mapfold.graphs.distances import distances as distances
    from mapfold.graphs.pagerank import pagerank as pagerank
    from mapfold.graphs.route import route as route
    from mapfold.mapreduce.pairs import Groups as Groups
    from mapfold.mapreduce.pairs import Pairs as Pairs
    from mapfold.mapreduce.read import list_files as list_files
    from mapfold.mapreduce.read import read_chunks as read_chunks
    from mapfold.mapreduce.read import read_files as read_files
    from mapfold.mapreduce.read import read_lines as read_lines
    from mapfold.runtime.counters import count as count
    from mapfold.runtime.counters import counters as counters
    from mapfold.runtime.errors import InputError as InputError
    from mapfold.runtime.errors import InputWarning as InputWarning
    from mapfold.runtime.errors import JobError as JobError
    from mapfold.runtime.ranks import world as world
    from mapfold.runtime.remote import run as run
    from mapfold.runtime.settings import options as options
    from mapfold.runtime.splits import local as local
    from mapfold.runtime.threads import releases_gil as releases_gil
    from mapfold.similarity.result import SimilarPairs as SimilarPairs
    from mapfold.similarity.similar import similar as similar
    from mapfold.synthetic.graph import generate_graph as generate_graph
    from mapfold.synthetic.table import generate_table as generate_table
    from mapfold.tables.launch import group_tables as group_tables
    from mapfold.tables.launch import launch as launch
    from mapfold.tables.saving import checkpoint as checkpoint
    from mapfold.tables.saving import restore as restore
    from mapfold.tables.table import SharedTable as SharedTable
    from mapfold.text.backlinks import backlinks as backlinks
    from mapfold.text.wordcount import wordcount as wordcount
    from mapfold.trees.estimators import BoostedClassifier as BoostedClassifier
    from mapfold.trees.estimators import BoostedRegressor as BoostedRegressor
    from mapfold.trees.estimators import ForestClassifier as ForestClassifier
    from mapfold.trees.estimators import ForestRegressor as ForestRegressor
    from mapfold.trees.estimators import TreeClassifier as TreeClassifier
    from mapfold.trees.estimators import TreeRegressor as TreeRegressor
    from mapfold.trees.fit import fit_tree as fit_tree
    from mapfold.trees.model import Model as Model
    from mapfold.trees.model import load_model as load_model

_HOMES = {
    "matmul": "algebra.matmul",
    "Graph": "formats.graph",
    "read_graph": "formats.read_graph",
    "read_table": "formats.read_table",
    "MatrixResult": "formats.matrix_result",
    "Result": "formats.result",
    "Table": "formats.table",
    "distances": "graphs.distances",
    "route": "graphs.route",
    "centrality": "graphs.centrality",
    "Groups": "mapreduce.pairs",
    "Pairs": "mapreduce.pairs",
    "read_lines": "mapreduce.read",
    "read_chunks": "mapreduce.read",
    "read_files": "mapreduce.read",
    "list_files": "mapreduce.read",
    "count": "runtime.counters",
    "counters": "runtime.counters",
    "wordcount": "text.wordcount",
    "backlinks": "text.backlinks",
    "SharedTable": "tables.table",
    "launch": "tables.launch",
    "group_tables": "tables.launch",
    "checkpoint": "tables.saving",
    "restore": "tables.saving",
    "pagerank": "graphs.pagerank",
    "components": "graphs.components",
    "InputError": "runtime.errors",
    "InputWarning": "runtime.errors",
    "JobError": "runtime.errors",
    "world": "runtime.ranks",
    "run": "runtime.remote",
    "options": "runtime.settings",
    "local": "runtime.splits",
    "releases_gil": "runtime.threads",
    "SimilarPairs": "similarity.result",
    "similar": "similarity.similar",
    "generate_graph": "synthetic.graph",
    "generate_table": "synthetic.table",
    "fit_tree": "trees.fit",
    "BoostedClassifier": "trees.estimators",
    "BoostedRegressor": "trees.estimators",
    "ForestClassifier": "trees.estimators",
    "ForestRegressor": "trees.estimators",
    "TreeClassifier": "trees.estimators",
    "TreeRegressor": "trees.estimators",
    "Model": "trees.model",
    "load_model": "trees.model",
}


if import_module("mapfold.runtime.launches").take_place():
    import_module("mapfold.runtime.exits").watch_exits()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mapfold' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"mapfold.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*_HOMES, "__version__"])
