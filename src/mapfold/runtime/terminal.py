"""Standard error: notices, the failure message and the progress bar.

Under `--ranks` the launcher stands between a rank and the user, so the parent describes its terminal in the
environment.
"""

import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mapfold.runtime.errors import Failure
from mapfold.runtime.flags import respelled
from mapfold.runtime.settings import settings
from mapfold.runtime.supervision import parent

_TERMINALS = "MAPFOLD_TERMINALS"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_BAR_DELAY_SECONDS = 0.3

_bars: list["_Bar"] = []


def environment_for_ranks() -> dict[str, str]:
    terminals = [name for name in ("stdout", "stderr") if is_terminal(name)]
    width = shutil.get_terminal_size().columns
    return {_TERMINALS: " ".join(terminals), "COLUMNS": str(width)}


def is_terminal(stream: str) -> bool:
    return stream in os.environ.get(_TERMINALS, "") or bool(getattr(sys, stream).isatty())


def printable(text: str) -> str:
    """Users' text, with the characters that would drive a terminal spelled out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def cell(value: Any) -> str:
    """A result's value, for the eye."""
    return printable(f"{value:.10g}" if isinstance(value, float) else str(value))


def complain(message: str) -> None:
    for bar in _bars:
        bar.hide()
    if message:
        with suppress(OSError):
            print(printable(message), file=sys.stderr, flush=True)


def last_words(failure: Failure) -> None:
    """The message of a failed run of ranks: left for the parent that started them, if there is one."""
    if (path := parent.file(parent.FAILURE)) is None:
        complain(failure.message)
        return
    complain("")
    with suppress(OSError), open(path, "x", encoding="utf-8", errors="replace") as file:
        file.write(f"{failure.status}\n{failure.message}")


def notice(message: str) -> None:
    if not settings().quiet:
        complain(respelled(message))


@contextmanager
def progress(label: str, total: int, *, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the amount done. Only the outermost loop draws, and only once it proves slow."""
    if not shown or _bars or total < 2 or settings().quiet or not is_terminal("stderr"):
        yield lambda done: None
        return
    _bars.append(bar := _Bar(label, total))
    try:
        yield bar.update
    finally:
        _bars.remove(bar)
        bar.hide()


class _Bar:
    def __init__(self, label: str, total: int) -> None:
        self._label, self._total = label, total
        self._due = time.monotonic() + _BAR_DELAY_SECONDS
        self._display: Any = None

    def update(self, done: int) -> None:
        if time.monotonic() < self._due:
            return
        if self._display is None:
            from rich.console import Console
            from rich.progress import Progress

            console = Console(stderr=True, force_terminal=True)
            self._display = Progress(console=console, transient=True, redirect_stdout=False, redirect_stderr=False)
            self._display.add_task(self._label, total=self._total, completed=done)
            self._display.start()
        self._display.update(self._display.task_ids[0], completed=done)

    def hide(self) -> None:
        display, self._display = self._display, None
        if display is not None:
            display.stop()
