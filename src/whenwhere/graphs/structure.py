"""Structural similarity in IMGC-GNN's interaction graph, and walks over its layers (eq. 14-21)."""

import numpy as np
from scipy import sparse

from whenwhere.graphs.sparse import Sparse
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel
from whenwhere.util.threads import in_blocks

_RING = 24  # nodes of a ring that are looked at
_RUNS = 10  # distinct degrees that a ring keeps; any further ones join the last
_BLOCK = 2**14
STAY = 0.7  # the chance that a step of a walk moves within its layer


def degree_rings(graph: Sparse, depth: int) -> Array:
    """(nodes, depth + 1, runs, 2): the sorted degrees k hops from each node, as (degree, how
    many).
    """
    rings = np.zeros((graph.n_rows, depth + 1, _RUNS, 2), np.uint8)
    degree = np.minimum(np.diff(graph.indptr), 255).astype(np.uint8)
    in_blocks(
        lambda start, stop: _rings(graph, degree, rings, start, stop),
        graph.n_rows,
        graph.n_rows // 16 + _BLOCK,
    )
    return rings


@kernel
def _rings(graph: Sparse, degree: Array, rings: Array, start: int, stop: int) -> None:
    seen, queue = np.zeros(len(degree), np.bool_), np.empty(_RING * (rings.shape[1] + 1), np.int32)
    tally = np.zeros(256, np.uint8)
    for node in range(start, stop):
        queue[0], seen[node], first, last = node, True, 0, 1
        for ring in rings[node]:
            highest, run = 0, -1
            for member in queue[first:last]:
                tally[degree[member]] += 1
                highest = max(highest, degree[member])
            for value in range(highest + 1):
                if tally[value]:
                    run = min(run + 1, _RUNS - 1)
                    ring[run, 0], ring[run, 1], tally[value] = value, ring[run, 1] + tally[value], 0
            end = last
            for member in queue[first:last]:
                for other in graph.indices[graph.indptr[member] : graph.indptr[member + 1]]:
                    if end - last < _RING and not seen[other]:
                        queue[end], seen[other] = other, True
                        end += 1
            first, last = last, end
        for member in queue[:last]:
            seen[member] = False


@kernel
def warped_distance(one: Array, other: Array, row: Array) -> float:
    """Dynamic time warping between two rings, per node of the larger; inf if either is empty.

    Matching two runs costs (larger degree / smaller degree - 1) times the longer run.
    """
    size = other_size = width = 0
    while width < len(other) and other[width, 1]:
        other_size += other[width, 1]
        row[width] = np.inf
        width += 1
    for run in range(len(one)):
        if not (one[run, 1] and width):
            break
        size += one[run, 1]
        diagonal, left = np.float32(0 if run == 0 else np.inf), np.float32(np.inf)
        for column in range(width):
            a, b = np.float32(max(one[run, 0], 1)), np.float32(max(other[column, 0], 1))
            cost = abs(a - b) / min(a, b) * np.float32(max(one[run, 1], other[column, 1]))
            left, diagonal = cost + min(diagonal, left, row[column]), row[column]
            row[column] = left
    return float(row[width - 1] / max(size, other_size)) if size else np.inf


def layer_weights(graph: Sparse, rings: Array) -> Array:
    """Eq. 14-16: (edges, layers) omega_k = exp(-f_k), where f starts at -Sim and adds each ring's
    distance.
    """
    weights = np.empty((len(graph.data), rings.shape[1]), np.float32)
    in_blocks(
        lambda start, stop: _layer_weights(graph, rings, weights, start, stop), graph.n_rows, _BLOCK
    )
    return weights


@kernel
def _layer_weights(graph: Sparse, rings: Array, weights: Array, start: int, stop: int) -> None:
    row = np.empty(rings.shape[2], np.float32)
    for node in range(start, stop):
        for edge in range(graph.indptr[node], graph.indptr[node + 1]):
            distance = -graph.data[edge]
            for layer in range(rings.shape[1]):
                distance += warped_distance(
                    rings[node, layer], rings[graph.indices[edge], layer], row
                )
                weights[edge, layer] = np.exp(-distance)


def upward_chance(graph: Sparse, weights: Array) -> Array:
    """Eq. 17-19 and 21: (nodes, layers) the chance that a change of layer goes up."""
    mean = weights.sum(axis=0, dtype=np.float64) / np.maximum(np.count_nonzero(weights, axis=0), 1)
    strong = np.column_stack(
        [np.bincount(graph.indices, layer, graph.n_rows) for layer in (weights > mean).T]
    )
    up = np.log(strong + np.e)
    chance = up / (up + 1)
    chance[:, 0], chance[:, -1] = 1, 0
    return np.asarray(chance, np.float32)


def walk(graph: Sparse, weights: Array, length: int, rng: np.random.Generator) -> sparse.csr_array:
    """Eq. 20-22: row x has omega / |N| for each node that a walk from x steps to."""
    up, size = upward_chance(graph, weights), graph.n_rows
    nodes, found = np.zeros((size, length), np.int32), np.zeros((size, length), np.float32)
    luck = rng.random((size, length, 2), np.float32)
    in_blocks(
        lambda start, stop: _walk(graph, weights, up, luck, nodes, found, start, stop), size, _BLOCK
    )
    found /= np.maximum(np.count_nonzero(found, axis=1), 1)[:, None]
    sampled = sparse.csr_array(
        (found.ravel(), nodes.ravel(), np.arange(size + 1) * length), shape=(size, size)
    )
    sampled.eliminate_zeros()
    return sampled


@kernel
def _walk(
    graph: Sparse,
    weights: Array,
    up: Array,
    luck: Array,
    nodes: Array,
    found: Array,
    start: int,
    stop: int,
) -> None:
    for origin in range(start, stop):
        node, layer = origin, 0
        for step in range(luck.shape[1]):
            move, choice = luck[origin, step, 0], luck[origin, step, 1]
            edges = range(graph.indptr[node], graph.indptr[node + 1])
            total = 0.0
            for edge in edges:
                total += weights[edge, layer]
            if move >= STAY or total == 0:
                layer = layer + 1 if total > 0 and choice < up[node, layer] else max(layer - 1, 0)
                continue
            total *= choice
            for edge in edges:
                total -= weights[edge, layer]
                if total < 0:
                    node = graph.indices[edge]
                    nodes[origin, step], found[origin, step] = (
                        node,
                        weights[edge, layer] * (node != origin),
                    )
                    break
