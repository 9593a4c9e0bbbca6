"""Objects as frames of bytes, for messages and spill files. Large arrays are never copied."""

import io
import pickle
import sys
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from types import FunctionType
from typing import Any

import cloudpickle

# Smaller buffers ride inside the pickle, since each frame costs a message.
_OWN_FRAME_BYTES = 1 << 15
_ALIGNMENT = 16
_LIBRARIES = ("mapfold.", "numpy.", "pyarrow.")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        arrow = sys.modules.get("pyarrow")
        if isinstance(value, type | FunctionType):
            return NotImplemented if _goes_by_name(value) else super().reducer_override(value)
        if arrow and isinstance(value, arrow.StructArray):  # which pickles as many small objects
            batch = arrow.RecordBatch.from_arrays([value], [""])
            if _schema_from(schema := batch.schema.serialize().to_pybytes()) is not None:
                return _struct_from, (schema, pickle.PickleBuffer(batch.serialize()))
        if arrow and isinstance(value, arrow.Array) and value.get_total_buffer_size() > 2 * value.nbytes:
            return arrow.concat_arrays([value]).__reduce__()  # a slice would drag its whole parent along
        return super().reducer_override(value)


def _goes_by_name(value: type | FunctionType) -> bool:
    """True for what every message has. cloudpickle would take longer to conclude that than to write an array."""
    module = sys.modules.get(value.__module__)
    return str(value.__module__).startswith(_LIBRARIES) and getattr(module, value.__qualname__, None) is value


@lru_cache(64)
def _schema_from(data: bytes) -> Any:
    """None if its batches need dictionaries beside them."""
    import pyarrow as pa

    schema = pa.ipc.read_schema(pa.py_buffer(data))
    return None if "dictionary<" in str(schema.types[0]) else schema


def _struct_from(schema: bytes, data: Any) -> Any:
    import pyarrow as pa

    return pa.ipc.read_record_batch(pa.py_buffer(data), _schema_from(schema)).column(0)


def encode(value: Any) -> list[memoryview]:
    frames: list[memoryview] = []

    def keep_inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _OWN_FRAME_BYTES:
            return True
        frames.append(buffer.raw())
        return False

    stream = io.BytesIO()
    _Pickler(stream, protocol=5, buffer_callback=keep_inline).dump(value)
    return [memoryview(stream.getvalue()), *frames]


def packed(frames: Sequence[memoryview]) -> Any:
    """As one array of bytes: their number, their sizes, and then each at an aligned place."""
    import numpy as np

    sizes, whole = [frame.nbytes for frame in frames], np.zeros(packed_bytes(frames), np.uint8)
    whole[: 8 + 8 * len(sizes)].view(np.int64)[:] = [len(sizes), *sizes]
    for place, frame in zip(unpacked(whole), frames, strict=True):
        place.data[:] = frame
    return whole


def packed_bytes(frames: Sequence[memoryview]) -> int:
    return _starts([frame.nbytes for frame in frames])[-1]


def unpacked(whole: Any) -> list[Any]:
    """Views of the frames. Whatever follows them is ignored."""
    sizes = whole[8 : 8 + 8 * int(whole[:8].view("i8")[0])].view("i8").tolist()
    return [whole[start : start + size] for start, size in zip(_starts(sizes), sizes, strict=False)]


def _starts(sizes: list[int]) -> list[int]:
    return list(accumulate(-(-size // _ALIGNMENT) * _ALIGNMENT for size in (8 + 8 * len(sizes), *sizes)))


def decode(frames: Sequence[Any]) -> Any:
    return pickle.loads(frames[0], buffers=frames[1:])
