"""Losses over user and item vectors."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from whenwhere.nn.operators import SparseProduct
from whenwhere.training.targets import ZEROS

_BLOCK_CELLS = 2**19  # logits at a time: small enough to stay in the processor's cache

# Each of these takes scores (..., batch, 1 + drawn), the used item's first, and its target
# (batch,).


def bpr(scores: Tensor, _: Tensor) -> Tensor:
    """Mean of -ln sigmoid(used - drawn)."""
    return nn.functional.softplus(scores[..., 1:] - scores[..., :1]).mean()


def logistic(scores: Tensor, _: Tensor) -> Tensor:
    """Cross-entropy, with the used item as 1 and the drawn ones as 0."""
    return nn.functional.softplus(torch.cat([-scores[..., :1], scores[..., 1:]], dim=-1)).mean()


def squared(scores: Tensor, target: Tensor) -> Tensor:
    """IMGC-GNN's eq. 24, with the drawn items as zeros."""
    return (scores - nn.functional.pad(target[:, None], (0, scores.shape[-1] - 1))).square().mean()


def sampled_softmax(scores: Tensor, _: Tensor) -> Tensor:
    return -scores.log_softmax(dim=-1)[..., 0].mean()


# By name: the loss, and how many unused items it draws for each used one.
SAMPLED = {
    "bpr": (bpr, 1),
    "logistic": (logistic, 4),
    "squared": (squared, ZEROS),
    "softmax": (sampled_softmax, 15),
}


class SoftmaxLoss(nn.Module):
    """Mean over all edges (u, i) of ln sum_j exp(u.j) - u.i.

    The first term depends on the user alone, so it is computed once per user and not per edge. Each
    block of users draws its own `negatives` items j; with that many items or fewer it is exact.
    """

    shares: Tensor
    candidates: Tensor

    def __init__(self, matrix: sparse.csr_array, negatives: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.positives = SparseProduct(matrix / matrix.nnz)
        self.register_buffer(
            "shares", torch.tensor(np.diff(matrix.indptr) / matrix.nnz, dtype=torch.float32)
        )
        self.register_buffer("candidates", torch.from_numpy(np.flatnonzero(matrix.sum(axis=0))))
        self.negatives, self.rng = min(negatives, len(self.candidates)), rng

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        partition: Tensor = _LogPartition.apply(users, items, self)  # type: ignore[no-untyped-call]
        return partition - torch.dot(users.flatten(), self.positives(items).flatten())

    def draw(self) -> Tensor:
        if self.negatives == len(self.candidates):
            return self.candidates
        return self.candidates[self.rng.choice(len(self.candidates), self.negatives, replace=False)]


class _LogPartition(torch.autograd.Function):
    """Finds the gradients along with the value, so that no block of logits outlives its turn."""

    @staticmethod
    def forward(ctx: Any, users: Tensor, items: Tensor, loss: SoftmaxLoss) -> Tensor:
        on_cpu = users.device.type == "cpu"
        block = max(256, _BLOCK_CELLS // loss.negatives) if on_cpu else 4096
        total, for_users, for_items = (
            users.new_zeros(()),
            torch.empty_like(users),
            torch.zeros_like(items),
        )
        room = users.new_empty((min(block, len(users)), loss.negatives))
        for start in range(0, len(users), block):
            rows, drawn = slice(start, start + block), loss.draw()
            some, others = users[rows], items.index_select(0, drawn)
            logits = torch.mm(some, others.T, out=room[: len(some)])
            first = logits[:, 0].clone()
            chances = torch.softmax(logits, dim=1, out=logits)
            # softmax(x)_0 = exp(x_0) / sum_j exp(x_j) gives the sum without a second pass.
            total += loss.shares[rows] @ (first - chances[:, 0].clamp_min(1e-38).log())
            torch.mm(chances, others, out=for_users[rows])
            for_items.index_add_(0, drawn, chances.T @ (some * loss.shares[rows, None]))
        ctx.save_for_backward(for_users.mul_(loss.shares[:, None]), for_items)
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        for_users, for_items = ctx.saved_tensors
        return gradients[0] * for_users, gradients[0] * for_items, None
