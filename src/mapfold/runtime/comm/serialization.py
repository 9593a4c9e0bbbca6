"""Objects as frames of bytes, for messages and spill files. Large arrays are never copied."""

import io
import pickle
import sys
from collections.abc import Sequence
from typing import Any

import cloudpickle

# Smaller buffers ride inside the pickle, since each frame costs a message.
_OWN_FRAME_BYTES = 1 << 15


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        arrow = sys.modules.get("pyarrow")
        if arrow and isinstance(value, arrow.Array) and value.get_total_buffer_size() > 2 * value.nbytes:
            return arrow.concat_arrays([value]).__reduce__()  # a slice would drag its whole parent along
        return super().reducer_override(value)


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


def decode(frames: Sequence[Any]) -> Any:
    return pickle.loads(frames[0], buffers=frames[1:])
