"""The errors that users see, and the one message that describes any failure."""

import operator
import os
import signal
import site
import sysconfig
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any

from mapfold.runtime.flags import respelled

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SHARED = "_mapfold_failure"
#: Exit statuses that say the same command may well succeed. The first is the conventional one for that.
SUSPENDED, LOST_RANK = 75, 76


class _NamesOptions(Exception):
    def __init__(self, message: str = "") -> None:
        super().__init__(respelled(message))


class InputError(_NamesOptions, ValueError):
    """Bad input or usage. The message names the place and the remedy; a command exits with status 2."""


class InputWarning(UserWarning):
    """Something about the input that the user must know, and that a command's summary would say."""


class MissingExtra(InputError, ImportError):
    """An optional package is not installed."""


class JobError(_NamesOptions, RuntimeError):
    """A failure that is not the input's fault, such as a full disk or a lost rank."""


class Terminated(KeyboardInterrupt):
    """SIGTERM, raised in the main thread so that clean-up runs as it does for Ctrl-C."""


class Suspended(Terminated):
    """The same, for a run that has a checkpoint to resume from."""


@dataclass(frozen=True)
class Failure:
    """What to print, and the status to exit with."""

    message: str
    status: int


@dataclass
class _Ending:
    status: int = 0


#: The status with which the program is ending, for exit handlers.
ending = _Ending()


def describe(error: BaseException) -> Failure:
    if shared := shared_failure(error):
        return shared
    if isinstance(error, InputError | JobError):
        return Failure(f"mapfold: error: {error}", 2 if isinstance(error, InputError) else 1)
    if isinstance(error, Suspended):
        return Failure("mapfold: suspended; the same command resumes from its checkpoint", SUSPENDED)
    if isinstance(error, Terminated):
        return Failure("mapfold: terminated", 128 + signal.SIGTERM)
    if isinstance(error, KeyboardInterrupt):
        return Failure("mapfold: interrupted", 128 + signal.SIGINT)
    if isinstance(error, BrokenPipeError):
        return Failure("", 141)  # what a shell reports for SIGPIPE, as after `| head`
    if isinstance(error, SystemExit):
        if isinstance(error.code, int):
            return Failure(f"mapfold: the program exited with status {error.code}", error.code)
        return Failure(str(error.code), 1)
    return Failure(_traceback(error), 1)


def _traceback(error: BaseException) -> str:
    """The traceback, less Mapfold's own frames when the fault lies in the user's code."""
    summary = traceback.TracebackException.from_exception(error)
    frames = summary.stack
    own = [index for index, frame in enumerate(frames) if frame.filename.startswith(_PACKAGE)]
    users = [index for index, frame in enumerate(frames) if is_users_file(frame.filename)]
    if hasattr(error, "__notes__") or max(users, default=-1) > max(own, default=-1):
        start = min(users, default=max(own, default=0))
        kept = [frame for index, frame in enumerate(frames) if index in users or index > max([start, *own])]
        summary.stack = traceback.StackSummary.from_list(kept)
    return "".join(summary.format()).rstrip()


def is_users_file(filename: str) -> bool:
    return not filename.startswith(_libraries()) and not filename.endswith((".pyx", ".pxi"))


@cache
def _libraries() -> tuple[str, ...]:
    installed = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")]
    return _PACKAGE, "<frozen", *(folder + os.sep for folder in {*installed, *site.getsitepackages()})


def is_users(function: Any) -> bool:
    """Whether a step's function is not one of Mapfold's own, which need no guarding."""
    function = getattr(function, "__wrapped__", function)
    return function is not None and not str(getattr(function, "__module__", "")).startswith("mapfold.")


def mark_shared(error: BaseException, failure: Failure) -> None:
    """Record that every rank raises this error, and how the rank that met it described it."""
    vars(error)[_SHARED] = failure


def shared_failure(error: BaseException) -> Failure | None:
    return vars(error).get(_SHARED)


def check_choice(option: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{option} must be one of {', '.join(choices)}, not {value!r}")


def check_whole(option: str, value: Any, least: int, most: int | None = None) -> None:
    check_number(option, value, int, least=least, above=None, most=most)


def check_number(
    option: str, value: Any, kind: type, *, least: float | None, above: float | None, most: float | None
) -> None:
    bounds = {"of at least": (least, operator.ge), "above": (above, operator.gt), "at most": (most, operator.le)}
    given = [(words, bound, holds) for words, (bound, holds) in bounds.items() if bound is not None]
    is_number = hasattr(value, "__index__") if kind is int else isinstance(value, Real) and value == value
    if is_number and all(holds(value, bound) for _, bound, holds in given):
        return
    limits = " and".join(f" {words} {bound:,}" for words, bound, _ in given)
    if least is not None and most is not None:
        limits = f" from {least:,} to {most:,}"
    raise InputError(f"{option} must be {'a whole number' if kind is int else 'a number'}{limits}, not {value!r}")


@contextmanager
def missing_extra(extra: str, what: str) -> Iterator[None]:
    """For imports that an extra provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        packages = {"sklearn": "scikit-learn", "xlsx": "openpyxl xlsxwriter"}[extra]
        raise MissingExtra(
            f'{what} need {error.name}, of the extra {extra}: pip install ".[{extra}]" in the Mapfold checkout, '
            f"or pip install {packages}"
        ) from None
