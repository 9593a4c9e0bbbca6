"""k-means on shared tables whose values are arrays. Usage: mapfold run kmeans.py POINTS.npy K OUTPUT.csv"""

import sys

import numpy as np

import mapfold as mf

data, k = np.load(sys.argv[1], mmap_mode="r"), int(sys.argv[2])
points = mf.SharedTable(size=len(data), shape=data.shape[1:])
centres = mf.SharedTable(size=k, shape=data.shape[1:], replicated=True)
totals = mf.SharedTable("sum", size=k, shape=(data.shape[1] + 1,))  # the coordinates, and a count


def load(partition, points):
    own = points.key_range(partition)
    points.put_many(own, data[own.start : own.stop])


@mf.releases_gil
def assign(partition, points, centres, totals):
    _, own = points.arrays(partition)
    nearest = ((own[:, None] - centres.get_many(range(k))) ** 2).sum(axis=2).argmin(axis=1)
    totals.update_many(nearest, np.column_stack([own, np.ones(len(own))]))


mf.launch(load, points)
old, new = None, np.array(data[:k], float)
while not np.array_equal(old, new):
    centres.put_many(range(k), new)
    totals.clear()
    mf.launch(assign, points, centres, totals)
    sums = totals.get_many(range(k), 0)
    old, new = new, np.where(sums[:, -1:], sums[:, :-1] / np.maximum(sums[:, -1:], 1), new)
centres.to_pairs().map_values(tuple).write(sys.argv[3])
