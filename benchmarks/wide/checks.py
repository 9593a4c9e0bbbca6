"""Whether Mapfold's result and a peer's agree. Each check gets the two, and the size of the input."""

import igraph
import numpy as np
import pandas as pd

from benchmarks.wide import inputs


def _like(ours, theirs):
    return ours[theirs.columns] if set(theirs.columns) <= set(ours.columns) else ours.set_axis(theirs.columns, axis=1)


def same_values(ours, theirs, size):
    """Of an array; or of those columns that the peer has, in order."""
    if isinstance(theirs, np.ndarray):
        return np.allclose(ours, theirs)
    ours = _like(ours, theirs)
    numbers = theirs.select_dtypes("number").columns
    are_close = np.allclose(ours[numbers], theirs[numbers], rtol=1e-5, atol=1e-9)
    return are_close and ours.drop(columns=numbers).to_numpy().tolist() == theirs.drop(columns=numbers).values.tolist()


def same_rows(ours, theirs, size):
    def ordered(frame):
        return frame.sort_values(list(theirs.columns), ignore_index=True)

    return len(ours) == len(theirs) and same_values(ordered(_like(ours, theirs)), ordered(theirs), size)


def same_labels(ours, theirs, size):
    """But for ties, which the two may round apart."""
    return (
        np.allclose(ours["confidence"], theirs["confidence"], atol=1e-4)
        and (ours["label"] == theirs["label"]).mean() > 0.99
    )


def same_neighbours(ours, theirs, size):
    """But for those that FAISS's float32 puts in another order."""
    are_same = ours[["left", "right"]].to_numpy() == theirs[["left", "right"]].to_numpy()
    return np.allclose(ours["distance"], theirs["distance"], atol=0.01) and are_same.all(axis=1).mean() > 0.99


def same_groups(ours, theirs, size):
    return (pd.factorize(ours.iloc[:, 1])[0] == pd.factorize(theirs.iloc[:, 1])[0]).all()


def same_length(ours, theirs, size):
    return ours["distance"].iloc[-1] == theirs["distance"].iloc[-1]


def as_modular(ours, theirs, size):
    edges = inputs.graph(size).data
    graph = igraph.Graph(edges[["source", "target"]].to_numpy())
    our, their = (graph.modularity(pd.factorize(one["community"])[0], edges["weight"]) for one in (ours, theirs))
    return our > 0.95 * their


def nearly_same_texts(ours, theirs, size):
    """For a peer that estimates."""
    return len(set(ours["text"]) ^ set(theirs["text"])) + abs(len(ours) - len(theirs)) <= 0.02 * len(theirs)


def alike_graphs(ours, theirs, size):
    """As many edges, all different and none a loop."""
    counts = [len(own[own["source"] != own["target"]].drop_duplicates()) for own in (ours, theirs)]
    return counts == [inputs.count(size).data] * 2


def alike_tables(ours, theirs, size):
    """Their columns have the same means, within chance."""
    spread = 6 * theirs.std() / len(theirs) ** 0.5
    return ours.shape == theirs.shape and (abs(ours.mean() - theirs.mean()) < spread).all()


def same_inertia(ours, theirs, size):
    return np.isclose((ours["distance"] ** 2).sum(), (theirs["distance"] ** 2).sum(), rtol=1e-3)


def as_accurate(ours, theirs, size):
    """Two models, on rows that they have not seen."""
    rows = inputs.held_out(size)
    our, their = (np.mean((model.predict(rows.drop(columns="y")) - rows["y"]) ** 2) for model in (ours, theirs))
    return our < 1.2 * their


def same_error(ours, theirs, size):
    return np.isclose(ours.set_index("metric")["mean"]["rmse"], theirs["mean"][0], rtol=0.15)
