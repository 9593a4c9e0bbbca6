"""Generated street networks."""

from functools import cache

import numpy as np
import scipy.sparse


@cache
def streets(nodes, main_roads=False):
    """A jittered square grid, which lacks a tenth of its streets and has another tenth one way.

    A street's length is up to a fifth more than the way between its ends. Main roads are every tenth row and column,
    at twice the speed, and every hundredth at four times. They are whole, and lead both ways.
    """
    random, side = np.random.default_rng(0), round(nodes**0.5)
    grid = np.arange(side * side).reshape(side, side)
    places = np.indices(grid.shape).reshape(2, -1).T + random.uniform(-0.3, 0.3, (grid.size, 2))
    one = np.concatenate([grid[:, :-1].ravel(), grid[:-1].ravel()])
    other = np.concatenate([grid[:, 1:].ravel(), grid[1:].ravel()])
    lines = np.where(other == one + 1, one // side, one % side)
    speeds = np.where(lines % 100 == 55, 4, np.where(lines % 10 == 5, 2, 1)) if main_roads else np.ones(len(one))
    lengths = 100 * np.linalg.norm(places[one] - places[other], axis=1) * random.uniform(1, 1.2, len(one)) / speeds
    draws = np.where(speeds > 1, 1, random.random(len(one)))
    forth, back = draws >= 0.15, (draws >= 0.2) | ((draws >= 0.1) & (draws < 0.15))
    ends = np.concatenate([[one[forth], other[forth]], [other[back], one[back]]], axis=1).astype(np.int32)
    return scipy.sparse.csr_array((np.concatenate([lengths[forth], lengths[back]]), ends), (grid.size, grid.size))
