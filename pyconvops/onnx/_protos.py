"""Walks through ONNX's graphs, which nest inside the attributes of If, Loop and Scan."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator

from onnx import GraphProto, NodeProto


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These, and those of their subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def captured(node: NodeProto) -> list[str]:
    """The values that its subgraphs read from the graph around them."""
    return list(dict.fromkeys(name for graph in subgraphs(node) for name in outer_names(graph)))


def outer_names(graph: GraphProto) -> list[str]:
    own = {"", *(x.name for x in graph.input), *(x.name for x in graph.initializer)}
    own.update(name for node in graph.node for name in node.output)
    read = [name for node in graph.node for name in (*node.input, *captured(node))]
    return [name for name in (*read, *(x.name for x in graph.output)) if name not in own]


def in_running_order(nodes: list[NodeProto]) -> list[NodeProto]:
    """Each after those whose results it reads, and otherwise as they are.

    The standard asks for that order, but ONNX Runtime does not, and its own tools break it.
    """
    producers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    waiting, users = [], defaultdict(list)
    for i, node in enumerate(nodes):
        waiting.append({producers[x] for x in (*node.input, *captured(node)) if x in producers})
        for producer in waiting[i]:
            users[producer].append(i)
    ready, ordered = [i for i, awaited in enumerate(waiting) if not awaited], []
    while ready:
        ordered.append(nodes[done := heapq.heappop(ready)])
        for user in users[done]:
            waiting[user].remove(done)
            if not waiting[user]:
                heapq.heappush(ready, user)
    if len(ordered) < len(nodes):
        raise ValueError("its nodes read each other's results in a circle")
    return ordered
