"""Values as they are stored in a checkpoint: JSON that describes them, and buffers. Part of checkpoint format 1.

Numbers, text, bytes, tuples, lists, dicts, and NumPy and Arrow arrays need no pickle. Only other objects do.
"""

import json
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa


def encode(value: Any) -> list[memoryview]:
    buffers: list[memoryview] = []

    def buffer(data: Any) -> int:
        buffers.append(memoryview(data))
        return len(buffers)

    def describe(item: Any) -> Any:
        """JSON's own values stand for themselves, and a list opens with the name of a type."""
        kind = type(item)
        if item is None or kind in (bool, str) or (kind is int and abs(item) < 2**63):
            return item
        if kind is int or kind is float:
            return [kind.__name__, hex(item) if kind is int else item.hex()]
        if kind is bytes:
            return ["bytes", buffer(item)]
        if kind in (tuple, list, dict, set, frozenset):
            return [kind.__name__, *map(describe, item.items() if kind is dict else item)]
        if kind is np.ndarray and item.dtype == object and item.ndim == 1:
            return ["objects", *map(describe, item.tolist())]
        if (kind is np.ndarray or isinstance(item, np.generic)) and not item.dtype.hasobject:
            data = buffer(np.ascontiguousarray(item).reshape(-1).view(np.uint8))
            name = "array" if kind is np.ndarray else "scalar"
            return [name, describe(np.lib.format.dtype_to_descr(item.dtype)), item.shape, data]
        if isinstance(item, pa.Array):
            batch, sink = pa.record_batch([item], ["column"]), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                writer.write_batch(batch)
            return ["arrow", buffer(sink.getvalue())]
        return ["pickle", buffer(cloudpickle.dumps(item))]

    return [memoryview(json.dumps(describe(value), separators=(",", ":")).encode()), *buffers]


def decode(frames: Sequence[Any], allow_pickle: Callable[[], None]) -> Any:
    """`allow_pickle` raises if stored objects are not to be trusted."""

    def rebuild(node: Any) -> Any:
        if not isinstance(node, list):
            return node
        kind, *parts = node
        if kind in _CONTAINERS:
            return _CONTAINERS[kind](map(rebuild, parts))
        if kind in ("int", "float"):
            return int(parts[0], 16) if kind == "int" else float.fromhex(parts[0])
        if kind in ("array", "scalar"):
            array = np.frombuffer(frames[parts[2]], np.lib.format.descr_to_dtype(rebuild(parts[0]))).reshape(parts[1])
            return array if kind == "array" else array[()]
        if kind == "arrow":
            column = pa.ipc.open_stream(pa.py_buffer(frames[parts[0]])).read_next_batch().column(0)
            column.validate(full=True)
            return column
        if kind == "bytes":
            return bytes(frames[parts[0]])
        allow_pickle()
        return pickle.loads(frames[parts[0]])

    return rebuild(json.loads(bytes(frames[0])))


_CONTAINERS: dict[str, Callable[[Any], Any]] = {
    **{kind.__name__: kind for kind in (tuple, list, dict, set, frozenset)},
    "objects": lambda items: np.fromiter(items, object),
}
