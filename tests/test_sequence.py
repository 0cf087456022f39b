"""`next-item`, `sequence`, and `auto`'s use of them, against plain versions and planted rules."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from scipy.optimize import nnls

import whenwhere as ww
from whenwhere.data.coding import Coding
from whenwhere.data.history import History
from whenwhere.data.log import Catalogue, Log
from whenwhere.graphs.transitions import Sequences, exact_transitions, sparse_transitions
from whenwhere.inference.scorer import Filters, Requests
from whenwhere.model import Run
from whenwhere.models.auto.training import order_signals, stages
from whenwhere.models.sequence import training
from whenwhere.models.sequence.batches import Examples, shuffled
from whenwhere.models.sequence.inputs import Inputs, summed
from whenwhere.models.sequence.network import NUMPY, forward, weight_shapes
from whenwhere.models.sequence.optimisers import RowOptimiser

START, DAY = 1_700_006_400, 86_400  # a midnight
SMALL = {"dim": 32, "length": 16, "epochs": 12, "lr": 0.01, "weight_lr": 0.02}


def random_log(events=400, users=12, items=15):
    rng = np.random.default_rng(0)
    user = np.sort(rng.integers(users, size=events))
    item = (rng.random(events) ** 2 * items).astype(int)
    return Log.of(events, user=user, item=item, time=np.arange(events) // 3 * 10**9)


def regression_problem(log, steps, n_items):
    x, y = np.zeros((2, log.size, n_items))
    for row in range(log.size):
        y[row, log.item[row]] = 1
        for back, weight in enumerate(steps, 1):
            if row >= back and log.user[row - back] == log.user[row]:
                x[row, log.item[row - back]] += weight
    return x, y


def test_transitions_solve_the_regression_written_out():
    log, steps = random_log(), 1 / np.arange(1, 6, dtype=np.float32)
    x, y = regression_problem(log, steps, 16)  # the last item has no events
    sequences = Sequences.of(log, 16, 5)
    ridge = np.linalg.solve(x.T @ x + 3 * np.eye(16), x.T @ y)
    assert exact_transitions(sequences, steps, 3) == pytest.approx(ridge, abs=1e-4)
    padded = np.vstack([x, 3**0.5 * np.eye(16)])
    positive = np.column_stack([nnls(padded, np.append(each, np.zeros(16)))[0] for each in y.T])
    found = sparse_transitions(sequences, steps, 3, neighbours=16, sweeps=60).toarray()
    assert found == pytest.approx(positive, abs=1e-4)


def walks(users=150, length=12, items=60, apart=0):
    """Everyone steps through one ring of items, all in one instant."""
    rng = np.random.default_rng(0)
    ring, first = rng.permutation(items), rng.integers(items, size=users)
    rows = [
        (f"u{user}", f"i{ring[(first[user] + step) % items]}", START + user * apart)
        for user in range(users)
        for step in range(length)
    ]
    return pl.DataFrame(rows, ["user", "item", "time"], orient="row"), [f"i{n}" for n in ring]


@pytest.mark.parametrize(
    ("name", "settings"),
    [("next-item", {}), ("next-item", {"exact_up_to": 0}), ("sequence", SMALL | {"negatives": 20})],
)
def test_the_order_within_an_instant_is_learnt_and_a_history_counts_at_once(name, settings):
    log, ring = walks()
    recommender = ww.fit(log, name, settings=settings)
    for n in range(3, 50, 6):
        assert recommender.recommend(history=ring[n - 3 : n])["item"][0] == ring[n]
    recommender.update([{"user": "new", "item": item, "time": START} for item in ring[20:24]])
    assert recommender.recommend("new")["item"][0] == ring[24]


@pytest.mark.parametrize("layers", [1, 2])
def test_both_libraries_agree_and_a_position_sees_only_its_own_past(layers):
    rng = np.random.default_rng(0)
    shapes = weight_shapes(8, layers, 2, repeats=True)
    weights = {name: rng.normal(0, 0.3, size).astype(np.float32) for name, size in shapes.items()}
    x = rng.normal(0, 0.3, (1, 9, 8)).astype(np.float32)
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    two_users = np.array([[0, 1, 2, 0, 1, 2, 3, 4, 5]])
    ops = training.operations(torch.float32, lambda x: x)
    packed = forward(ops, tensors, torch.from_numpy(x), two_users)
    for stop in range(4, 10):
        alone = forward(NUMPY, weights, x[:, 3:stop], np.arange(stop - 3)[None], only_last=True)
        queries, pointers, habits = (part[0, stop - 1].numpy() for part in packed)
        assert alone.queries[0, 0] == pytest.approx(queries, abs=1e-4)
        assert alone.pointers[0, 0] == pytest.approx(pointers[3:stop], abs=1e-4)
        assert alone.habits[0, 0] == pytest.approx(habits, abs=1e-4)
        assert np.exp(pointers[:3]).sum() == np.exp(pointers[stop:]).sum() == 0


@pytest.mark.parametrize("repeats", [True, False])
def test_the_sum_over_rivals_and_its_gradients(repeats):
    log, catalogue = random_log(items=40), Catalogue.bare(12, 40)
    examples = Examples(log, catalogue, Inputs.of(log, catalogue), rivals=25)
    rng = np.random.default_rng(0)
    batch = examples.batch(next(shuffled(*examples.runs(), (6, 8), rng)), rng)
    counted = np.ones((48, 25))
    for n, row in enumerate(batch.rows):
        had = [] if repeats else log.item[: row + 1][log.user[: row + 1] == log.user[row]]
        counted[n] = ~np.isin(batch.rivals, [*had, log.item[row + 1]])
    queries, rivals = (torch.tensor(rng.normal(size=(n, 4))).float() for n in (48, 25))
    leaves = queries.requires_grad_(), rivals.requires_grad_()
    weights = torch.tensor(batch.rival_weights).float()
    found = training.RivalSum.apply(
        *leaves, weights, lambda table: examples.strike(table, batch, repeats)
    )
    plain = ((queries @ rivals.T).exp() * torch.tensor(counted).float()) @ weights
    torch.testing.assert_close(found, plain)
    gradients = (torch.autograd.grad(total.log1p().sum(), leaves) for total in (found, plain))
    torch.testing.assert_close(*gradients)


def test_the_rivals_stand_for_every_item_equally():
    log, catalogue = random_log(items=40), Catalogue.bare(12, 41)
    examples = Examples(log, catalogue, Inputs.of(log, catalogue), rivals=25)
    rng, total = np.random.default_rng(0), np.zeros(41)
    for _ in range(1000):
        batch = examples.batch(np.array([[0]]), rng)
        assert len({*batch.rivals}) == 25
        total[batch.rivals] += batch.rival_weights / 1000
    assert total == pytest.approx(np.sign(np.bincount(log.item, minlength=41)), abs=0.1)


def test_rows_that_are_seldom_touched_end_as_if_every_step_had_visited_them():
    rng, rates = np.random.default_rng(0), np.linspace(0.1, 0.01, 30)
    table = rng.normal(size=(10, 3)).astype(np.float32)
    plain, squares, optimiser = table.astype(float), np.zeros(10), RowOptimiser(table, rates, 0.5)
    for step, rate in enumerate(rates, 1):
        rows, gradients = rng.integers(-1, 9, (2, 2), np.int32), rng.random((2, 3), np.float32)
        optimiser.add(rows, gradients)
        optimiser.step()
        whole = summed(np.eye(10, dtype=np.float32), rows).T @ gradients
        squares = 0.99 * squares + 0.01 * (whole**2).mean(axis=1)
        scale = np.sqrt(squares / (1 - 0.99**step))[:, None] + 1e-12
        plain = plain * np.exp(-0.5 * rate) - rate * whole / scale
    optimiser.finish()
    assert table == pytest.approx(plain, abs=1e-4)


def test_the_time_and_the_place_of_a_request_each_count_and_may_be_left_out(monkeypatch):
    """Also in 32 bits, as on a processor without bfloat16."""
    monkeypatch.setattr(training, "fastest_dtype", lambda: torch.float32)
    rng = np.random.default_rng(0)
    late, north = rng.integers(2, size=(2, 2000))
    log = {
        "user": np.arange(2000) % 50,
        "item": [f"{'am pm'.split()[a]} {'sn'[b]}" for a, b in zip(late, north, strict=True)],
        "time": START + np.arange(2000) // 50 * DAY + (8 + 12 * late) * 3600,
        "lat": 40.0125 + north,
        "lon": np.full(2000, 10.0125),
    }
    recommender = ww.fit(ww.read(log, tz="UTC"), "sequence", settings=SMALL | {"epochs": 40})
    morning, evening = (START + 40 * DAY + hour * 3600 for hour in (8, 20))
    south, north = ({"lat": lat, "lon": 10.0125} for lat in (40.0125, 41.0125))

    def best(k, **request):
        items, scores = recommender.recommend(7, 4, **request)["item", "score"]
        assert 1 / 3 < scores.sum() < 3
        assert scores[:k].sum() > 0.8 * scores.sum()
        return {*items[:k]}

    assert best(1, at=morning, **north) == {"am n"}
    assert best(1, at=evening, **south) == {"pm s"}
    assert best(2, at=evening) == {"pm n", "pm s"}
    assert best(2, **south) == {"am s", "pm s"}


def test_it_aims_for_the_goal_and_points_at_items_that_it_never_saw():
    """People view two items, buy the second, and then view the help page."""
    rng, rows = np.random.default_rng(0), []
    for visit in range(600):
        first, second = (f"i{n}" for n in rng.choice(200, 2, replace=False))
        steps = [(first, "view"), (second, "view"), ("help", "view"), (second, "buy")]
        rows += [(visit % 150, *step, START + 600 * visit + n) for n, step in enumerate(steps)]
    log = pl.DataFrame(rows, ["user", "item", "event", "time"], orient="row")
    recommender = ww.fit(log, "sequence", goal="buy", settings=SMALL)
    seen = {"user": "new", "time": START + 600 * 600}
    recommender.update([seen | {"item": item, "event": "view"} for item in ("i3", "novel", "help")])
    assert recommender.recommend("new", repeats=False)["item"][0] == "novel"
    assert "novel" not in recommender.recommend("new", repeats=False, deny=["novel"])["item"]
    recommender.update([seen | {"item": "novel", "event": "buy"}])
    assert "novel" not in recommender.recommend("new", repeats=False)["item"]


def test_items_without_events_get_vectors_from_their_attributes():
    rng = np.random.default_rng(0)
    user = np.arange(2400) % 300
    log = {"user": user, "item": user % 4 + 4 * rng.integers(50, size=2400)}
    items = pl.DataFrame({"item": range(208), "genre": [f"g{n % 4}" for n in range(208)]})
    events = ww.read(log | {"time": START + np.arange(2400)}, items=items[:204])
    recommender = ww.fit(events, "sequence", settings=SMALL)
    recommender.update(items=items[204:])
    for user in range(8):
        found = recommender.recommend(user, 2, allow=range(200, 208))
        assert {*found["item"]} == {200 + user % 4, 204 + user % 4}


def test_resuming_learns_the_unseen_events_and_keeps_the_rest():
    old, _ = walks(apart=60)
    new = old.head(600).with_columns(pl.col("user", "item") + "+", pl.col("time") + DAY)
    coding, data = Coding.start(ww.read(pl.concat([old, new])), uses_context=True)
    model = ww.configure("sequence", SMALL | {"epochs": 30})
    unseen = data.log.time >= (START + DAY) * 10**9
    earlier = next(model.fit(data._replace(log=data.log.take(~unseen)), Run()))
    vectors, history = earlier.items.copy(), History(*data)
    later = model.resume(earlier, data, unseen, Run(), share=0.5)
    assert np.array_equal(earlier.items, vectors)
    later.attach(history)
    for log in (old, new):
        users = coding.names.users.codes(log["user"].unique())
        requests = Requests.of(Log.of(len(users), user=users), history)
        cut = requests._replace(past=requests.past._replace(stop=requests.past.stop - 4))
        filters = Filters.of(len(users), False, np.zeros(history.n_items, bool))
        firsts = later.rank(cut, filters, 1).items[:, 0]
        assert np.mean(firsts == cut.past.events.item[cut.past.stop]) > 0.9


def test_the_lists_do_not_depend_on_the_number_of_cores():
    before, lists = torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            recommender = ww.fit(walks()[0], "sequence", settings=SMALL | {"epochs": 2})
            lists.append(recommender.recommend_many(["u1", "u2"]))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert_frame_equal(*lists, check_exact=True)


def test_divergence_and_conflicting_settings_are_named():
    with pytest.raises(ww.WhenwhereError, match="diverged"):
        ww.fit(walks()[0], "sequence", settings=SMALL | {"lr": 1000})
    with pytest.raises(ww.WhenwhereError, match="multiple of heads"):
        ww.configure("sequence", {"heads": 3})


def test_serving_imports_no_pytorch(saved):
    program = "import sys, whenwhere; whenwhere.load(sys.argv[1]).recommend('u1')"
    program += "; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, saved("sequence")[0]], check=True)


@pytest.fixture
def small_logs_count(monkeypatch):
    monkeypatch.setattr(order_signals, "_FEWEST_EVENTS", 0)
    monkeypatch.setattr(stages, "_FEWEST_DORMANT", 300)


@pytest.mark.usefixtures("small_logs_count")
def test_auto_takes_up_order_where_it_pays_and_serves_dormant_users(tmp_path):
    """An item's successor depends on the two items before it, as no single count shows."""
    rng, rows, wanted = np.random.default_rng(0), [], {}
    rule = rng.permuted(np.tile(np.arange(10), (10, 1)), axis=1)
    for user in range(1500):
        a, b = rng.integers(10, size=2)
        path = [f"a{a}", f"b{b}", f"c{rule[a, b]}"]
        if user % 15 == 0:
            wanted[user] = path.pop()
        rows += [(user, item, START + user * 7200) for item in path]
    log = pl.DataFrame(rows, ["user", "item", "time"], orient="row")
    log = log.with_columns(time=pl.col("time") + pl.int_range(pl.len()).over("user"))
    settings = {"requests": 100, "trees": 10, "passes": 2, "effort": 8}
    recommender = ww.fit(log, settings=settings)
    assert "sequence" in recommender.fitted.facts["signals"]
    assert "new+dormant" in recommender.fitted.scorer.rankers
    recommender.save(tmp_path / "model.ww")
    lists = ww.load(tmp_path / "model.ww").recommend_many([*wanted], 1)
    assert np.mean(lists["item"].to_numpy() == [*wanted.values()]) > 0.8


@pytest.mark.usefixtures("small_logs_count")
def test_auto_leaves_order_out_where_there_is_none():
    rng = np.random.default_rng(0)
    log = {"user": rng.integers(200, size=5000), "item": rng.integers(300, size=5000)}
    settings = {"requests": 300, "trees": 0, "passes": 0}
    facts = ww.fit(log | {"time": START + 60 * np.arange(5000)}, settings=settings).fitted.facts
    assert facts["signal_gains"]["new"]
    assert facts["signals"] == []
