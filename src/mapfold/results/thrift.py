"""Thrift's compact protocol, as far as a Parquet footer needs it. Arrow can write a footer, but not change one.

A struct is a dict from a field's number to [its type, its value], and a list is [the elements' type, the elements].
"""

import io
from typing import Any

_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, _STRUCT = 1, 2, 3, 7, 8, 9, 12
_INTEGERS, _LONG_LIST = (4, 5, 6), 15

Struct = dict[int, list[Any]]


def read_struct(stream: io.BytesIO) -> Struct:
    fields: Struct = {}
    number = 0
    while head := stream.read(1)[0]:
        number, kind = number + (head >> 4) if head >> 4 else _read_signed(stream), head & 15
        fields[number] = [kind, None if kind in (_TRUE, _FALSE) else _read(stream, kind)]
    return fields


def struct_bytes(fields: Struct) -> bytes:
    data, last = bytearray(), 0
    for number, (kind, value) in fields.items():
        data += bytes([number - last << 4 | kind]) if 0 < number - last < 16 else bytes([kind]) + _signed(number)
        data += b"" if value is None else _bytes(kind, value)
        last = number
    return bytes(data) + b"\0"


def _read(stream: io.BytesIO, kind: int) -> Any:
    if kind in _INTEGERS:
        return _read_signed(stream)
    if kind == _STRUCT:
        return read_struct(stream)
    if kind == _LIST:
        count, elements = divmod(stream.read(1)[0], 16)
        return [elements, [_read(stream, elements) for _ in range(count if count < _LONG_LIST else _read_size(stream))]]
    return stream.read(_read_size(stream) if kind == _BINARY else {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}[kind])


def _bytes(kind: int, value: Any) -> bytes:
    """A struct may be given as its bytes."""
    if kind in _INTEGERS:
        return _signed(value)
    if kind == _LIST:
        elements, items = value
        count = _size(len(items)) if len(items) >= _LONG_LIST else b""
        return (
            bytes([min(len(items), _LONG_LIST) << 4 | elements]) + count + b"".join(_bytes(elements, i) for i in items)
        )
    if isinstance(value, dict):
        return struct_bytes(value)
    return bytes(_size(len(value)) + value if kind == _BINARY else value)


def _read_size(stream: io.BytesIO) -> int:
    size = shift = 0
    while (byte := stream.read(1)[0]) > 127:
        size, shift = size | (byte & 127) << shift, shift + 7
    return size | byte << shift


def _read_signed(stream: io.BytesIO) -> int:
    zigzag = _read_size(stream)
    return zigzag >> 1 ^ -(zigzag & 1)


def _size(size: int) -> bytes:
    data = bytearray()
    while size > 127:
        data.append(size & 127 | 128)
        size >>= 7
    return bytes([*data, size])


def _signed(number: int) -> bytes:
    return _size(number << 1 ^ number >> 63)
