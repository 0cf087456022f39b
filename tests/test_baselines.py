"""What sets each baseline apart, against its equations written out with dense matrices or loops."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from torch.nn.functional import cross_entropy, leaky_relu, normalize
from torch.testing import assert_close

import whenwhere as ww
from whenwhere.data.log import Catalogue, Log
from whenwhere.graphs.bipartite import Edges, adjacency, normalised
from whenwhere.model import Dataset, Run
from whenwhere.models.baselines.dgcf import distance_correlation
from whenwhere.models.baselines.mb_gmn import behaviours
from whenwhere.nn.losses import logistic

USERS, ITEMS, DIM = 6, 8, 4
NODES = USERS + ITEMS
_rng = np.random.default_rng(0)
LOG = Log.of(
    40,
    _rng.integers(3, size=(40, 1)),
    user=_rng.integers(USERS, size=40),
    item=np.arange(40) % ITEMS,
)
DATA, EDGES = Dataset(LOG, Catalogue.bare(USERS, ITEMS)), Edges.of(LOG, USERS, ITEMS)
HAD = torch.tensor(EDGES.matrix().toarray())
LINKS = torch.tensor(adjacency(EDGES.matrix()).toarray())
GRAPH = torch.tensor(adjacency(normalised(EDGES.matrix())).toarray())
EVERY_PAIR = torch.arange(USERS), torch.arange(USERS, NODES).repeat(USERS, 1)


def encoder(name, data=DATA, **settings):
    """With every weight random, so that none hides behind its start. Also random embeddings."""
    torch.manual_seed(0)
    made = ww.configure(name, {"dim": DIM} | settings).encoder(EDGES, data).eval()
    for parameter in made.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return made, torch.randn(NODES, DIM, requires_grad=True)


def scores(made, embeddings):
    """(users, items) as training sees them, checked against what the scorer would serve."""
    vectors = made(embeddings)
    table = made.scores(vectors, *EVERY_PAIR)
    users, items = vectors.detach()[:USERS].numpy(), vectors.detach()[USERS:].numpy().T.copy()
    link = made.link()
    served = (
        users @ items if link is None else np.stack([link.scores(user, items) for user in users])
    )
    assert_close(table, torch.tensor(served))
    return table


def symmetric(weights):
    scale = weights.sum(1).clamp_min(1e-6).rsqrt()
    return scale[:, None] * weights * scale


def test_svdpp_adds_biases_and_the_items_had():
    made, e = encoder("svdpp")
    table, bias = scores(made, e), made.bias_embeddings[:, 0]
    for user in range(USERS):
        had = HAD[user].nonzero()[:, 0]
        taste = e[user] + made.implicit_embeddings[had].sum(0) / len(had) ** 0.5
        assert_close(table[user], made.mean + bias[user] + bias[USERS:] + e[USERS:] @ taste)


def test_neumf_is_gmf_plus_an_mlp_and_pretrains_them_apart():
    made, e = encoder("neumf", hidden=6, pretraining=2)
    first = torch.cat([made.first_user.weight, made.first_item.weight], dim=1)
    pair = torch.cat([made.mlp_embeddings[2], made.mlp_embeddings[USERS + 5]])
    mlp = made.last(made.second((first @ pair + made.first_user.bias).relu()).relu())[0]
    gmf = made.h @ (e[2] * e[USERS + 5])
    assert_close(scores(made, e)[2, 5], (gmf + mlp + made.biases.sum()) / 2)

    def gmf_gradient():
        return torch.autograd.grad(logistic(made.scores(made(e), *EVERY_PAIR), None), e)[0]

    apart = []
    for _ in range(3):
        made.train().begin_epoch()
        before = gmf_gradient()
        made.last.weight.data *= -3
        apart.append(torch.allclose(gmf_gradient(), before))
    assert apart == [True, True, False]


def test_ngcf_sends_each_neighbour_and_its_product_with_the_node():
    made, e = encoder("ngcf", layers=2)
    state, layers = e, [e]
    for one, two in zip(made.on_sum, made.on_product, strict=True):
        rows = [
            one(state[v])
            + two.bias
            + sum(
                GRAPH[v, w] * (one.weight @ state[w] + two.weight @ (state[w] * state[v]))
                for w in range(NODES)
            )
            for v in range(NODES)
        ]
        state = leaky_relu(torch.stack(rows), 0.2)
        layers.append(normalize(state))
    assert_close(made(e), torch.cat(layers, dim=1))


def test_gc_mc_makes_a_node_of_its_neighbours_and_decodes_bilinearly():
    made, e = encoder("gc-mc", output=3)
    z = made.dense((GRAPH @ e).relu())
    assert_close(scores(made, e), z[:USERS] @ made.decoder @ z[USERS:].T)


def test_dgcf_routes_each_intent_over_its_own_graph():
    made, e = encoder("dgcf", intents=2, iterations=2, layers=2)
    logits, layers = torch.ones(2, NODES, NODES), [e]
    for _ in range(2):
        old = layers[-1].chunk(2, dim=1)
        for _ in range(2):
            new = [
                symmetric(graph) @ x
                for graph, x in zip(logits.softmax(0) * LINKS, old, strict=True)
            ]
            logits = logits + torch.stack(
                [normalize(a) @ normalize(b).tanh().T for a, b in zip(new, old, strict=True)]
            )
        layers.append(torch.cat(new, dim=1))
    plain, fast, probe = torch.stack(layers).mean(0), made(e), torch.randn(NODES, DIM)
    assert_close(fast, plain)
    assert_close(*(torch.autograd.grad(out, e, probe) for out in (fast, plain)))

    x, y = np.random.default_rng(0).normal(size=(2, 30, 2))
    a, b = ((np.eye(30) - 1 / 30) @ cdist(z, z) @ (np.eye(30) - 1 / 30) for z in (x, y))
    wanted = ((a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())) ** 0.5
    assert distance_correlation(torch.tensor(x), torch.tensor(y)) == pytest.approx(wanted, rel=1e-3)


def test_sgl_matches_nodes_across_two_thinned_graphs():
    made, e = encoder("sgl", layers=1, layer_zero=True, dropout=0.4, contrast=0.5)
    made.begin_epoch()
    kept = torch.zeros(2, NODES, NODES)
    kept[:, made.graph.row, made.graph.column] = torch.stack(made.views).sign()
    assert torch.equal(kept, kept.transpose(1, 2))
    assert not torch.equal(*kept)
    assert 0.4 < kept.sum() / 2 / LINKS.sum() < 0.8
    one, other = (normalize(e + symmetric(links) @ e).split([USERS, ITEMS]) for links in kept)
    plain = (
        sum(
            cross_entropy(a @ b.T / 0.2, torch.arange(len(a)))
            for a, b in zip(one, other, strict=True)
        )
        / 2
    )
    fast = made.penalty(e)
    assert_close(fast, plain)
    assert_close(*(torch.autograd.grad(out, e) for out in (fast, plain)))
    assert_close(made(e), (e + GRAPH @ e) / 2)  # lists come from the whole graph


def test_svd_gcn_weighs_singular_vectors_of_a_renormalised_graph():
    model = ww.configure("svd-gcn", {"rank": 3, "smoothing": 2, "sharpness": 1.5, "balance": 0})
    scorer, had = next(model.fit(DATA, Run())), HAD.numpy()
    p, sigma, q = np.linalg.svd(had / np.sqrt((had.sum(1)[:, None] + 2) * (had.sum(0) + 2)))
    wanted = p[:, :3] * np.exp(1.5 * (sigma[:3] - sigma[0])) ** 2 @ q[:3]
    np.testing.assert_allclose(scorer.users @ scorer.items.T, wanted, atol=1e-4)
    balanced = next(model.changed(balance=1).fit(DATA, Run())).items
    np.testing.assert_allclose(
        np.linalg.norm(balanced, axis=1), (had.sum(0) + 2) ** 0.4 * had.any(0), rtol=1e-4
    )


def test_mmcf_reads_two_co_occurrence_memories_and_an_interaction_memory():
    made, e = encoder("mmcf", neighbours=2, slots=3)
    shared, read = (LINKS @ LINKS).fill_diagonal_(0), []
    for node, others in enumerate(made.neighbours):
        assert_close(shared[node, others], shared[node].topk(2).values)
        read.append(
            e[node] + (e[others] @ e[node]).softmax(0) @ e[others] @ made.read[int(node >= USERS)]
        )
    pair = read[2] * read[USERS + 5]
    assert_close(scores(made, e)[2, 5], (made.keys @ pair).softmax(0) @ (made.values @ pair))


def test_mb_gmn_tells_strong_use_from_weak():
    counts = Log.of(5, user=[0, 0, 0, 1, 1], item=[0, 1, 2, 0, 1], weight=[1, 2, 9, 5, 5]).counts(
        2, 3
    )
    weak, strong, any_use = (matrix.toarray().tolist() for matrix in behaviours(counts))
    assert (weak, strong, any_use) == (
        [[1, 1, 0], [1, 1, 0]],
        [[0, 0, 1], [0, 0, 0]],
        [[1, 1, 1], [1, 1, 0]],
    )

    made, e = encoder("mb-gmn", layers=1, rank=2)
    channels = []
    for matrix, behaviour in zip(behaviours(LOG.counts(USERS, ITEMS)), made.behaviour, strict=True):
        graph = symmetric(torch.tensor(adjacency(matrix).toarray()))
        written = made.writer(torch.cat([e + behaviour, graph @ e], dim=1)).view(NODES, 2, 2, DIM)
        own = torch.stack([x + x @ down.T @ up for x, (down, up) in zip(e, written, strict=True)])
        channels.append((own + leaky_relu(graph @ own, 0.5)) / 2)

    def attended(node):
        rows = torch.stack([channel[node] for channel in channels])
        return (
            rows + (made.attention(rows) @ made.attention(rows).T / DIM**0.5).softmax(1) @ rows
        ) / 2

    user, item = attended(2), attended(USERS + 5)
    wanted = sum(
        (u * (1 + made.predictor(torch.cat([u, user[2]])))) @ i
        for u, i in zip(user, item, strict=True)
    )
    assert_close(scores(made, e)[2, 5], wanted)
    assert torch.autograd.grad(made.penalty(e), made.predictor[0].weight)[0].any()


def test_ggrm_passes_messages_through_the_groups_of_contexts():
    made, e = encoder("ggrm", layers=1)
    member = torch.zeros(NODES, 3)
    member[LOG.user, LOG.context[:, 0]] = member[LOG.item + USERS, LOG.context[:, 0]] = 1
    member = torch.cat(
        [m / (m.sum(0) * m.sum(1, keepdim=True)).sqrt() for m in member.split([USERS, ITEMS])]
    )
    direct, grouped = GRAPH @ e, made.transform(member @ (made.group_embeddings + member.T @ e / 2))
    share = (made.attend(direct) - made.attend(grouped)).sigmoid()
    assert_close(made(e), (e + share * direct + (1 - share) * grouped) / 2)


@pytest.mark.parametrize("name", ["mf", "neumf"])
def test_count_errors_match_a_plain_loop_and_beat_a_constant(name, parts):
    from whenwhere.experiments.count_errors import errors_of

    settings = {
        "loss": "squared",
        "dim": 16,
        "epochs": 12,
        "check_every": 2,
        "batch": 256,
        "lr": 0.01,
        "decay": 0,
    }
    recommender = ww.fit(parts.train, name, settings=settings, valid=parts.test)
    facts, errors = recommender.fitted.facts, errors_of(recommender, parts.test, 0)
    assert facts["checkpoint"] - 1 == np.argmin([each["valid_rmse"] for each in facts["errors"]])
    assert ww.count_errors(recommender, parts.test)["rmse"] < 0.9 * errors.target.std()

    one = parts.test.take([0, 0])  # one triple, used twice
    (user, item), errors = one.to_polars().row(0)[:2], errors_of(recommender, one, 0)
    table = parts.train.to_polars().with_columns(
        period=ww.data.contexts.period_of(parts.train.log),
        cell=ww.data.contexts.cell_of(*parts.train.log[5:7]),
    )
    largest = table.group_by("user", "item", "period", "cell").len()["len"].max()
    assert errors.target[0].tolist() == pytest.approx([np.log(3) / np.log1p(largest), 0, 0, 0, 0])
    assert errors.predicted[0, 0] == pytest.approx(
        recommender.recommend(user, allow=[item])["score"][0], abs=1e-5
    )
