"""The rewrites. Each takes a graph and gives another; then `place_results` lays out the arena."""

from .._constants import ConstantPool
from .._graph import Graph
from .activations import recognise_activations
from .bias_gradients import join_bias_gradients
from .chains import fuse_chains
from .cleanup import clean_up
from .contiguity import make_contiguous
from .eight_bits import fuse_eight_bits
from .fusion import fuse
from .layout import lay_out
from .maxima import note_maxima
from .memory import concatenate_in_place
from .packing import pack
from .pipelines import form_pipelines


def optimize(graph: Graph, constants: ConstantPool, fold_inputs: bool = True) -> Graph:
    """The rewrites that hold for similar sizes too.

    Without `fold_inputs`, scales and shifts are folded only into constants.
    """
    graph = recognise_activations(clean_up(make_contiguous(graph)))
    graph = join_bias_gradients(fuse_eight_bits(fuse(graph, fold_inputs)))
    graph = lay_out(fuse_chains(note_maxima(graph)))
    return pack(constants.share(graph), constants)


def specialize(graph: Graph) -> Graph:
    """The rewrites that follow the exact sizes."""
    return concatenate_in_place(form_pipelines(graph))
