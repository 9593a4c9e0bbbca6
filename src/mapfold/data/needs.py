"""What a job will need once its input is read, so that a refusal while reading advises a budget that is enough."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mapfold.runtime.memory.reservations import require

#: A bound on the bytes that a job needs on a rank, for so many nodes and arcs.
Needs = Callable[[float, float], float]

_job_needs: ContextVar[Needs] = ContextVar("mapfold_job_needs", default=lambda nodes, arcs: 0)


@contextmanager
def followed_by(needs: Needs) -> Iterator[None]:
    """Around the reading of a graph or a matrix."""
    token = _job_needs.set(needs)
    try:
        yield
    finally:
        _job_needs.reset(token)


def job_needs(nodes: float, arcs: float) -> float:
    return _job_needs.get()(nodes, arcs)


def require_nodes(name: str, size: float, nodes: float, edges: float = 0) -> None:
    require(f"numbering the nodes of {name}", each=size, later=size + job_needs(nodes, 2 * edges))
