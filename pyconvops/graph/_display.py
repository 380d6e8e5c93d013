"""A plan as a table, and as a drawing."""

from ..autograd._nodes import Node
from ..autograd._specs import Spec
from ._graph import Graph, SecondResult, base_of
from ._passes.memory import Arena


def _names(graph: Graph) -> dict[Node, str]:
    """A view goes by its base's name, with a prime."""
    names = {node: f"in{i}" for i, node in enumerate(graph.inputs)}
    names |= {node: f"%{i}" for i, node in enumerate(graph.steps)}
    names |= {node: f"const{i}" for i, node in enumerate(n for n in graph.nodes if n.is_constant)}
    for node in graph.nodes:
        if node.op == SecondResult():
            names[node] = f"{names[node.operands[0]]}.bias"
        elif node.is_view:
            names[node] = f"{names[base_of(node)]}'"
    return names


def _describe(spec: Spec) -> str:
    return f"{spec.dtype}{list(spec.shape)}" + " channels-last" * spec.is_channels_last


def table(graph: Graph, arena: Arena) -> str:
    names = _names(graph)
    seconds = {node.operands[0]: node for node in graph.nodes if node.op == SecondResult()}
    rows = [("", "op", "operands", "result", "offset")]
    for node, op in zip(graph.steps, graph.ops, strict=True):
        operands = ", ".join(names[operand] for operand in node.operands)
        if getattr(node.op, "prepared", None):
            operands += " (packed)"
        result = _describe(node.spec) + " and the bias's" * (node in seconds)
        rows.append((names[node], op, operands, result, str(arena.offsets.get(node, "new"))))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    returned = ", ".join(names[node] for node in graph.outputs)
    return "\n".join([*lines, f"returns {returned}; the arena has {arena.nbytes:,} bytes"])


def dot(graph: Graph) -> str:
    ids = {node: f"n{i}" for i, node in enumerate(graph.nodes)}
    names = _names(graph)
    lines = []
    for node in graph.nodes:
        title = node.op.name if node.op and node.op != SecondResult() else names[node]
        shape = "box" if node.is_step else "ellipse" if node.op is None else "plaintext"
        borders = ", peripheries=2" * (node in graph.outputs)
        label = f"{title}\\n{_describe(node.spec)}"
        lines.append(f'{ids[node]} [label="{label}", shape={shape}{borders}];')
        lines += [f"{ids[operand]} -> {ids[node]};" for operand in node.operands]
    return "digraph plan {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
