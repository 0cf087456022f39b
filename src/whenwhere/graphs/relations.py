"""IMGC-GNN's homogeneous graphs (eq. 1-5): who is related to whom, directly or through others."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from whenwhere.graphs.neighbours import Neighbours, keep_best
from whenwhere.graphs.sparse import Sparse
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel
from whenwhere.util.threads import in_blocks

# Longer rows and columns are sampled evenly, or one hub would make the work quadratic.
_MOST = 128
_TIE = 1e-4


def explicit_relations(counts: sparse.csr_array, places: int) -> tuple[Neighbours, Array]:
    """Eq. 1 between rows that share a column, and how many each kept pair shares.

    w = 1 - mean |y_ib - y_jb| / Y_max. Ties go to the pair that shares more.
    """
    rows, columns = Sparse.of(counts), Sparse.of(counts.T)
    shape = (rows.n_rows, places)
    found, shared = (
        Neighbours(np.empty(shape, np.int32), np.empty(shape, np.float32)),
        np.zeros(shape, np.float32),
    )
    top = float(rows.data.max(initial=1e-9))
    in_blocks(
        lambda start, stop: _explicit(rows, columns, top, found, shared, start, stop),
        rows.n_rows,
        rows.n_rows // 16 + 256,
    )
    return found, shared


@kernel
def _explicit(
    rows: Sparse,
    columns: Sparse,
    top: float,
    found: Neighbours,
    kept_shared: Array,
    start: int,
    stop: int,
) -> None:
    n_nodes = columns.n_columns
    gap, shared = np.zeros(n_nodes, np.float32), np.zeros(n_nodes, np.float32)
    met, merit, nothing = (
        np.empty(n_nodes, np.int32),
        np.empty(n_nodes, np.float32),
        np.zeros(n_nodes, np.bool_),
    )
    for node in range(start, stop):
        n_met, first, last = 0, rows.indptr[node], rows.indptr[node + 1]
        for entry in range(first, last, (last - first) // _MOST + 1):
            low, high = columns.indptr[rows.indices[entry]], columns.indptr[rows.indices[entry] + 1]
            stride = (high - low) // _MOST + 1
            for link in range(low + node % stride, high, stride):
                other = columns.indices[link]
                if other != node:
                    met[n_met] = other
                    n_met += shared[other] == 0
                    shared[other] += 1
                    gap[other] += abs(rows.data[entry] - columns.data[link])
        for n in range(n_met):
            merit[n] = 1 - gap[met[n]] / shared[met[n]] / top - _TIE / shared[met[n]]
        keep_best(met, merit[:n_met], nothing, found.nodes[node], found.weights[node])
        for place, other in enumerate(found.nodes[node]):
            if other >= 0:
                found.weights[node, place], kept_shared[node, place] = (
                    1 - gap[other] / shared[other] / top,
                    shared[other],
                )
        for n in range(n_met):
            gap[met[n]] = shared[met[n]] = 0


def implicit_relations(
    explicit: Neighbours, shared: Array, hops: int, penalty: float
) -> Neighbours:
    """Eq. 2-4: the best path of 2 to `hops` explicit edges to nodes that are not explicit
    neighbours.

    Hop l multiplies by its edge's weight and by 1 - sigmoid(l * penalty / nodes shared on that
    edge). Each hop goes on from the best paths so far only, as many as a node has places.
    """
    found = Neighbours(np.empty_like(explicit.nodes), np.empty_like(explicit.weights))
    steps = np.arange(2, hops + 1, dtype=np.float32)[:, None, None]
    factors = explicit.weights / (1 + np.exp(steps * np.float32(penalty) / np.maximum(shared, 1)))
    in_blocks(
        lambda start, stop: _implicit(explicit, factors, found, start, stop),
        len(shared),
        len(shared) // 16 + 256,
    )
    return found


@kernel
def _implicit(
    explicit: Neighbours, factors: Array, found: Neighbours, start: int, stop: int
) -> None:
    places = explicit.nodes.shape[1]
    room = places * places * (len(factors) + 1)
    best, met = np.zeros(len(explicit.nodes), np.float32), np.empty(room, np.int32)
    merit, nothing = np.empty(room, np.float32), np.zeros(room, np.bool_)
    reached = np.empty(places * places, np.int32)
    for node in range(start, stop):
        front, strength, n_met = explicit.nodes[node].copy(), explicit.weights[node].copy(), 0
        best[node] = np.inf  # no path can improve on these, so they are never met
        for other in front:
            best[other if other >= 0 else node] = np.inf
        for factor in factors:
            n_reached = 0
            for place, via in enumerate(front):
                for link in range(places if via >= 0 else 0):
                    other, weight = explicit.nodes[via, link], strength[place] * factor[via, link]
                    if other >= 0 and weight > best[other]:
                        met[n_met] = other
                        n_met += best[other] == 0
                        best[other], reached[n_reached], merit[n_reached] = weight, other, weight
                        n_reached += 1
            for n in range(n_reached):
                merit[n] = merit[n] if merit[n] == best[reached[n]] else -np.inf
            keep_best(reached, merit[:n_reached], nothing, front, strength)
        for n in range(n_met):
            merit[n], best[met[n]] = best[met[n]], 0
        keep_best(met, merit[:n_met], nothing, found.nodes[node], found.weights[node])
        for other in explicit.nodes[node]:
            best[other if other >= 0 else node] = 0
        best[node] = 0


@kernel
def shared_tokens(tokens: Array, one: int, other: int) -> float:
    """The dot product of two nodes' one-hot attribute codes."""
    total = 0
    for token in tokens[one]:
        for theirs in tokens[other]:
            total += token == theirs and token >= 0
    return float(total)


@kernel
def _likeness(tokens: Array, nodes: Array) -> Array:
    result = np.zeros(nodes.shape, np.float32)
    for node in range(len(nodes)):
        for place, other in enumerate(nodes[node]):
            result[node, place] = shared_tokens(tokens, node, other) if other >= 0 else 0
    return result


def with_attributes(
    graphs: Sequence[Neighbours], tokens: Array, balance: float
) -> list[Neighbours]:
    """Eq. 5: balance * w + (1 - balance) * likeness, normalised over the neighbours in all
    `graphs`.
    """
    likeness = [_likeness(tokens, graph.nodes) for graph in graphs]
    total = np.maximum(np.hstack(likeness).sum(axis=1, keepdims=True), 1)
    return [
        Neighbours(graph.nodes, balance * graph.weights + (1 - balance) * alike / total)
        for graph, alike in zip(graphs, likeness, strict=True)
    ]


def merged(graphs: Sequence[Neighbours], places: int) -> Neighbours:
    """Step 4: the mean over the union of edges, with a missing edge as 0, and each node's best."""
    n_nodes = len(graphs[0].nodes)
    total = sum(graph.matrix(n_nodes).scipy() for graph in graphs)
    return Neighbours.best_in(Sparse.of(total / len(graphs)), places)


def top_neighbours(explicit: Array, implicit: Array) -> tuple[Array, float]:
    """Each node's final neighbours, and the share that are implicit.

    Implicit weights are always far smaller, so the two kinds take turns and do not compete.
    """
    places = max(explicit.shape[1], implicit.shape[1])
    explicit, implicit = (
        np.pad(t, ((0, 0), (0, places - t.shape[1])), constant_values=-1)
        for t in (explicit, implicit)
    )
    # A pair may be explicit in one of the merged graphs and implicit in the other.
    implicit = np.where((implicit[:, :, None] == explicit[:, None, :]).any(axis=2), -1, implicit)
    turns = np.stack([explicit, implicit], axis=2).reshape(len(explicit), -1)
    chosen = np.argsort(turns < 0, axis=1, kind="stable")[:, :places]
    nodes = np.take_along_axis(turns, chosen, axis=1)
    return nodes, float((chosen % 2)[nodes >= 0].sum() / max((nodes >= 0).sum(), 1))
