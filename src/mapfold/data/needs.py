"""What a job will need once its input is read, so that a refusal while reading advises a budget that is enough."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mapfold.runtime.comm.ranks import world
from mapfold.runtime.memory.reservations import require
from mapfold.runtime.nesting import job_variable

#: A bound on the bytes that a job needs on a rank, for so many nodes and arcs.
Needs = Callable[[float, float], float]

_job_needs: ContextVar[Needs] = job_variable("job_needs", lambda nodes, arcs: 0)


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


def require_nodes(name: str, each: float, nodes: float, edges: float = 0, *, divided: float = 0) -> None:
    later = each + divided / world().size + job_needs(nodes, 2 * edges)
    require(f"numbering the nodes of {name}", each=each, divided=divided, later=later)
