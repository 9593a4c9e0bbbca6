"""Makes a job of a function and an options class."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from mapfold.data.read_options import GraphOptions as GraphOptions
from mapfold.data.read_options import TableOptions as TableOptions
from mapfold.runtime.errors import is_users
from mapfold.runtime.job import note as note
from mapfold.runtime.job import note_method as note_method
from mapfold.runtime.job import running_job
from mapfold.runtime.job import warn as warn
from mapfold.runtime.options import Option as Option
from mapfold.runtime.options import Options as Options
from mapfold.runtime.options import takes
from mapfold.runtime.settings import settings

O = TypeVar("O", bound=Options)  # noqa: E741
P = ParamSpec("P")
R = TypeVar("R")


def job(
    options: Callable[P, O], *, method: str | None = None, name: str | None = None
) -> Callable[[Callable[[O], R]], Callable[P, R]]:
    """Makes a job of a function that takes an options object. The job takes that object's fields, and is collective.

    The job gets the common options, statistics and one error for all ranks; `options.seed` is the seed in force.
    Its checkpoint is known by its options and inputs and, for a job of yours, by your program's source and the files
    and environment variables that it reads.

    Args:
        options: A subclass of `Options`, `GraphOptions` or `TableOptions`.
        method: What the summary calls the algorithm.
        name: The name of its folder within a checkpoint. By default, the function's.
    """

    if not issubclass(options if isinstance(options, type) else object, Options):
        raise TypeError("job takes a class that is derived from Options, as in @toolkit.job(toolkit.GraphOptions)")

    def decorate(function: Callable[[O], R]) -> Callable[P, R]:
        @wraps(function)
        def run(given: O) -> R:
            with running_job(name or function.__name__, given) as frame:
                given._settle(seed=settings().seed)
                note_method(method or function.__name__)
                if not is_users(function) or not settings().checkpoint:
                    return function(given)
                from mapfold.toolkit.identity import identified

                with identified(frame, function, given):
                    return function(given)

        call = takes(options)(run)
        vars(call)["options"] = options
        return call

    return decorate
