"""The passes. Each takes a graph and gives another; then `plan_memory` lays out the arena."""

from .._graph import Graph
from .cleanup import clean_up
from .contiguity import make_contiguous
from .fusion import fuse
from .layout import lay_out
from .memory import concatenate_in_place
from .packing import pack


def optimize(graph: Graph) -> Graph:
    for run_pass in (make_contiguous, clean_up, fuse, lay_out, pack, concatenate_in_place):
        graph = run_pass(graph)
    return graph
