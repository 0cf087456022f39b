"""IMGC-GNN's interaction graph (eq. 11-13), and pooling it back to users, contexts and items (eq.
22).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from whenwhere.data.contexts import distinct_rows
from whenwhere.graphs.neighbours import Neighbours, keep_best
from whenwhere.graphs.relations import shared_tokens
from whenwhere.graphs.sparse import Sparse
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel
from whenwhere.util.threads import in_blocks

_WINDOW = 4


class Interactions(NamedTuple):
    """One node per distinct (user, context, item)."""

    members: Array  # (nodes, 3)
    uses: Array

    @staticmethod
    def of(members: Array, weight: Array) -> tuple["Interactions", Array]:
        """The nodes, and each event's node."""
        first, node = distinct_rows(members)
        return Interactions(
            members[first].astype(np.int32), np.bincount(node, weight).astype(np.float32)
        ), node

    def totals(self) -> Array:
        """Eq. 11's I, N_u, N_c and N_a: (nodes, 4)."""
        return np.column_stack(
            [self.uses, *(np.bincount(ids, self.uses)[ids] for ids in self.members.T)]
        )


def interaction_graph(
    nodes: Interactions, tokens: Sequence[Array], places: int, threshold: float
) -> Sparse:
    """Eq. 12-13: a symmetric graph weighted by Sim = 1 / (1 + distance), where tanh(Sim) >
    threshold.

    The distance is Euclidean, over standardised log counts and, for each of the three members, its
    one-hot id and attributes. A node is compared only with those beside it when the nodes are
    sorted by user, by context or by item, and keeps the nearest that share a member with it.
    """
    logs = np.log1p(nodes.totals())
    counts = ((logs - logs.mean(axis=0)) / np.maximum(logs.std(axis=0), 1e-6) / 2).astype(
        np.float32
    )
    orders = np.stack(
        [np.argsort(distinct_rows(np.roll(nodes.members, -shift, axis=1))[1]) for shift in range(3)]
    )
    positions, size = np.argsort(orders, axis=1), len(counts)
    found = Neighbours(np.empty((size, places), np.int32), np.empty((size, places), np.float32))
    parts = tuple(np.ascontiguousarray(part, np.int32) for part in tokens)
    in_blocks(
        lambda start, stop: _nearest(
            nodes.members, counts, parts, orders, positions, found, start, stop
        ),
        size,
        2**15,
    )
    kept = (
        Neighbours(np.where(np.tanh(found.weights) > threshold, found.nodes, -1), found.weights)
        .matrix(size)
        .scipy()
    )
    return Sparse.of(kept.maximum(kept.T))


@kernel
def _nearest(
    members: Array,
    counts: Array,
    tokens: tuple[Array, ...],
    orders: Array,
    positions: Array,
    found: Neighbours,
    start: int,
    stop: int,
) -> None:
    room = 6 * _WINDOW
    met, merit, nothing = (
        np.empty(room, np.int32),
        np.empty(room, np.float32),
        np.zeros(room, np.bool_),
    )
    for node in range(start, stop):
        n_met = 0
        for side in range(3):
            position = positions[side, node]
            for other in orders[side, max(position - _WINDOW, 0) : position + _WINDOW + 1]:
                fresh = other != node and members[other, side] == members[node, side]
                for n in range(n_met):
                    fresh = fresh and met[n] != other
                if not fresh:
                    continue
                squared = 0.0
                for column in range(4):
                    squared += (counts[node, column] - counts[other, column]) ** 2
                for part in range(3):
                    mine, theirs = members[node, part], members[other, part]
                    if mine != theirs:
                        squared += 2 - shared_tokens(tokens[part], mine, theirs) / max(
                            tokens[part].shape[1], 1
                        )
                met[n_met], merit[n_met] = other, 1 / (1 + np.sqrt(squared))
                n_met += 1
        keep_best(met, merit[:n_met], nothing, found.nodes[node], found.weights[node])


def pooling_matrices(
    nodes: Interactions, sampled: sparse.csr_array, sizes: Sequence[int], places: int
) -> list[Sparse]:
    """Eq. 22, then the mean over each user's, context's and item's nodes, as three matrices.

    A node's vector is the codes of its three members side by side, so the result is linear in the
    codes. Matrix p maps the codes of kind p to that third of the pooled vector, for all users, then
    contexts, then items. Each row keeps its largest entries, scaled to keep its sum.
    """
    ones, size = np.ones(len(nodes.uses), np.float32), len(nodes.uses)
    member_of = [
        sparse.csr_array((ones, ids, np.arange(size + 1)), shape=(size, n))
        for ids, n in zip(nodes.members.T, sizes, strict=True)
    ]
    pool = sparse.vstack([matrix.T for matrix in member_of], format="csr")
    degree = np.maximum(np.diff(pool.indptr), 1)
    result = []
    for member in member_of:
        full = pool @ (member + sampled @ member)
        kept = Neighbours.best_in(Sparse.of(full), places)
        scale = full.sum(axis=1) / degree / np.maximum(kept.weights.sum(axis=1), 1e-9)
        result.append(
            kept._replace(weights=kept.weights * scale[:, None].astype(np.float32)).matrix(
                member.shape[1]
            )
        )
    return result
