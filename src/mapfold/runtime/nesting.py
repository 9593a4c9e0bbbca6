"""What a job knows of the work in progress. A job that starts inside another's task knows none of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_defaults: dict[ContextVar[Any], Any] = {}


def job_variable(name: str, default: T) -> ContextVar[T]:
    variable = ContextVar(f"mapfold_{name}", default=default)
    _defaults[variable] = default
    return variable


@contextmanager
def afresh() -> Iterator[None]:
    tokens = [variable.set(default) for variable, default in list(_defaults.items())]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)
