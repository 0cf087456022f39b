"""Learning a ranker by the softmax loss over each request's candidates: linear
first, then trees.
"""

from typing import Any

import numpy as np

from whenwhere.models.auto.ranker import Ranker
from whenwhere.models.auto.training.examples import Examples
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel
from whenwhere.util.processes import call_in_process, openmp_runtimes_clash
from whenwhere.util.resources import cores

_DEPTH = 6
_RIDGE = 60.0  # strong, or features that agree in the log but drift apart later get opposed weights


@kernel
def softmax_terms(bounds: Array, scores: Array, wanted: Array) -> tuple[float, Array, Array, Array]:
    """The loss, its gradient, each row's probability, and the weight of each row's request.

    `wanted` is what finding a row is worth, and 0 for the rows that were not wanted.
    """
    loss, slope = 0.0, np.empty(len(scores), np.float32)
    chance, weight = np.empty(len(scores), np.float32), np.empty(len(scores), np.float32)
    for n in range(len(bounds) - 1):
        rows = range(bounds[n], bounds[n + 1])
        top, total, worth = -np.inf, 0.0, 0.0
        for row in rows:
            top = max(top, scores[row])
            worth += wanted[row]
        for row in rows:
            chance[row] = np.exp(np.float32(scores[row] - top))
            total += chance[row]
        for row in rows:
            chance[row] /= total
            weight[row], slope[row] = worth, worth * chance[row] - wanted[row]
            if wanted[row]:
                loss += (np.log(total) + top - scores[row]) * wanted[row]
    return loss, slope, chance, weight


def learn_linear(
    examples: Examples, names: list[str], start: Ranker | None = None, steps: int = 8
) -> Ranker:
    """Newton's method, on the features that vary."""
    varying = np.flatnonzero(np.ptp(examples.features, axis=0) > 0)
    used, table = [names[column] for column in varying], examples.features.take(varying, axis=1)
    earlier = {} if start is None else dict(zip(start.features, start.weights, strict=True))
    weights = np.array([earlier.get(name, 0) for name in used], np.float32)

    def terms(weights: Array) -> tuple[float, Array, Array, Array]:
        loss, *rest = softmax_terms(
            examples.bounds, table @ weights + examples.correction, examples.wanted
        )
        return loss + _RIDGE / 2 * float(weights @ weights), *rest  # type: ignore[return-value]

    loss, slope, chance, weight = terms(weights)
    for _ in range(steps):
        gradient = slope @ table + _RIDGE * weights
        curvature = _curvature(examples.bounds, table, chance, weight) + _RIDGE * np.eye(len(used))
        step, before = np.linalg.solve(curvature, gradient).astype(np.float32), loss
        for size in 0.5 ** np.arange(8, dtype=np.float32):
            tried = terms(weights - size * step)
            if tried[0] < loss:
                weights, (loss, slope, chance, weight) = weights - size * step, tried
                break
        if before - loss < 1e-3 * loss:
            break
    return Ranker.linear(dict(zip(used, weights.tolist(), strict=True))).bind(names)


def _curvature(bounds: Array, table: Array, chance: Array, weight: Array) -> Array:
    total = np.zeros((table.shape[1],) * 2)
    for first in range(0, len(bounds) - 1, 512):
        centred = _centre(bounds[first : first + 513], table, chance, weight)
        total += centred.T @ centred
    return total


@kernel
def _centre(bounds: Array, table: Array, chance: Array, weight: Array) -> Array:
    """Each row less its request's expected row, scaled so that its square is
    the loss's curvature.
    """
    result, mean = (
        np.empty((bounds[-1] - bounds[0], table.shape[1]), np.float32),
        np.empty(table.shape[1], np.float32),
    )
    for n in range(len(bounds) - 1):
        mean[:] = 0
        for row in range(bounds[n], bounds[n + 1]):
            for column in range(len(mean)):
                mean[column] += chance[row] * table[row, column]
        for row in range(bounds[n], bounds[n + 1]):
            scale = np.sqrt(chance[row] * weight[row])
            for column in range(len(mean)):
                result[row - bounds[0], column] = scale * (table[row, column] - mean[column])
    return result


def boost(
    linear: Ranker, names: list[str], examples: Examples, held_out: Examples, trees: int, seed: int
) -> Ranker:
    """The linear ranker plus as many trees as lower the loss on `held_out`."""
    arguments = linear, examples, held_out, trees, seed
    grown = call_in_process(_grow, *arguments) if openmp_runtimes_clash() else _grow(*arguments)
    return with_trees(linear, grown).bind(names)


def _grow(
    linear: Ranker, examples: Examples, held_out: Examples, trees: int, seed: int
) -> list[dict[str, Any]]:
    import lightgbm

    def dataset(part: Examples, reference: Any = None) -> Any:
        table = linear.inputs(part.features)
        scores = table[:, -1] + part.correction
        return lightgbm.Dataset(table, part.wanted, reference, init_score=scores)

    def objective(scores: Array, _: Any) -> tuple[Array, Array]:
        _, slope, chance, weight = softmax_terms(examples.bounds, scores, examples.wanted)
        return slope, weight * chance * (1 - chance)

    def held_out_loss(scores: Array, _: Any) -> tuple[str, float, bool]:
        return "loss", softmax_terms(held_out.bounds, scores, held_out.wanted)[0], False

    parameters = {
        "objective": objective,
        "metric": "None",
        "learning_rate": 0.14,
        "max_depth": _DEPTH,
        "num_leaves": 63,
        "min_sum_hessian_in_leaf": 5,
        "lambda_l2": 30,
        "feature_fraction": 0.3,
        "max_bin": 63,
        "bin_construct_sample_cnt": 30_000,
        "use_missing": False,
        "force_col_wise": True,
        "deterministic": True,
        "seed": seed % 2**31,
        "num_threads": cores(),
        "verbosity": -1,
    }
    training = dataset(examples)
    booster = lightgbm.train(
        parameters,
        training,
        trees,
        valid_sets=[dataset(held_out, training)],
        feval=held_out_loss,
        callbacks=[lightgbm.early_stopping(20, verbose=False)],
    )
    return booster.dump_model()["tree_info"]


def with_trees(linear: Ranker, trees: list[dict[str, Any]]) -> Ranker:
    """LightGBM's trees in the ranker's layout. A leaf above the last level always goes left."""
    inner = 2**_DEPTH - 1
    splits, leaves = (
        np.zeros((len(trees), inner), np.uint32),
        np.zeros((len(trees), inner + 1), np.float32),
    )
    limits = np.full((len(trees), inner), np.inf)
    for index, tree in enumerate(trees):
        pending = [(0, tree["tree_structure"])]
        while pending:
            slot, node = pending.pop()
            if slot >= inner:
                leaves[index, slot - inner] = node["leaf_value"]
            elif "leaf_value" in node:
                pending.append((2 * slot + 1, node))
            else:
                splits[index, slot], limits[index, slot] = node["split_feature"], node["threshold"]
                pending += [(2 * slot + 1, node["left_child"]), (2 * slot + 2, node["right_child"])]
    # Rounded down, a 32-bit threshold divides 32-bit values exactly as the 64-bit one does.
    rounded = limits.astype(np.float32)
    thresholds = np.where(rounded > limits, np.nextafter(rounded, -np.inf), rounded)
    return Ranker(linear.features, linear.weights, splits, thresholds, leaves)
