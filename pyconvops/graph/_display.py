"""A plan as a table, and as a drawing."""

from .._arrays.specs import Spec
from .._ops.nodes import Node
from ._graph import Graph, base_of
from ._rewrites.memory import Placement


def _names(graph: Graph) -> dict[Node, str]:
    """A step's further results are numbered after a dot. A view has its base's name and a prime."""
    names = {node: f"in{i}" for i, node in enumerate(graph.inputs)}
    for i, step in enumerate(graph.steps):
        names |= {x: f"%{i}" + f".{k}" * (k > 0) for k, x in enumerate(step.results) if x}
    names |= {node: f"const{i}" for i, node in enumerate(n for n in graph.nodes if n.is_constant)}
    return names | {node: f"{names[base_of(node)]}'" for node in graph.nodes if node.is_view}


def _describe(spec: Spec) -> str:
    return f"{spec.dtype}{list(spec.shape)}" + " channels-last" * spec.is_channels_last


def table(graph: Graph, placement: Placement) -> str:
    names = _names(graph)
    rows = [("", "op", "operands", "result", "offset")]
    for i, step in enumerate(graph.steps):
        operands = ", ".join(names[operand] for operand in step.operands)
        if getattr(step.op, "constant_weights", None):
            operands += " (packed)"
        results = [node for node in step.results if node]
        specs = ", ".join(_describe(node.spec) for node in results)
        offsets = ", ".join(str(placement.offsets.get(node, "new")) for node in results)
        rows.append((f"%{i}", step.op.name, operands, specs, offsets))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    returned = ", ".join(names[node] for node in graph.outputs)
    return "\n".join([*lines, f"returns {returned}; the arena has {placement.nbytes:,} bytes"])


def dot(graph: Graph) -> str:
    ids = {node: f"n{i}" for i, node in enumerate(graph.nodes)}
    names = _names(graph)
    lines = []
    for node in graph.nodes:
        title = node.op.name if node.op else names[node]
        shape = "box" if node.is_written else "ellipse" if node.op is None else "plaintext"
        borders = ", peripheries=2" * (node in graph.outputs)
        label = f"{title}\\n{_describe(node.spec)}"
        lines.append(f'{ids[node]} [label="{label}", shape={shape}{borders}];')
        lines += [f"{ids[operand]} -> {ids[node]};" for operand in node.operands]
    return "digraph plan {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
