"""How figures are taken: contenders in turn within one run, warm, the median of several, and results checked."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle

import mapfold as mf
from benchmarks.page import show
from mapfold.runtime.statistics import peak_memory

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
MAPFOLD = str(Path(sys.executable).with_name("mapfold"))

#: Builds the input, which is not timed, and returns the call that is.
Setup = Callable[[], Callable[[], Any]]


def table(*columns: str) -> None:
    show("")
    row(*columns)
    show("|" + "---|" * len(columns))


def row(*cells: object) -> None:
    show("| " + " | ".join(map(str, cells)) + " |")


def seconds(value: float) -> str:
    return f"{value:.3g} s" if value < 999.5 else f"{round(value, -1):,.0f} s"


def ratio(value: float) -> str:
    return f"{value:.3g}x"


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    value = call()
    return time.perf_counter() - start, value


@contextmanager
def one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with mf.options(threads=1, quiet=True):
            yield
    finally:
        os.sched_setaffinity(0, cores)


def race(
    contenders: dict[str, Callable[[], Any]], check: Callable[[dict[str, Any]], None] | None, runs: int = 3
) -> dict[str, float]:
    """Median seconds on one core. A first, untimed run warms each contender and gives the results to check.

    Without a check, the caller has done both.
    """
    with one_core():
        if check:
            check({name: call() for name, call in contenders.items()})
        times = [{name: timed(call)[0] for name, call in contenders.items()} for _ in range(runs)]
    return {name: statistics.median(run[name] for run in times) for name in contenders}


def in_child(call: Callable[[], Any]) -> Any:
    """The value of a call in a fresh process."""
    program = "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer)(), sys.stdout.buffer)"
    child = subprocess.run(
        [sys.executable, "-c", program], input=cloudpickle.dumps(call), stdout=subprocess.PIPE, check=True
    )
    return cloudpickle.loads(child.stdout)


def peak_megabytes() -> float:
    return peak_memory() / 2**20


def scaling(name: str, setup: Setup, warm_up: Setup, *, threads: bool = True, runs: int = 3) -> None:
    """A row of SCALING. The call returns a digest of its result. Launch and compilation are left out."""

    def measure(thread_count: int) -> tuple[float, Any]:
        with mf.options(threads=thread_count, quiet=True):
            warm_up()()
            call = setup()
            mf.world().barrier()
            return timed(call)

    def copies() -> tuple[float, Any]:
        with ThreadPoolExecutor(2) as pool:
            return max(pool.map(lambda _: in_child(lambda: measure(1)), range(2)))

    ways = {
        "one": lambda: in_child(lambda: measure(1)),
        "ranks": lambda: mf.run(measure, 1, ranks=2),
        "copies": copies,
        **({"threads": lambda: in_child(lambda: measure(2))} if threads else {}),
    }
    results = [{way: call() for way, call in ways.items()} for _ in range(runs)]
    assert len({digest for run in results for _, digest in run.values()}) == 1, "the results differ"
    median = {way: statistics.median(run[way][0] for run in results) for way in ways}
    gains = [ratio(median["one"] / median[way]) if way in median else "-" for way in ("threads", "ranks")]
    row(name, seconds(median["one"]), *gains, ratio(2 * median["one"] / median["copies"]))


SCALING = ("Work", "One thread", "Two threads", "Two ranks", "Two independent copies")
