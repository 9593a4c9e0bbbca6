"""The names of nodes and rows: which cells are names, which spellings are one name, and their order.

Names are in numeric order if every one is a plain integer, and otherwise in the order of code points.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.data.nodes.routing import Routed, homes_by_hash
from mapfold.data.nodes.spread import Names, in_order
from mapfold.data.types.numbers import SHEET_ERRORS, Place, without_missing
from mapfold.jit.compiler import lean_kernel
from mapfold.jit.hashing import TEXT, text_buffers
from mapfold.jit.numbering import Texts
from mapfold.jit.text_order import text_order
from mapfold.runtime.arrays import Array, as_type
from mapfold.runtime.comm.ranks import world
from mapfold.runtime.errors import InputError

_INTEGER = r"\A(0|-?[1-9][0-9]{0,999})"
_EVERY_DIGIT = "|".join(rf"[0-9]\.[0-9]{{{power}}}0{{0,18}}[eE]\+{power:02}" for power in range(15))
_POWER = rf"\A([1-9](\.[0-9]{{1,4}})?e\+(0[5-9]|1[0-4])|{_EVERY_DIGIT})\z"
_ZERO, _MINUS, _PLUS, _HASH = b"0-+#"


def as_names(column: pa.Array, place: Place, what: str) -> pa.Array:
    """int64 if all are plain integers, and otherwise text."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_floating(column.type):  # as pandas makes of an integer column that once had a gap
        column = pc.if_else(pc.is_nan(column), None, column)
        whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
        column = pc.if_else(whole, column.cast(pa.int64(), safe=False).cast(TEXT), column.cast(TEXT))
    if pa.types.is_signed_integer(column.type) and not column.null_count:
        return as_type(column, pa.int64())
    try:
        text = as_type(column, TEXT)
    except pa.ArrowException:
        raise InputError(f"{place(0)}: {what} holds {column.type} values, which cannot be names") from None
    offsets, data = text_buffers(text)
    if text.null_count or (offsets[1:] == offsets[:-1]).any():
        row = pc.index(pc.binary_length(text).fill_null(0), 0).as_py()
        raise InputError(f"{place(row)}: {what} is empty, but must hold a name; correct or remove the row")
    if _parse_integers(offsets, data, numbers := np.empty(len(text), np.int64)):
        return pa.array(numbers)
    if _holds_byte(text, _HASH):
        _refuse_sheet_errors(text, place, what)
    return text


def joined_names(parts: list[pa.Array]) -> pa.Array:
    """Of several splits, some of which may hold only integers."""
    kind = parts[0].type if len({part.type for part in parts}) == 1 else TEXT
    return pa.chunked_array([part.cast(kind) for part in parts], kind).combine_chunks()


def in_node_order(spellings: pa.Array, *, ignore_case: bool, as_written: bool) -> tuple[Names, Array]:
    """The names that the ranks' distinct spellings stand for, in order, and each spelling's number. Collective."""
    if spellings.type != TEXT or (as_written and not ignore_case):
        return _ordered(spellings)
    keys = comparable(spellings, ignore_case=ignore_case)
    if not world().any(not keys.equals(spellings)):
        return _ordered(spellings)
    twins = Routed(homes_by_hash(keys), spellings, keys)
    merged, groups = _merged(*twins.arrived)
    names, numbers = _ordered(merged)
    return names, twins.back(numbers[groups])


def comparable(names: pa.Array, *, ignore_case: bool) -> pa.Array:
    """Equal for two spellings of a name: `2` and `2.0`, or an é in one character and in two."""
    keys = _as_integers(pc.utf8_trim_whitespace(names.cast(TEXT)))
    keys = keys if _is_ascii(keys) else pc.utf8_normalize(keys, "NFC")
    return _lowered(keys) if ignore_case else keys


def missing_among_integers(names: Names) -> str | None:
    """Such as `NULL`, where all the other names are integers. Collective."""
    if names.type != TEXT or not _are_all_integers(without_missing(names.own[:16]).drop_null()):
        return None
    present = without_missing(names.own)
    marks = [mark for own in world().allgather(names.own.filter(present.is_null()).to_pylist()) for mark in own]
    return marks[0] if 0 < len(marks) < len(names) and _are_all_integers(present.drop_null()) else None


def case_twins(names: Names) -> tuple[str, str] | None:
    """The first two that differ only in letter case, or as a hard space does from a plain one. Collective."""
    if names.type != TEXT or not world().any(not (lowered := _lowered(names.own)).equals(names.own)):
        return None
    lowered, nodes = Routed(homes_by_hash(lowered), lowered, np.arange(names.start, names.stop)).arrived
    groups = Texts(TEXT, len(lowered)).number(lowered)
    later = np.flatnonzero(groups != np.arange(len(groups)))[:1]
    pairs = [pair for own in world().allgather([(nodes[at], nodes[groups[at]]) for at in later]) for pair in own]
    if not pairs:
        return None
    second, first = names.take(np.array(min(pairs))).to_pylist()
    return first, second


def _refuse_sheet_errors(text: pa.Array, place: Place, what: str) -> None:
    if (row := pc.index(pc.is_in(text, pa.array(SHEET_ERRORS, TEXT)), True).as_py()) >= 0:
        raise InputError(f"{place(row)}: {what} is {text[row]}, a spreadsheet's error and no name; correct the cell")


def _merged(spellings: pa.Array, keys: pa.Array) -> tuple[pa.Array, Array]:
    """A name stays as it is written unless it has a twin, or all the names are whole numbers. Collective."""
    groups = (numbering := Texts(TEXT, len(keys))).number(keys)
    if _are_all_integers(numbering.keys()) or not len(keys):
        return numbering.keys(), groups
    written = pc.utf8_trim_whitespace(spellings)
    order = text_order(*text_buffers(written))
    is_bare = pc.equal(written, _as_integers(written)).to_numpy(zero_copy_only=False)
    # The last in order is in small letters, and composed.
    order = order[np.argsort(is_bare[order], kind="stable")][::-1]
    return written.take(order[np.unique(groups[order], return_index=True)[1]]), groups


def _ordered(names: pa.Array) -> tuple[Names, Array]:
    if names.type != TEXT or not _are_all_integers(names):
        return in_order(names)
    for kind in (pa.int64(), pa.uint64()):
        numbers = None
        with suppress(pa.ArrowInvalid):
            numbers = names.cast(kind)
        if not world().any(numbers is None):
            return in_order(numbers)
    return in_order(names, int)


def _are_all_integers(names: pa.Array) -> bool:
    """On all ranks."""
    return not world().any(not _are_integers(names))


def _are_integers(names: pa.Array) -> bool:
    return all(pc.match_substring_regex(part, rf"{_INTEGER}\z").false_count == 0 for part in (names[:16], names))


def _as_integers(names: pa.Array) -> pa.Array:
    """With `2.0`, R's `1e+05` and NumPy's `4.60e+01` spelled as integers. Excel's `1.23457E+11` has lost digits."""
    if pc.or_(pc.ends_with(names, ".0"), pc.ends_with(names, ".00")).true_count:
        names = pc.replace_substring_regex(names, rf"{_INTEGER}\.00?\z", r"\1")
    if _holds_byte(names, _PLUS):
        is_power = pc.match_substring_regex(names, _POWER)
        spelled = names.filter(is_power).cast(pa.float64()).cast(pa.int64()).cast(TEXT)
        names = pc.replace_with_mask(names, is_power, spelled)
    return names


def _holds_byte(names: pa.Array, byte: int) -> bool:
    offsets, data = text_buffers(names)
    return bool((data[offsets[0] : offsets[-1]] == byte).any())


def _is_ascii(names: pa.Array) -> bool:
    offsets, data = text_buffers(names)
    return bool(data[offsets[0] : offsets[-1]].max(initial=0) < 128)


def _lowered(names: pa.Array) -> pa.Array:
    return pc.ascii_lower(names) if _is_ascii(names) else pc.utf8_lower(pc.utf8_normalize(names, "NFKC"))


@lean_kernel
def _parse_integers(offsets: Array, data: Array, numbers: Array) -> bool:
    """Whether each is an int64 in the one plain spelling, which `007` is not."""
    for row in range(len(numbers)):
        start, stop = offsets[row], offsets[row + 1]
        is_negative = data[start] == _MINUS
        start += is_negative
        if not 0 < stop - start <= 19 or (data[start] == _ZERO and (stop - start > 1 or is_negative)):
            return False
        number = np.uint64(0)
        for at in range(start, stop):
            digit = np.uint64(data[np.uint64(at)]) - np.uint64(_ZERO)
            if digit > np.uint64(9):
                return False
            number = number * np.uint64(10) + digit
        if np.int64(number) < 0:
            return False
        numbers[row] = -np.int64(number) if is_negative else np.int64(number)
    return True
