"""Dates and times, as they are usually spelled, to seconds since 1970. A time with a zone is taken in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.runtime.arrays import Array

#: How to read 03/04/2021. Other spellings leave no doubt.
ORDERS = ("dmy", "mdy")

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_NAME, _MARK = r"[a-z]{3,9}\.?", r"[-/., ]+"
_DAYS = (
    r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})",
    r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)",
    rf"(\d{{1,2}})(?:st|nd|rd|th)?{_MARK}({_NAME}){_MARK}(\d{{4}}|\d\d)",
    rf"({_NAME}){_MARK}(\d{{1,2}})(?:st|nd|rd|th)?{_MARK}(\d{{4}}|\d\d)",
)
_TIME = r"(?:(?:t|,? +)(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))? *([ap]m)? *(?:z|utc|gmt|([-+])(\d\d):?(\d\d)?)?)?"
_SHAPE = rf"(?:{'|'.join(_DAYS)}){_TIME}"
#: A time of day alone is taken to be on the first day.
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? *(?:[ap]m)?"
_PATTERN = re.compile(_SHAPE, re.ASCII | re.IGNORECASE)
_CENTURY_TURNS = 69  # as in POSIX, 68 is 2068 and 69 is 1969


def is_temporal(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))


def shaped_like_dates(cells: pa.Array) -> int:
    return int(pc.match_substring_regex(cells, rf"\A(?:{_SHAPE}|{_CLOCK})\z", ignore_case=True).true_count)


def to_seconds(cells: pa.Array, order: str) -> Array:
    """NaN where a cell is null or no date."""
    if is_temporal(cells.type):
        ticks = cells.cast(pa.timestamp("ms")) if pa.types.is_date(cells.type) else cells
        per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[ticks.type.unit]
        counts = ticks.view(pa.int64() if ticks.type.bit_width == 64 else pa.int32()).fill_null(0)
        seconds, rest = np.divmod(counts.to_numpy(), per_second)
        return np.where(ticks.is_null().to_numpy(zero_copy_only=False), np.nan, seconds + rest / per_second)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            return to_seconds(cells.cast(pa.timestamp("us", zone)), order)
    encoded = cells.dictionary_encode()
    seconds = np.array([*(_parsed(cell, order) for cell in encoded.dictionary.to_pylist()), np.nan])
    return seconds[encoded.indices.fill_null(-1).to_numpy()]


def spelled(seconds: float) -> str:
    moment = np.datetime64(round(seconds * 10**6), "us")
    return str(np.datetime_as_string(moment, unit="auto"))


def _parsed(cell: str, order: str) -> float:
    if not (found := _PATTERN.fullmatch(cell) or _PATTERN.fullmatch(f"1970-01-01 {cell}")):
        return np.nan
    parts = found.groups()
    spelling = next(number for number in range(len(_DAYS)) if parts[3 * number])
    fields = dict(zip(("ymd", order, "dmy", "mdy")[spelling], parts[3 * spelling :], strict=False))
    hour, minute, second, half, sign, zone_hours, zone_minutes = parts[3 * len(_DAYS) :]
    year, name = int(fields["y"]), fields["m"].lower().rstrip(".")
    year += 0 if len(fields["y"]) == 4 else 2000 if year < _CENTURY_TURNS else 1900
    month = int(name) if name.isdigit() else next((n for n, own in enumerate(_MONTHS, 1) if own.startswith(name)), 0)
    hours = int(hour or 0) % 12 + 12 * (half.lower() == "pm") if half else int(hour or 0)
    try:
        moment = datetime(year, month, int(fields["d"]), hours, int(minute or 0), tzinfo=UTC)
    except ValueError:
        return np.nan
    offset = (3600 * int(zone_hours or 0) + 60 * int(zone_minutes or 0)) * (-1 if sign == "-" else 1)
    return moment.timestamp() - offset + float((second or "0").replace(",", "."))
