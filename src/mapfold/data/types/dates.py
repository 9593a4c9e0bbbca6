"""Dates and times, as they are usually spelled, to seconds since 1970."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.runtime.arrays import Array

#: Where two-digit years start in a spreadsheet and in POSIX. A year on which the two differ has an open century.
SPREADSHEET_YEARS, POSIX_YEARS = 1930, 1969

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_NAME, _MARK = rf"(?:{'|'.join(month[:3] for month in _MONTHS)})[a-z]{{0,6}}\.?", r"[-/., ]+"
_DAYS = (
    r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})",
    r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)",
    rf"(\d{{1,2}})(?:st|nd|rd|th)?{_MARK}({_NAME}){_MARK}(\d{{4}}|\d\d)",
    rf"({_NAME}){_MARK}(\d{{1,2}})(?:st|nd|rd|th)?{_MARK}(\d{{4}}|\d\d)",
)
_TIME = r"(?:(?:t|,? +)(\d{1,2})(?::(\d\d)(?::(\d\d(?:[.,]\d+)?))?)? *([ap]m)? *(z|utc|gmt|([-+])(\d\d):?(\d\d)?)?)?"
_SHAPE = rf"(?:{'|'.join(_DAYS)}){_TIME}"
#: A time of day alone is taken to be on the first day.
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? *(?:[ap]m)?"
#: As pandas and Python print a duration.
_DURATION = r"(?:(\d{1,6}) days?,? )?(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)"
_PATTERN = re.compile(_SHAPE, re.ASCII | re.IGNORECASE)
_NO_DATE = (np.nan, False, False)


@dataclass(frozen=True)
class Moments:
    """A time with a zone is in UTC, and any other is as its clock shows it."""

    seconds: Array  # NaN where a cell is null or no date, and infinite where its time of day is impossible
    is_zoned: Array
    has_open_century: Array

    def in_one_zone(self, zone: str, *, as_utc: bool) -> Array:
        """The seconds, all in UTC or else all by the clock of `zone`, where the times without a zone are."""
        moved = np.flatnonzero(np.isfinite(self.seconds) & (self.is_zoned != as_utc))
        whole = self.seconds[moved].astype(np.int64)
        if as_utc:
            there = pc.assume_timezone(
                pa.array(whole, pa.timestamp("s")), zone, ambiguous="earliest", nonexistent="latest"
            )
        else:
            there = pc.local_timestamp(pa.array(whole, pa.timestamp("s", zone)))
        seconds = self.seconds.copy()
        seconds[moved] += there.view(pa.int64()).to_numpy() - whole
        return seconds


def is_temporal(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind) and not pa.types.is_interval(kind))


def is_duration(cell: str, *, seconds: bool) -> bool:
    """Without seconds, `1:30` may be hours or minutes."""
    return bool(re.fullmatch(_DURATION if seconds else rf"{_DURATION}|\d+:[0-5]\d", cell, re.ASCII))


def shaped_like_dates(cells: pa.Array) -> pa.Array:
    return pc.match_substring_regex(cells, rf"\A(?:{_SHAPE}|{_CLOCK}|{_DURATION})\z", ignore_case=True)


def read_moments(cells: pa.Array, order: str, first_year: int) -> Moments:
    if is_temporal(cells.type):
        ticks = cells.cast(pa.timestamp("ms")) if pa.types.is_date(cells.type) else cells
        per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[ticks.type.unit]
        counts = ticks.view(pa.int64() if ticks.type.bit_width == 64 else pa.int32()).fill_null(0)
        seconds, rest = np.divmod(counts.to_numpy(), per_second)
        is_valid, has_zone = ticks.is_valid().to_numpy(zero_copy_only=False), bool(getattr(ticks.type, "tz", None))
        seconds = np.where(is_valid, seconds + rest / per_second, np.nan)
        return Moments(seconds, is_valid & has_zone, np.zeros(len(cells), bool))
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            cells[:32].cast(kind)  # a cast that fails is slow
            return read_moments(cells.cast(kind), order, first_year)
    encoded = cells.dictionary_encode()
    parsed = np.array([*(_parsed(cell, order, first_year) for cell in encoded.dictionary.to_pylist()), _NO_DATE])
    seconds, is_zoned, has_open_century = parsed[encoded.indices.fill_null(-1).to_numpy()].T
    return Moments(seconds, is_zoned > 0, has_open_century > 0)


def spelled(seconds: float) -> str:
    moment = np.datetime64(round(seconds * 10**6), "us")
    return str(np.datetime_as_string(moment, unit="auto"))


def _parsed(cell: str, order: str, first_year: int) -> tuple[float, bool, bool]:
    if duration := re.fullmatch(_DURATION, cell, re.ASCII):
        return (
            sum(float(part) * unit for part, unit in zip(duration.groups(0), (86_400, 3600, 60, 1), strict=True)),
            False,
            False,
        )
    if not (found := _PATTERN.fullmatch(cell) or _PATTERN.fullmatch(f"1970-01-01 {cell}")):
        return _NO_DATE
    parts = found.groups()
    spelling = next(number for number in range(len(_DAYS)) if parts[3 * number])
    fields = dict(zip(("ymd", order, "dmy", "mdy")[spelling], parts[3 * spelling :], strict=False))
    year, name, is_open = int(fields["y"]), fields["m"].lower().rstrip("."), False
    if len(fields["y"]) == 2:
        is_open = SPREADSHEET_YEARS <= 1900 + year < POSIX_YEARS
        year = first_year + (year - first_year) % 100
    month = int(name) if name.isdigit() else next((n for n, own in enumerate(_MONTHS, 1) if own.startswith(name)), 0)
    try:
        day = datetime(year, month, int(fields["d"]), tzinfo=UTC)
    except ValueError:
        return _NO_DATE
    hour, minute, second, half, zone, sign, zone_hours, zone_minutes = parts[3 * len(_DAYS) :]
    hours, minutes, seconds = int(hour or 0), int(minute or 0), float((second or "0").replace(",", "."))
    ahead = int(zone_hours or 0), int(zone_minutes or 0)
    if hours > (12 if half else 23) or minutes > 59 or seconds >= 61 or ahead[0] > 23 or ahead[1] > 59:
        return _NO_DATE if re.fullmatch(r"\d+:\d+", cell) else (np.inf, bool(zone), is_open)  # 45:30 may be a score
    if half:
        hours = hours % 12 + (12 if half.lower() == "pm" else 0)
    offset = (3600 * ahead[0] + 60 * ahead[1]) * (-1 if sign == "-" else 1)
    return day.timestamp() + 3600 * hours + 60 * minutes - offset + seconds, bool(zone), is_open
