"""The fast layer against the paper's equations, one node at a time."""

import numpy as np
import pytest
import torch

import whenwhere as ww
from whenwhere.data.log import Log
from whenwhere.graphs.bipartite import Edges, adjacency, normalised
from whenwhere.graphs.sequences import neighbour_sequences
from whenwhere.models import ta_gccf
from whenwhere.models.lightgcn import LightGcn
from whenwhere.models.ta_gccf import TaGccf

USERS, ITEMS, DIM = 6, 8, 4


@pytest.fixture
def log():
    rng = np.random.default_rng(0)  # it has repeated pairs, and the last item has no events
    time = 1_700_000_000 * 10**9 + rng.permutation(30) * 10**9
    return Log.of(
        30, user=rng.integers(USERS, size=30), item=rng.integers(ITEMS - 1, size=30), time=time
    )


def by_the_paper(log, encoder, embeddings, depth, query_layer):
    latest = {}
    for user, item, time in zip(
        log.user.tolist(), log.item.tolist(), log.time.tolist(), strict=True
    ):
        latest[user, USERS + item] = max(time, latest.get((user, USERS + item), 0))
    first, last = min(latest.values()), max(latest.values())
    neighbours = {node: [] for node in range(USERS + ITEMS)}
    for (user, item), time in latest.items():
        neighbours[user].append(((time - first) / (last - first), item))
        neighbours[item].append(((time - first) / (last - first), user))
    w_r, w_z, w_h = encoder.layer.gates
    attend, layers = encoder.layer.attend, [embeddings]
    for _ in range(depth):
        rows = []
        for node, others in neighbours.items():
            h, hidden, logits, side = layers[-1][node], [], [], int(node >= USERS)
            for time, other in sorted(others):
                x = layers[-1][other] / (len(others) * len(neighbours[other])) ** 0.5  # eq. 8-9
                r = torch.sigmoid(torch.cat([h, x]) @ w_r)  # eq. 3
                z = torch.sigmoid(torch.cat([h, x]) @ w_z)  # eq. 4
                h = (1 - z) * h + z * torch.tanh(torch.cat([r * h, x]) @ w_h)  # eq. 5-6
                hidden.append(h)
                logits.append(
                    torch.sigmoid(
                        attend.weight[side] @ torch.cat([torch.tensor([time]), h])
                        + attend.bias[side]
                    )
                )
            rows.append(
                torch.stack(logits).softmax(0) @ torch.stack(hidden) if others else torch.zeros(DIM)
            )  # eq. 10-13
        layers.append(torch.stack(rows))
    finals = []
    for node in neighbours:
        e = torch.stack([layer[node] for layer in layers])
        gamma = ((e @ encoder.attention.query) @ (e @ encoder.attention.key).T / DIM**0.5).softmax(
            1
        )  # eq. 14
        finals.append(gamma[query_layer] @ e)  # eq. 15-17
    return torch.stack(finals)


@pytest.mark.parametrize(("query_layer", "recompute"), [(None, False), (1, True)])
def test_values_and_gradients_match_a_plain_loop(log, query_layer, recompute, monkeypatch):
    monkeypatch.setattr(ta_gccf, "_RECOMPUTE_ABOVE", 0 if recompute else 10**9)
    monkeypatch.setattr(ta_gccf, "_BLOCK", 5)
    torch.manual_seed(0)
    encoder = TaGccf(preset="paper", dim=DIM, query_layer=query_layer).encoder(
        Edges.of(log, USERS, ITEMS), None
    )
    embeddings, probe = (
        torch.randn(USERS + ITEMS, DIM, requires_grad=True),
        torch.randn(USERS + ITEMS, DIM),
    )
    fast, plain = encoder(embeddings), by_the_paper(log, encoder, embeddings, 3, query_layer or 3)
    torch.testing.assert_close(fast, plain)
    inputs = [embeddings, *encoder.parameters()]
    for ours, theirs in zip(
        *(torch.autograd.grad((out * probe).sum(), inputs) for out in (fast, plain)), strict=True
    ):
        assert theirs.abs().sum() > 0
        torch.testing.assert_close(ours, theirs)


def test_buckets_are_in_time_order_and_average_to_lightgcn(log):
    edges = Edges.of(log, USERS, ITEMS)
    sequences = neighbour_sequences(edges, 2, rescale=True)
    wanted = adjacency(normalised(edges.matrix())).toarray()
    for node in sequences.order:
        rows = np.flatnonzero(sequences.node == node)
        assert len(rows) <= 2
        assert (np.diff(sequences.time[rows]) > 0).all()
        mean = np.average(sequences.inputs[rows].toarray(), axis=0, weights=sequences.size[rows])
        np.testing.assert_allclose(mean, wanted[node], rtol=1e-5)


@pytest.mark.parametrize("layer_zero", [True, False])
def test_lightgcn_is_a_mean_of_powers_and_equals_the_ablation_without_both(log, layer_zero):
    edges, embeddings = Edges.of(log, USERS, ITEMS), torch.randn(USERS + ITEMS, DIM)
    graph = torch.tensor(adjacency(normalised(edges.matrix())).toarray())
    powers = torch.stack([graph.matrix_power(n) @ embeddings for n in range(4)])
    lightgcn = LightGcn(layer_zero=layer_zero).encoder(edges, None)
    torch.testing.assert_close(lightgcn(embeddings), powers[not layer_zero :].mean(0))
    ablated = TaGccf(layers=3, gru=False, layer_attention=False).encoder(edges, None)
    torch.testing.assert_close(ablated(embeddings), powers.mean(0))


@pytest.mark.parametrize(
    "settings",
    [
        {"gru": False},
        {"layer_attention": False},
        {"loss": "bpr"},
        {"preset": "paper", "lr": 0.02, "weight_lr": 0.01, "epochs": 50, "check_every": 50},
    ],
)
def test_variants_learn(parts, fitted, settings):
    recommender = ww.fit(
        parts.train, "ta-gccf", settings={"epochs": 12, "dim": 16, "patience": 0} | settings
    )
    assert (
        ww.evaluate(recommender, parts.test).metrics["ndcg"]
        > 1.5 * ww.evaluate(fitted("popular"), parts.test).metrics["ndcg"]
    )


def test_a_log_without_times_names_the_models_that_fit(generated):
    with pytest.raises(ww.WhenwhereError, match=r"needs the time.*auto.*lightgcn"):
        ww.fit(generated.events.select("user", "item"), "ta-gccf")
