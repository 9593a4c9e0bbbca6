"""The kind of processor, as far as it decides how floats round, and the thread pools of the numerical libraries."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import import_module
from typing import Any


@cache
def processor_kind() -> str:
    """The architecture, and the kernels that NumPy's BLAS has chosen for it."""
    import_module("numpy")
    pools = [pool for pool in _pools(len(sys.modules)).info() if pool["user_api"] == "blas"]
    own = [pool for pool in pools if "numpy" in pool["filepath"]] or pools
    kernels = own[0].get("architecture") or own[0]["internal_api"] if own else "unknown"
    return f"{platform.machine()} with the BLAS kernels {kernels}"


@contextmanager
def one_library_thread() -> Iterator[None]:
    """Within tasks. The threads are Mapfold's to share out, and the number of BLAS's own would change the rounding."""
    with _pools(len(sys.modules)).limit(limits=1):
        yield


def share_library_threads(count: int) -> None:
    """Each library would start a thread for every core, on every rank. Those not loaded yet read the variable."""
    os.environ.setdefault("OMP_NUM_THREADS", str(count))
    for pool in _pools(len(sys.modules)).lib_controllers:
        pool.set_num_threads(min(count, pool.num_threads))
    if arrow := sys.modules.get("pyarrow"):
        arrow.set_cpu_count(min(count, arrow.cpu_count()))


@lru_cache(1)
def _pools(modules: int) -> Any:
    """Finding them is slow, so it is done again only after an import."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
