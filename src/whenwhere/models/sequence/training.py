"""The training loop of `sequence`, made for a processor's few cores.

Each step's batch is cut into parts, and each part runs forward and backward on one thread. That
scales better than threads within such small products, and the result does not depend on the cores.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from whenwhere.errors import WhenwhereError
from whenwhere.models.sequence.batches import Batch, Examples
from whenwhere.models.sequence.inputs import summed
from whenwhere.models.sequence.network import Operations, forward
from whenwhere.models.sequence.optimisers import NetworkOptimiser, RowOptimiser
from whenwhere.util.arrays import Array
from whenwhere.util.resources import cores

_MATRICES = {"attention", "feed", "pointer"}
_CENTRING = 0.02  # the weight of the loss that keeps each position's total near 1


class Recipe(NamedTuple):
    steps: int
    lr: float
    weight_lr: float
    decay: float
    weight_decay: float
    dropout: float
    repeats: bool  # whether lists will hold items that their user has had
    seed: int


class Gradients(NamedTuple):
    loss: float
    weights: dict[str, Tensor]
    table: list[tuple[Array, Array]]  # rows that were summed, and the gradients of the sums


def fastest_dtype() -> torch.dtype:
    """bfloat16 where the processor multiplies it natively. Elsewhere it is far slower."""
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def operations(dtype: torch.dtype, dropout: Callable[[Tensor], Tensor]) -> Operations:
    return Operations(
        array=lambda x: torch.from_numpy(x).to(dtype),
        norm=lambda x: functional.layer_norm(x, x.shape[-1:]),
        softmax=lambda x: x.softmax(-1),
        silu=functional.silu,
        shift=lambda x: x.roll(1, 1),
        dropout=dropout,
    )


class Trainer:
    """Changes `table` and `weights` in place."""

    def __init__(
        self,
        examples: Examples,
        table: Array,
        weights: dict[str, Array],
        priors: Array,
        recipe: Recipe,
    ) -> None:
        self._examples, self._table, self._recipe = examples, table, recipe
        self._weights = {name: torch.from_numpy(array) for name, array in weights.items()}
        self._priors, self._dtype = priors, fastest_dtype()
        self._masks = torch.empty(0)

    def train(self, batches: Iterator[Array], report: Callable[[float], None]) -> None:
        """`batches` yields (parts, sequences, length) rows of events."""
        recipe = self._recipe
        done = (np.arange(recipe.steps) + 0.5) / recipe.steps
        pace = np.minimum(np.minimum(done / 0.03, 1), (1 - done) / 0.8)
        embeddings = RowOptimiser(self._table, recipe.lr * pace, recipe.decay)
        network = NetworkOptimiser(self._weights, _MATRICES, recipe.weight_decay, self._dtype)
        with _single_threads() as pool:
            for step, rows in zip(range(recipe.steps), batches, strict=False):
                if step == 0:
                    self._draw_masks(rows[0].size * self._table.shape[1])
                rngs = np.random.default_rng([recipe.seed, step]).spawn(len(rows))
                parts = list(pool(self.gradients, rows, rngs))
                if not np.isfinite([part.loss for part in parts]).all():
                    raise WhenwhereError(
                        f"Training sequence diverged in step {step + 1}. Lower the learning rates "
                        f"(lr={recipe.lr:g}, weight_lr={recipe.weight_lr:g})."
                    )
                totals = parts[0].weights
                for part in parts:
                    for summed_rows, gradients in part.table:
                        embeddings.add(summed_rows, gradients)
                    if part is not parts[0]:
                        totals = {name: totals[name] + part.weights[name] for name in totals}
                embeddings.step()
                network.step(totals, recipe.weight_lr * pace[step])
                report((step + 1) / recipe.steps)
        embeddings.finish()

    def _draw_masks(self, size: int) -> None:
        """Drawing a dropout mask costs more than a layer, so masks are cut from one long one."""
        kept = 1 - self._recipe.dropout
        drawn = np.random.default_rng(self._recipe.seed).random(4 * size, np.float32)
        self._masks = torch.from_numpy((drawn < kept) / kept).to(self._dtype)

    def gradients(self, rows: Array, rng: np.random.Generator) -> Gradients:
        examples, dtype = self._examples, self._dtype
        batch, items = examples.batch(rows, rng), examples.log.item

        def dropout(x: Tensor) -> Tensor:
            start = int(rng.integers(len(self._masks) - x.numel()))
            return x * self._masks[start : start + x.numel()].view_as(x)

        sums = [
            np.hstack([batch.features, examples.item_rows[items[batch.rows]]]),
            examples.item_rows[items[batch.rows + 1]],
            examples.item_rows[batch.rivals],
        ]
        vectors = [torch.from_numpy(summed(self._table, some)).to(dtype) for some in sums]
        weights = {name: weight.detach().to(dtype) for name, weight in self._weights.items()}
        leaves = [leaf.requires_grad_() for leaf in (*vectors, *weights.values())]
        with torch.enable_grad():
            loss = self._loss(operations(dtype, dropout), weights, batch, *vectors)
        found = [gradient.float() for gradient in torch.autograd.grad(loss, leaves)]
        return Gradients(
            loss.item(),
            dict(zip(weights, found[3:], strict=True)),
            [(some, part.contiguous().numpy()) for some, part in zip(sums, found, strict=False)],
        )

    def _loss(
        self,
        ops: Operations,
        weights: dict[str, Tensor],
        batch: Batch,
        x: Tensor,
        targets: Tensor,
        rivals: Tensor,
    ) -> Tensor:
        """Cross-entropy, with the sum over the catalogue estimated from the rivals."""
        examples, shape = self._examples, batch.depth.shape
        own, wanted = examples.log.item[batch.rows], examples.log.item[batch.rows + 1]
        queries, pointers, habits = forward(ops, weights, x.view(*shape, -1), batch.depth)
        queries = queries.flatten(0, 1)
        right = ((queries * targets).float().sum(1) + torch.from_numpy(self._priors[wanted])).exp()
        total = right + RivalSum.apply(  # type: ignore[no-untyped-call]
            queries,
            rivals,
            ops.array(np.exp(self._priors[batch.rivals]) * batch.rival_weights),
            lambda table: examples.strike(table, batch, self._recipe.repeats),
        )
        if pointers is not None:
            matches = wanted.reshape(*shape, 1) == own.reshape(shape[0], 1, -1)
            # exp is slow where it underflows, as it would for every hidden position.
            pointed, habit = pointers.clamp(min=-60).exp(), habits.float().exp().flatten()
            total = total + pointed.sum(2).flatten() + habit
            right = right + (pointed * ops.array(matches.astype(np.float32))).sum(2).flatten()
            right = right + habit * torch.from_numpy(examples.habit_shares(batch))
        log_total = total.log()
        losses = log_total - (right + 1e-30).log() + _CENTRING * log_total.square()
        return (losses * torch.from_numpy(batch.weights)).mean()


class RivalSum(torch.autograd.Function):
    """exp(queries @ rivals.T) @ weights, less the entries that `strike` zeroes.

    The table of positions x rivals is the largest in training. Autograd would make five of them,
    and this makes one.
    """

    @staticmethod
    def forward(
        context: Any,
        queries: Tensor,
        rivals: Tensor,
        weights: Tensor,
        strike: Callable[[Array], None],
    ) -> Tensor:
        table = (queries @ rivals.T).exp_()
        strike(table.view(torch.int16 if table.itemsize == 2 else torch.int32).numpy())
        context.save_for_backward(queries, rivals, weights, table)
        return (table @ weights).float()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        queries, rivals, weights, table = context.saved_tensors
        gradient, weights = gradient.to(table.dtype)[:, None], weights[:, None]
        for_queries = table @ (rivals * weights) * gradient
        return for_queries, ((queries * gradient).T @ table).T * weights, None, None


@contextmanager
def _single_threads() -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` over the cores that PyTorch may use, while it keeps each operation on one thread."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with ThreadPoolExecutor(min(before, cores())) as pool:
            yield map if before == 1 else pool.map
    finally:
        torch.set_num_threads(before)
