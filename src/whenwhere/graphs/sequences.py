"""Each node's neighbours in time order, packed for a recurrence over all nodes at once."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from whenwhere.graphs.bipartite import Edges
from whenwhere.util.arrays import Array, grouped, offsets, position_in_group


class Sequences(NamedTuple):
    """One row per (step, node): all first steps, then all second steps, and so on.

    Nodes come in `order`, longest sequence first, so each step's nodes are a prefix of the last's
    and nothing is padded.
    """

    order: Array  # the nodes that have neighbours
    active: Array  # (steps,) how many of them have each step
    inputs: sparse.csr_array  # (rows, nodes) turns embeddings into each row's input
    time: Array  # (rows,) mean time of the row's edges, from 0 to 1 over the log
    size: Array  # (rows,) neighbours pooled in the row
    node: Array  # (rows,)


def neighbour_sequences(edges: Edges, steps: int | None, rescale: bool) -> Sequences:
    """Pool each node's neighbours into at most `steps` consecutive buckets; None pools nothing.

    A neighbour weighs 1 / sqrt(deg deg). With `rescale`, a bucket is scaled to stand for the whole
    neighbourhood, so that the buckets' mean, weighted by size, is LightGCN's sum.
    """
    n_nodes = edges.n_users + edges.n_items
    by_time = np.argsort(edges.time, kind="stable")
    user, item, time = edges.user[by_time], edges.item[by_time] + edges.n_users, edges.time[by_time]
    scaled = ((time - time[0]) / max(time[-1] - time[0], 1)).astype(np.float32)
    owner = np.concatenate([user, item])
    by_owner = grouped(owner)
    owner, neighbour = owner[by_owner], np.concatenate([item, user])[by_owner]

    degree = np.bincount(owner, minlength=n_nodes)
    length = degree if steps is None else np.minimum(degree, steps)
    order = np.argsort(-length, kind="stable")
    active = np.cumsum(np.bincount(length)[::-1])[::-1][1:]
    step = position_in_group(degree) * length[owner] // degree[owner]
    row = offsets(active)[step] + np.argsort(order)[owner]
    size = np.bincount(row)
    weight = (degree[owner] * degree[neighbour]) ** -0.5 * (
        degree[owner] / size[row] if rescale else 1
    )
    return Sequences(
        order[: active[0]],
        active,
        sparse.csr_array((weight.astype(np.float32), (row, neighbour)), shape=(len(size), n_nodes)),
        np.bincount(row, np.tile(scaled, 2)[by_owner]) / size,
        size,
        order[position_in_group(active)],
    )
