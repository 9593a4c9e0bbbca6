"""A model's features straight from an array or a pandas frame, where nothing about them needs working out.

That spares a small table the cost of a job, and a wide one that of converting each column.
"""

import sys
from typing import Any

import numpy as np
import pyarrow as pa

from mapfold.data.frames import plain_column
from mapfold.data.table import Rows
from mapfold.data.types.inference import CATEGORY, NUMBER
from mapfold.runtime.arrays import Array
from mapfold.trees.models.matching import by_position
from mapfold.trees.models.model_file import Contents


class InMemory:
    def __init__(self, contents: Contents) -> None:
        self._contents, features = contents, contents.features
        self._are_plain = all(f.type == CATEGORY or (f.type == NUMBER and not f.unit) for f in features)
        self._categories = [place for place, feature in enumerate(features) if feature.type == CATEGORY]
        self._numbers = [place for place, feature in enumerate(features) if feature.type != CATEGORY]
        self._names = [feature.name for feature in features]

    def takes(self, table: Any) -> bool:
        is_frame = type(table) is getattr(sys.modules.get("pandas"), "DataFrame", None)
        return self._are_plain and (
            is_frame or (type(table) is np.ndarray and table.ndim == 2 and not self._categories)
        )

    def values(self, table: Any) -> tuple[Array, list[int]] | None:
        """By row and feature; and the features that hold a category which is not listed."""
        if isinstance(table, np.ndarray):
            columns = by_position(self._contents, table.shape[1])
            if columns is None or table.dtype.kind not in "biuf":
                return None
            return table if len(columns) == table.shape[1] else table[:, columns], []
        if (labels := table.columns.tolist()) != self._names:
            if len(set(labels)) < len(labels) or not set(labels).issuperset(self._names) or None in self._names:
                return None
            table = table[self._names]
        if not self._categories:
            values = table.to_numpy()
            is_plain = values.dtype.kind in "biuf" or all(own.kind in "biuf" for own in table.dtypes.tolist())
            return (
                (table.to_numpy(np.float64, na_value=np.nan) if values.dtype == object else values, [])
                if is_plain
                else None
            )
        return self._mixed([column.array for _, column in table.items()])

    def _mixed(self, columns: list[Any]) -> tuple[Array, list[int]] | None:
        if any(columns[place].dtype.kind not in "biuf" for place in self._numbers):
            return None
        values, unlisted = np.empty((len(columns), len(columns[0]))), []
        for place in self._numbers:
            values[place] = columns[place].to_numpy(np.float64, na_value=np.nan)
        for place in self._categories:
            feature = self._contents.features[place]
            try:
                cells = pa.array(columns[place], from_pandas=True)
            except (pa.ArrowException, TypeError, OverflowError):
                return None
            cells = plain_column(cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells]))
            values[place] = feature.numbers(Rows([cells], [f"column {feature.label!r}"], lambda _: "the table"), 0)
            if (values[place] == len(feature.categories or ())).any():
                unlisted.append(place)
        return values.T, unlisted
