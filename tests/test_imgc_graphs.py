"""Each step of IMGC-GNN's graphs against a worked example."""

import numpy as np
import pytest
from scipy import sparse

from whenwhere.graphs import relations, structure
from whenwhere.graphs.interactions import Interactions, interaction_graph, pooling_matrices
from whenwhere.graphs.neighbours import Neighbours, attribute_neighbours, token_index
from whenwhere.graphs.sparse import Sparse

# The shape of the paper's Fig. 3, with counts that follow its text: u1 and u2 use a1 and a2 a lot,
# u2 and u3 use a3 equally, and u3 uses a4 far more than u4 does.
U1, U2, U3, U4, U5 = range(5)
FIGURE_3 = sparse.csr_array(
    np.array([[9, 8, 0, 0], [8, 8, 4, 0], [0, 0, 4, 7], [0, 0, 0, 1], [0, 0, 0, 5]], np.float32)
)


def row(table, node):
    return {
        int(other): pytest.approx(weight, rel=1e-5)
        for other, weight in zip(table.nodes[node], table.weights[node], strict=True)
        if other >= 0
    }


def kept(hop, shared):
    return 1 - 1 / (1 + np.exp(-hop / shared * 0.5))


def test_explicit_relations():
    explicit, shared = relations.explicit_relations(FIGURE_3, 4)
    assert row(explicit, U3) == {U2: 1, U5: 1 - 2 / 9, U4: 1 - 6 / 9}
    assert row(explicit, U1) == {U2: 1 - 0.5 / 9}
    assert shared[U1, 0] == 2


def test_ties_go_to_the_pair_that_shares_more():
    counts = sparse.csr_array(np.array([[1, 1], [1, 0], [1, 1]], np.float32))
    assert relations.explicit_relations(counts, 1)[0].nodes[0, 0] == 2


def test_figure_3_u1_becomes_a_neighbour_of_u3_through_u2():
    explicit, shared = relations.explicit_relations(FIGURE_3, 4)
    implicit = relations.implicit_relations(explicit, shared, 5, 0.5)
    assert row(implicit, U3) == {U1: 1 * (1 - 0.5 / 9) * kept(2, 2)}
    assert row(implicit, U1)[U5] == (1 - 0.5 / 9) * 1 * kept(2, 1) * (1 - 2 / 9) * kept(3, 1)
    assert [*row(relations.implicit_relations(explicit, shared, 2, 0.5), U1)] == [U3]
    assert relations.top_neighbours(explicit.nodes[:, :2], implicit.nodes[:, :2])[0][
        U3
    ].tolist() == [U2, U1]


def table(nodes, weights):
    return Neighbours(np.array(nodes, np.int32), np.array(weights, np.float32))


def test_attribute_similarity_is_normalised_over_neighbours():
    graph = table([[1, 2], [-1, -1], [-1, -1]], [[0.8, 0.4], [0, 0], [0, 0]])
    (mixed,) = relations.with_attributes(
        [graph], np.array([[0, 2], [0, 3], [0, 2]], np.int32), 0.75
    )
    assert row(mixed, 0) == {1: 0.75 * 0.8 + 0.25 / 3, 2: 0.75 * 0.4 + 0.25 * 2 / 3}


def test_merging_takes_the_mean_over_the_union():
    spare = [[-1, -1]] * 3, [[0, 0]] * 3
    one, other = (
        table([[1, 2], *spare[0]], [[0.8, 0.6], *spare[1]]),
        table([[2, 3], *spare[0]], [[0.4, 0.2], *spare[1]]),
    )
    assert row(relations.merged([one, other], 2), 0) == {2: 0.5, 1: 0.4}


def test_a_node_without_events_gets_active_look_alikes():
    tokens = np.array([[0, 2], [0, 3], [1, 4], [0, 2], [0, 2]], np.int32)
    index = token_index(tokens, np.array([5, 5, 5, 0, 0]), 5)
    assert attribute_neighbours(tokens, np.arange(5), index, tokens, 3).nodes[4].tolist() == [
        0,
        1,
        -1,
    ]


NODES, NODE_OF = Interactions.of(
    np.array([[0, 0, 0], [0, 0, 1], [0, 0, 0], [0, 1, 1], [1, 2, 2]]), np.ones(5)
)


def test_interaction_nodes_and_their_graph():
    assert NODE_OF.tolist() == [0, 1, 0, 2, 3]
    assert NODES.totals().tolist() == [[2, 4, 3, 2], [1, 4, 3, 2], [1, 4, 1, 2], [1, 1, 1, 1]]
    logs = np.log1p(NODES.totals())
    counts, no_tokens = logs / logs.std(axis=0) / 2, [np.empty((3, 0), np.int32)] * 3
    differing = (NODES.members[:, None] != NODES.members).sum(axis=2)
    similarity = 1 / (1 + np.sqrt(((counts[:, None] - counts) ** 2).sum(axis=2) + 2 * differing))
    wanted = similarity * ((differing > 0) & (differing < 3))
    np.testing.assert_allclose(
        interaction_graph(NODES, no_tokens, 3, 0).scipy().toarray(), wanted, rtol=1e-5
    )
    np.testing.assert_allclose(
        interaction_graph(NODES, no_tokens, 3, 0.3).scipy().toarray(),
        wanted * (np.tanh(wanted) > 0.3),
        rtol=1e-5,
    )


def test_pooling_is_eq_22_then_a_mean():
    rng = np.random.default_rng(0)
    sampled, codes = rng.random((4, 4), np.float32), [rng.random((size, 2)) for size in (2, 3, 3)]
    vectors = np.hstack([code[ids] for code, ids in zip(codes, NODES.members.T, strict=True)])
    vectors = vectors + sampled @ vectors
    wanted = [
        vectors[ids == node].mean(axis=0) for ids in NODES.members.T for node in np.unique(ids)
    ]
    matrices = pooling_matrices(NODES, sparse.csr_array(sampled), (2, 3, 3), 3)
    np.testing.assert_allclose(
        np.hstack([m.scipy() @ code for m, code in zip(matrices, codes, strict=True)]),
        wanted,
        rtol=1e-5,
    )


# A star of 0 with 1, 2 and 3, and a tail 3 - 4. Every edge has Sim = 0.5.
_ENDS = ([0, 0, 0, 3], [1, 2, 3, 4])
_HALF = sparse.coo_array((np.full(4, 0.5, np.float32), _ENDS), shape=(5, 5))
STAR = Sparse.of(_HALF + _HALF.T)


def test_rings_and_their_warped_distance():
    rings = structure.degree_rings(STAR, 2)
    assert rings[0, :, :2].tolist() == [[[3, 1], [0, 0]], [[1, 2], [2, 1]], [[1, 1], [0, 0]]]
    # Degrees 1, 1, 2 against 1, 3: the ones match at no cost, then 2 against 3 costs a half.
    assert structure.warped_distance(
        rings[0, 1], rings[3, 1], np.empty(10, np.float32)
    ) == pytest.approx(0.5 / 3)
    weights = structure.layer_weights(STAR, rings)
    np.testing.assert_allclose(
        weights[2], np.exp(-np.cumsum([-0.5 + 0.5, 0.5 / 3, 0])), rtol=1e-5
    )  # the edge 0 - 3


def test_changing_layer():
    weights = np.ones((8, 3), np.float32)
    weights[STAR.indices == 0, 1] = 5  # three strong edges point at node 0 in the middle layer
    up = np.log(3 + np.e)
    np.testing.assert_allclose(
        structure.upward_chance(STAR, weights)[:2], [[1, up / (up + 1), 0], [1, 0.5, 0]], rtol=1e-6
    )


def test_walks_step_in_proportion_to_the_weights():
    copies = Sparse.of(sparse.block_diag([STAR.scipy()] * 20_000))
    weights = np.tile(np.array([1, 2, 5, 1, 1, 1, 1, 1], np.float32), 20_000)[:, None]
    sampled = structure.walk(copies, weights, 1, np.random.default_rng(0))[::5]
    np.testing.assert_allclose(
        np.bincount(sampled.indices % 5) / 20_000,
        structure.STAY * np.array([0, 1, 2, 5]) / 8,
        atol=0.01,
    )
    assert {*sampled.data} == {1, 2, 5}
