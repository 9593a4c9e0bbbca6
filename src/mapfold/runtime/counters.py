"""Named counts that users' functions add to from any thread and rank."""

import operator

from mapfold.runtime import ledger
from mapfold.runtime.job import collective, counted
from mapfold.runtime.ranks import world


def count(name: str, amount: int = 1) -> None:
    """Add a whole number to a counter. A step that runs twice counts twice."""
    ledger.count(ledger.COUNTER + name, operator.index(amount))


def counters() -> dict[str, int]:
    """Each counter's total over all ranks since the program began, by name. Collective."""
    with collective("counters"):
        return counted(world().allgather(ledger.reading()))
