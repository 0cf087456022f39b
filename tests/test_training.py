import signal

import numpy as np
import pytest
import torch
from scipy import sparse

import whenwhere as ww
from whenwhere.model import Run
from whenwhere.nn.losses import SAMPLED, SoftmaxLoss
from whenwhere.nn.operators import SparseProduct, gathered_dots
from whenwhere.recommender.training import fit_with
from whenwhere.training import early_stopping


def assert_same_with_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs)
    probe = torch.randn_like(ours)
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs, probe), torch.autograd.grad(theirs, inputs, probe)
    )


def test_softmax_loss_is_cross_entropy_over_edges():
    had = np.random.default_rng(0).random((700, 9)) < 0.3
    users, items = torch.randn(700, 4, requires_grad=True), torch.randn(9, 4, requires_grad=True)
    loss = SoftmaxLoss(sparse.csr_array(had.astype(np.float32)), 4096, np.random.default_rng(0))
    user, item = map(torch.tensor, had.nonzero())
    assert_same_with_gradients(
        loss(users, items),
        torch.nn.functional.cross_entropy(users[user] @ items.T, item),
        [users, items],
    )


def test_sampled_losses_on_a_worked_example():
    scores, target = torch.tensor([[3.0, 1.0]]), torch.tensor([0.5])
    wanted = {
        "bpr": np.log1p(np.exp(-2)),
        "logistic": (np.log1p(np.exp(-3)) + np.log1p(np.exp(1))) / 2,
        "squared": (2.5**2 + 1) / 2,
        "softmax": np.log(np.exp(3) + np.exp(1)) - 3,
    }
    assert {
        name: loss(scores, target).item() for name, (loss, _) in SAMPLED.items()
    } == pytest.approx(wanted)


def test_sparse_operators_match_dense_ones():
    matrix = sparse.random_array((7, 5), density=0.4, dtype=np.float32, rng=0)
    table, queries, rows = (
        torch.randn(5, 3, requires_grad=True),
        torch.randn(6, 3, requires_grad=True),
        torch.randint(4, (6, 4)),
    )
    assert_same_with_gradients(
        SparseProduct(matrix)(table), torch.tensor(matrix.toarray()) @ table, [table]
    )
    assert_same_with_gradients(
        gathered_dots(queries, table, rows), (queries @ table.T).gather(1, rows), [queries, table]
    )


def test_early_stopping_keeps_the_best_checkpoint_and_never_learns_valid(parts):
    recommender = ww.fit(
        parts.train, "mf", settings={"check_every": 2, "patience": 2, "dim": 16}, valid=parts.test
    )
    facts = recommender.fitted.facts
    assert len(facts["curve"]) == facts["checkpoint"] + 2 < 100
    assert facts["valid_ndcg"] == max(facts["curve"])
    assert recommender.fitted.scorer.history.popularity.sum() == len(parts.train)
    assert ww.evaluate(recommender, parts.test).metrics["ndcg"] == pytest.approx(
        facts["valid_ndcg"], rel=0.03
    )


def test_without_valid_the_model_is_trained_on_all_events(fitted, parts):
    assert fitted("lightgcn").fitted.scorer.user_events.sum() == len(parts.train)


def test_a_large_log_is_trained_on_once_and_its_last_events_are_folded_in(monkeypatch):
    monkeypatch.setattr(early_stopping, "_LARGE", 1000)
    events = ww.generate(20_000, 300, 400).events
    scorer = ww.fit(events, "mf", settings={"dim": 8, "epochs": 2}).fitted.scorer
    assert 19_790 < scorer.user_events.sum() < 19_810
    assert scorer.history.popularity.sum() == 20_000


def test_defaults_shrink_for_a_large_graph_but_given_settings_stay():
    on_cpu, usual = Run(device="cpu"), ww.configure("ta-gccf")
    assert dict(usual.suited(70_000, on_cpu)) == dict(usual)
    assert usual.changed(epochs=20).suited(500, on_cpu).check_every == usual.check_every
    assert usual.suited(1_200_000, on_cpu).dim == 32
    given = usual.changed(dim=96).suited(1_200_000, on_cpu)
    assert (given.dim, given.epochs) == (96, 20)


def test_ctrl_c_keeps_the_best_so_far(parts, capsys):
    scores = []

    def watch(score):
        scores.append(score)
        if len(scores) == 2:
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    recommender = fit_with(parts.train, ww.configure("mf", {"dim": 16}), None, Run(watch=watch))
    signal.signal(signal.SIGINT, previous)
    assert "Interrupted" in capsys.readouterr().err
    assert recommender.fitted.facts["valid_ndcg"] == max(scores)
    assert recommender.fitted.scorer.history.popularity.sum() == len(parts.train)


@pytest.mark.parametrize("loss", ["bpr", "softmax"])
def test_divergence_is_an_error(parts, loss):
    with pytest.raises(ww.WhenwhereError, match=r"diverged.*Lower the learning rates"):
        ww.fit(parts.train, "mf", settings={"lr": 1e6, "loss": loss})


def test_fitting_leaves_the_callers_random_numbers_alone(parts):
    before = torch.get_rng_state()
    ww.fit(parts.train, "ta-gccf", settings={"epochs": 1})
    assert torch.equal(torch.get_rng_state(), before)


def test_a_warm_start_is_ahead_of_a_cold_one(parts, fitted):
    earlier, brief = fitted("mf"), {"dim": 32, "epochs": 1, "start": "xavier", "lr": 0.001}
    earlier.retire(["v1"])
    warm, cold = (
        ww.fit(parts.train, "mf", settings=brief, warm_start=start) for start in (earlier, None)
    )
    assert (
        ww.evaluate(warm, parts.test).metrics["ndcg"]
        > 3 * ww.evaluate(cold, parts.test).metrics["ndcg"]
    )
    assert "v1" not in warm.items


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "lightgnc"}, "Did you mean 'lightgcn'"),
        ({"model": "lightgcn", "settings": {"layer": 2}}, "Did you mean 'layers'"),
        ({"model": "lightgcn", "settings": {"layers": 0}}, "layers=0 is not allowed"),
        ({"model": "ta-gccf", "settings": {"query_layer": 9}}, "query_layer cannot be above"),
        ({"model": "auto", "settings": {"signals": ["eas"]}}, "Did you mean 'ease'"),
        ({"device": "gpu"}, "Unknown device"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_mistakes_are_named(parts, arguments, message):
    with pytest.raises(ww.WhenwhereError, match=message):
        ww.fit(parts.train, **arguments)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_an_error(parts):
    with pytest.raises(ww.WhenwhereError, match="no GPU"):
        ww.fit(parts.train, "mf", device="cuda")


def test_a_fit_too_large_for_memory_stops_before_it_starts():
    log = {"user": np.arange(400_000) % 1000, "item": np.arange(400_000)}
    with pytest.raises(ww.WhenwhereError, match=r"GiB is free. These fit.*popular"):
        ww.fit(log, "ease", settings={"exact_up_to": 10**6})
