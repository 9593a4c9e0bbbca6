"""How much memory a rank may use."""

from mapfold.runtime.comm.ranks import world
from mapfold.runtime.resources import node_memory, process_memory
from mapfold.runtime.settings import settings


def budget() -> int:
    """`--memory`, or this rank's share of the node less a fifth for the interpreter and the system."""
    return settings().memory or int(min(node_memory() // len(world().neighbours or [0]), process_memory())) * 4 // 5
