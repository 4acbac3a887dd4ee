"""Union-find on the host, for the graphs of pieces that blocks leave behind."""

import numpy as np

from gpums.backend.cpu.jit import jit


@jit
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@jit
def merge(pairs: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join the nodes of each pair in turn. A tree's root is its node of least cost.

    Gives each node's root, and for each pair the root that it ended, or -1 if it closed a loop.
    """
    parents, ended = np.arange(len(costs)), np.full(len(pairs), -1)
    for index in range(len(pairs)):
        kept, lost = _root(parents, pairs[index, 0]), _root(parents, pairs[index, 1])
        if kept != lost:
            if costs[lost] < costs[kept]:
                kept, lost = lost, kept
            parents[lost], ended[index] = kept, lost
    for node in range(len(costs)):
        parents[node] = _root(parents, node)
    return parents, ended
