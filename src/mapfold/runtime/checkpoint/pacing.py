"""When a rank saves, and how much. Unless the user sets an interval, saving takes a small share of the run's time."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

DEFAULT_SECONDS = 60
_SHARE = 0.025
#: So that a young run can save small results when it is told to stop.
_CREDIT_SECONDS = 0.05
_SMALLEST_TIMED_BYTES = 1 << 24


@dataclass
class SaveCost:
    """A rank's saves to one folder so far."""

    began: float = field(default_factory=time.monotonic)
    saved_at: float = field(default_factory=time.monotonic)
    seconds: float = 0.0
    bytes_per_second: float = 2e8  # until a save has been timed


@dataclass(frozen=True)
class Pace:
    """Goes by this rank's clock, so nothing here is collective."""

    cost: SaveCost
    every: float | None

    @property
    def interval(self) -> float:
        return DEFAULT_SECONDS if self.every is None else self.every

    def is_due(self, share: float = 1) -> bool:
        """Whether that share of the interval has passed, and earlier saves have been made up for."""
        return time.monotonic() - self.cost.saved_at >= share * self.interval and self.affordable_bytes() > 0

    def affordable_bytes(self) -> float:
        if self.every is not None:
            return math.inf
        allowed = _CREDIT_SECONDS + _SHARE * (time.monotonic() - self.cost.began)
        return (allowed - self.cost.seconds) * self.cost.bytes_per_second

    @contextmanager
    def saving(self) -> Iterator[Callable[[int], None]]:
        """Yields a function that takes the bytes written."""
        cost, start, sizes = self.cost, time.monotonic(), list[int]()
        yield sizes.append
        cost.saved_at = time.monotonic()
        cost.seconds += cost.saved_at - start
        if sum(sizes) >= _SMALLEST_TIMED_BYTES:
            cost.bytes_per_second = sum(sizes) / max(cost.saved_at - start, 1e-3)
