"""The rewrites. Each takes a graph and gives another; then `place_results` lays out the arena."""

from .._constants import ConstantPool
from .._graph import Graph
from .bias_gradients import join_bias_gradients
from .cleanup import clean_up
from .contiguity import make_contiguous
from .fusion import fuse
from .layout import lay_out
from .memory import concatenate_in_place
from .packing import pack


def optimize(graph: Graph, constants: ConstantPool, fold_inputs: bool = True) -> Graph:
    """Without `fold_inputs`, scales and shifts are folded only into constants."""
    graph = clean_up(make_contiguous(graph))
    graph = lay_out(join_bias_gradients(fuse(graph, fold_inputs)))
    return concatenate_in_place(pack(constants.share(graph), constants))
