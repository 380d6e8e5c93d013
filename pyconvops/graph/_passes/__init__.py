"""The passes. Each takes a graph and gives another; then `plan_memory` lays out the arena."""

from .._graph import Graph
from .cleanup import clean_up
from .contiguity import make_contiguous
from .fusion import fuse
from .layout import lay_out
from .memory import concatenate_in_place
from .packing import pack


def optimize(graph: Graph, fold_inputs: bool = True) -> Graph:
    """Without `fold_inputs`, scales and shifts are folded only into constants."""
    graph = clean_up(make_contiguous(graph))
    graph = lay_out(fuse(graph, fold_inputs))
    return concatenate_in_place(pack(graph))
