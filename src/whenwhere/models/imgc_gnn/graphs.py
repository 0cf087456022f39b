"""Everything that IMGC-GNN builds once, before training."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from whenwhere.data.contexts import context_parts, distinct_rows
from whenwhere.graphs import relations, structure
from whenwhere.graphs.interactions import Interactions, interaction_graph, pooling_matrices
from whenwhere.graphs.neighbours import Neighbours, attribute_neighbours, token_index
from whenwhere.graphs.sparse import Sparse
from whenwhere.model import Dataset
from whenwhere.models.imgc_gnn.counts import MOST_OTHERS
from whenwhere.models.imgc_gnn.grid import Grid
from whenwhere.models.imgc_gnn.settings import ImgcGnnSettings
from whenwhere.util.arrays import Array

KINDS = ("user", "context", "item")
_POOLED = 16  # codes of each kind that a pooled interaction vector keeps


class Side(NamedTuple):
    """One kind of node."""

    tokens: Array
    activity: Array  # each node's events
    neighbours: Array  # (nodes, places) in the merged graph
    alike: Array  # by attributes alone
    by_token: Sparse


class Graphs(NamedTuple):
    grid: Grid
    # (events, 4): each event's context as logged, without its place, without its time, and unknown.
    context_of: Array
    interactions: Interactions
    interaction_of: Array
    sides: list[Side]
    pooling: list[Sparse]
    in_context: Sparse | None
    implicit_share: float


def build_graphs(settings: ImgcGnnSettings, data: Dataset, rng: np.random.Generator) -> Graphs:
    log, catalogue = data
    parts = context_parts(log, settings.cell, settings.periods)
    first, logged = distinct_rows(parts)
    # Requests may leave parts out, so those contexts are nodes too.
    forms = np.stack([parts[first]] * 4)
    forms[1, :, 0] = forms[2, :, 1] = forms[3] = -1
    forms = forms.reshape(-1, parts.shape[1])
    first, node = distinct_rows(forms)
    grid = Grid.of(forms[first], settings.cell, list(settings.periods))
    context_of = node.reshape(4, -1).T.astype(np.int32)[logged]

    tokens = [catalogue.user_tokens, grid.tokens(grid.contexts), catalogue.item_tokens]
    sizes = [len(table) for table in tokens]
    nodes, interaction_of = Interactions.of(
        np.column_stack([log.user, context_of[:, 0], log.item]), log.weight
    )
    sides, shares = zip(
        *(_side(settings, nodes, kind, sizes, tokens[kind]) for kind in range(3)), strict=True
    )
    pooling = []
    if settings.interactions:
        graph = interaction_graph(
            nodes, tokens, settings.interaction_neighbours, settings.threshold
        )
        weights = structure.layer_weights(graph, structure.degree_rings(graph, settings.k_max))
        pooling = pooling_matrices(
            nodes, structure.walk(graph, weights, settings.walk_length, rng), sizes, _POOLED
        )
    others = _users_in_context(nodes, sizes) if settings.counts else None
    return Graphs(
        grid,
        context_of,
        nodes,
        interaction_of,
        list(sides),
        pooling,
        others,
        float(np.mean(shares)),
    )


def _side(
    settings: ImgcGnnSettings, nodes: Interactions, kind: int, sizes: list[int], tokens: Array
) -> tuple[Side, float]:
    """Steps 1-4 for one kind of node: two of the six homogeneous graphs, merged."""
    places, ids, graphs = settings.neighbours, nodes.members[:, kind], []
    for other in sorted({0, 1, 2} - {kind}):
        counts = sparse.csr_array(
            (nodes.uses, (ids, nodes.members[:, other])), shape=(sizes[kind], sizes[other])
        )
        explicit, shared = relations.explicit_relations(
            counts.log1p() if settings.log_counts else counts, places
        )
        implicit = relations.implicit_relations(explicit, shared, settings.hops, settings.penalty)
        graphs.append(relations.with_attributes([explicit, implicit], tokens, settings.balance))
    wanted = (settings.relations != "implicit", settings.relations != "explicit")
    tables = [
        relations.merged(pair, places).nodes[:, : places * used]
        for pair, used in zip(zip(*graphs, strict=True), wanted, strict=True)
    ]
    neighbours, share = relations.top_neighbours(*tables)
    activity = np.bincount(ids, nodes.uses, sizes[kind])
    index = token_index(tokens, activity, int(tokens.max(initial=0)) + 1)
    alike = attribute_neighbours(tokens, np.arange(len(tokens)), index, tokens, places).nodes
    return Side(tokens, activity, neighbours, alike, index), share


def _users_in_context(nodes: Interactions, sizes: list[int]) -> Sparse:
    _, context, item = nodes.members.T
    users = Sparse.of(
        sparse.csr_array((np.ones(len(item)), (context, item)), shape=(sizes[1], sizes[2]))
    )
    return Neighbours.best_in(users, min(MOST_OTHERS, int(np.diff(users.indptr).max()))).matrix(
        sizes[2]
    )
