"""A forked child, such as a worker of a pool, is a process of its own: it has none of its parent's duties."""

import os
from collections.abc import Callable


def after_fork(forget: Callable[[], object]) -> None:
    """Have each such child call `forget` first."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget)
