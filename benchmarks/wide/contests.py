"""The ways to call each job. A contest gives Mapfold's call, its peers' by name, and the check of two results."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from sklearn import ensemble, neighbors, tree

import mapfold as mf
from benchmarks.corpora import KEPT
from benchmarks.harness import MAPFOLD
from benchmarks.wide import inputs, peers
from benchmarks.wide.works import WORKS

_LIBRARIES = {"scipy": "SciPy", "numpy": "NumPy", "faiss": "FAISS", "lightgbm": "LightGBM", "learn": "scikit-learn"}
_LIBRARIES |= {"polars": "Polars", "python": "plain Python"}


@dataclass
class Contest:
    ours: Callable
    theirs: dict[str, Callable]
    agree: Callable


def lines():
    """The work, the interface, and a function from a size to a contest or None."""
    for work in WORKS:
        if work.command:
            yield work.title, "Command", partial(_from_files, work, as_command=True)
        yield work.title, "Files", partial(_from_files, work, as_command=False)
        if work.inputs[0] not in (inputs.text, inputs.pages):
            yield work.title, "Memory", partial(_in_memory, work)
    for name, (ours, theirs, agree) in _ON_NETWORKX.items():
        yield f"`{name}`", "NetworkX's graph", partial(_on_networkx, ours, theirs, agree, name)
    for function in (nx.pagerank, nx.triangles, nx.core_number, nx.betweenness_centrality):
        yield f"`nx.{function.__name__}`", "NetworkX's backend", partial(_as_backend, function)
    for name, (ours, theirs) in _ESTIMATORS.items():
        yield f"`{name}.fit`", "Estimator", partial(_fitting, ours, theirs)
        yield f"`{name}.predict`", "Estimator", partial(_predicting, ours, theirs)
    yield "`NeighborsTransformer`", "Estimator", _neighbours
    yield "`read_graph`", "Files", _reading_a_graph
    yield "`tree export`", "Files", _exporting
    yield "`tree show`", "Memory", _showing


def _library(peer):
    word = peer.__name__.rpartition("_")[2]
    return _LIBRARIES.get(word, word)


def _from_files(work, size, *, as_command):
    sources = [make(size) for make in work.inputs]
    our_paths, their_paths = [one.path for one in sources], [(one.of_peers or one).path for one in sources]
    output = str(KEPT / "wide" / f"ours{work.ending}")
    for earlier in ("ours", *(peer.__name__ for peer in work.peers)):
        (KEPT / "wide" / f"{earlier}{work.ending}").unlink(missing_ok=True)

    def ours():
        if as_command:
            paths = iter(our_paths)
            words = [next(paths) if word == "{}" else word for word in work.command.split()]
            _run(MAPFOLD, *words, "-o", output)
        else:
            result = work.call(*our_paths)
            result.save(output) if isinstance(result, mf.Model) else result.write(output)
        return output

    def theirs(peer):
        path = str(KEPT / "wide" / f"{peer.__name__}{work.ending}")
        if as_command:
            _run(
                sys.executable,
                "-c",
                "import peers, sys; peers.script(*sys.argv[1:])",
                peer.__name__,
                path,
                *their_paths,
            )
        else:
            peers.save(peer(*their_paths), path)
        return path

    rivals = {_library(peer): partial(theirs, peer) for peer in work.peers}
    return Contest(ours, rivals, lambda our, their: work.check(_read(our), _read(their), size))


def _run(*command):
    subprocess.run(command, cwd=Path(__file__).parent, check=True, capture_output=True)


def _read(path):
    if path.endswith("ours.json"):
        return mf.load_model(path)
    if path.endswith("lightgbm.json"):
        return peers._booster(path)
    if path.endswith(".json"):
        import joblib

        return joblib.load(path)
    return np.load(path) if path.endswith(".npy") else pd.read_csv(path, keep_default_na=False)


def _in_memory(work, size):
    sources = [make(size) for make in work.inputs]

    def ours():
        result = work.call(*(one.data for one in sources))
        if isinstance(result, mf.Model):
            return result
        return result.to_numpy() if work.ending == ".npy" else result.to_arrow()

    rivals = {_library(peer): partial(peer, *((one.of_peers or one).data for one in sources)) for peer in work.peers}
    return Contest(ours, rivals, lambda our, their: work.check(_as_pandas(our), _as_pandas(their), size))


def _as_pandas(result):
    if isinstance(result, list):
        return pd.DataFrame(result[1:], columns=result[0])
    return result.to_pandas() if hasattr(result, "to_pandas") else result


def _same_by_node(ours, theirs, graph):
    return np.allclose(ours.columns[-1], [theirs[node] for node in ours["node"].to_pylist()], rtol=1e-3)


def _as_modular(ours, theirs, graph):
    groups = ours.to_pandas().groupby("community")["node"].agg(set)
    return nx.community.modularity(graph, groups) > 0.95 * nx.community.modularity(graph, theirs)


_ON_NETWORKX = {
    "pagerank": (lambda g: mf.pagerank(g).to_arrow(), partial(nx.pagerank, tol=1e-10), _same_by_node),
    "components": (
        lambda g: mf.components(g).to_arrow(),
        lambda g: {node: first for nodes in nx.connected_components(g) for first in [min(nodes)] for node in nodes},
        _same_by_node,
    ),
    "structure": (
        lambda g: mf.structure(g).to_arrow(),
        lambda g: {"degree": dict(g.degree), "clustering": nx.clustering(g), "core": nx.core_number(g)},
        lambda ours, theirs, graph: all(
            _same_by_node(ours.select(["node", own]), theirs[own], graph) for own in theirs
        ),
    ),
    "communities": (lambda g: mf.communities(g).to_arrow(), nx.community.louvain_communities, _as_modular),
    "centrality": (
        lambda g: mf.centrality(g, measures=["betweenness"], weights_are="length").to_arrow(),
        partial(nx.betweenness_centrality, weight="weight"),
        _same_by_node,
    ),
    "distances": (
        lambda g: mf.distances(g).to_numpy(),
        lambda g: dict(nx.all_pairs_dijkstra_path_length(g)),
        lambda ours, theirs, graph: ours.sum() == sum(sum(row.values()) for row in theirs.values()),
    ),
    "route": (
        lambda g: mf.route(g, 0, 40).to_arrow(),
        lambda g: nx.bidirectional_dijkstra(g, 0, 40),
        lambda ours, theirs, graph: ours["distance"][-1].as_py() == theirs[0],
    ),
}


def _on_networkx(ours, theirs, agree, name, size):
    if size == "Large":  # NetworkX would take many minutes
        return None
    edges = (inputs.smaller_graph if name in ("centrality", "distances") else inputs.graph)(size).data
    graph = nx.from_pandas_edgelist(edges, edge_attr="weight")
    return Contest(partial(ours, graph), {"NetworkX": partial(theirs, graph)}, partial(agree, graph=graph))


def _as_backend(function, size):
    def agree(ours, theirs, graph):
        return np.allclose([ours[node] for node in theirs], list(theirs.values()))

    name = "centrality" if function is nx.betweenness_centrality else ""
    return _on_networkx(partial(function, backend="mapfold"), function, agree, name, size)


def _lightgbm(kind):
    import lightgbm

    return getattr(lightgbm, kind)(verbose=-1, n_jobs=1)


_ESTIMATORS = {
    "TreeRegressor": (mf.TreeRegressor, partial(tree.DecisionTreeRegressor, max_depth=20, min_samples_leaf=20)),
    "TreeClassifier": (mf.TreeClassifier, partial(tree.DecisionTreeClassifier, max_depth=20, min_samples_leaf=20)),
    "ForestRegressor": (
        partial(mf.ForestRegressor, trees=20),
        partial(ensemble.RandomForestRegressor, 20, min_samples_leaf=5, max_features=1 / 3),
    ),
    "ForestClassifier": (partial(mf.ForestClassifier, trees=20), partial(ensemble.RandomForestClassifier, 20)),
    "BoostedRegressor": (mf.BoostedRegressor, partial(_lightgbm, "LGBMRegressor")),
    "BoostedClassifier": (mf.BoostedClassifier, partial(_lightgbm, "LGBMClassifier")),
}


def _arrays(model, rows, size):
    x, y = rows.drop(columns="y").to_numpy(), rows["y"].to_numpy()
    return x, (y > inputs.examples(size).data["y"].median()).astype(int) if "Classifier" in repr(model) else y


def _as_accurate(y):
    return lambda ours, theirs: np.mean((ours - y) ** 2.0) < 1.25 * np.mean((theirs - y) ** 2.0)


def _named(model):
    return "LightGBM" if "LGBM" in repr(model) else "scikit-learn"


def _fitting(ours, theirs, size):
    (x, y), (unseen, truth) = (
        _arrays(ours(), rows, size) for rows in (inputs.examples(size).data, inputs.held_out(size))
    )
    return Contest(
        lambda: ours().fit(x, y),
        {_named(theirs()): lambda: theirs().fit(x, y)},
        lambda our, their: _as_accurate(truth)(our.predict(unseen), their.predict(unseen)),
    )


def _predicting(ours, theirs, size):
    (x, y), (unseen, truth) = (
        _arrays(ours(), rows, size) for rows in (inputs.examples(size).data, inputs.held_out(size))
    )
    our, their = (make().fit(x[:50_000], y[:50_000]) for make in (ours, theirs))
    return Contest(partial(our.predict, unseen), {_named(their): partial(their.predict, unseen)}, _as_accurate(truth))


def _reading_a_graph(size):
    path = inputs.graph(size).path
    return Contest(
        partial(mf.read_graph, path, directed=True),
        {"igraph": partial(peers._igraph, path), "SciPy": partial(peers._matrix, path)},
        lambda ours, theirs: len(ours.nodes) == (theirs[0].vcount() if isinstance(theirs, tuple) else theirs.shape[0]),
    )


def _exporting(size):
    model, paths = inputs.model(size), [str(KEPT / "wide" / name) for name in ("our-export.txt", "their-export.txt")]
    rows = inputs.examples(size).data.drop(columns="y")[:100]
    return Contest(
        lambda: mf.load_model(model.path).export(paths[0]),
        {"LightGBM": lambda: peers._booster(model.of_peers.path).save_model(paths[1])},
        lambda *_: np.allclose(*(peers._booster(path).predict(rows) for path in paths)),
    )


def _showing(size):
    """Each shows a tree of its own, so only the first split is compared."""
    x, y = (rows := inputs.examples(size).data[:50_000]).drop(columns="y"), rows["y"]
    ours, theirs = mf.fit_tree(rows, target="y"), _ESTIMATORS["TreeRegressor"][1]().fit(x, y)
    first = x.columns[theirs.tree_.feature[0]]
    return Contest(
        ours.rules,
        {"scikit-learn": partial(tree.export_text, theirs, feature_names=list(x), max_depth=20)},
        lambda *texts: all(first in text.partition("\n")[0].split() for text in texts),
    )


def _neighbours(size):
    vectors = inputs.vectors(size).data
    return Contest(
        lambda: mf.NeighborsTransformer(n_neighbors=10).fit_transform(vectors),
        {"scikit-learn": lambda: neighbors.KNeighborsTransformer(n_neighbors=10).fit_transform(vectors)},
        lambda ours, theirs: np.allclose(np.sort(ours.data), np.sort(theirs.data), atol=0.05),
    )
