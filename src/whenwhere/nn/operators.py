"""Fixed sparse matrices as differentiable operations."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from whenwhere.graphs.bipartite import Edges, adjacency, normalised
from whenwhere.util.arrays import Array


def weighted_sums(indptr: Tensor, indices: Tensor, weights: Tensor, dense: Tensor) -> Tensor:
    """Sparse times dense through `embedding_bag`, several times faster than `torch.sparse`."""
    # Detached, or PyTorch also builds indexes for a backward pass of its own.
    return nn.functional.embedding_bag(
        indices,
        dense.detach().contiguous(),
        indptr,
        mode="sum",
        per_sample_weights=weights.detach().contiguous(),
        include_last_offset=True,
    )


class _Rows(nn.Module):
    indptr: Tensor
    indices: Tensor
    data: Tensor

    def __init__(self, matrix: Any) -> None:
        super().__init__()
        rows = matrix.tocsr()
        index = np.int32 if rows.nnz < 2**31 else np.int64
        self.register_buffer("indptr", torch.from_numpy(rows.indptr.astype(index)))
        self.register_buffer("indices", torch.from_numpy(rows.indices.astype(index)))
        self.register_buffer("data", torch.from_numpy(rows.data.astype(np.float32)))

    def forward(self, dense: Tensor) -> Tensor:
        return weighted_sums(self.indptr, self.indices, self.data, dense)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: _Rows, transpose: _Rows) -> Any:
        ctx.transpose = transpose
        return matrix(dense)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose(gradients[0]), None, None


class SparseProduct(nn.Module):
    """x (columns, d) -> matrix @ x (rows, d)."""

    def __init__(self, matrix: Any, symmetric: bool = False) -> None:
        super().__init__()
        self.matrix = _Rows(matrix)
        self.transpose = self.matrix if symmetric else _Rows(matrix.T)

    def forward(self, dense: Tensor) -> Tensor:
        result: Tensor = _Product.apply(dense, self.matrix, self.transpose)  # type: ignore[no-untyped-call]
        return result


def propagation(edges: Edges) -> SparseProduct:
    """e_v -> the sum over neighbours w of e_w / sqrt(deg(v) deg(w))."""
    return SparseProduct(adjacency(normalised(edges.matrix())), symmetric=True)


class _GatheredDots(torch.autograd.Function):
    """Both gradients are sparse products, so neither needs a (batch, candidates, d) tensor."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, table: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(queries, table, rows)
        # On a CPU, few enough at a time that their gathered rows stay in its cache.
        block = 2**18 // table.shape[1] // rows.shape[1] + 1 if table.is_cpu else len(rows)
        blocks = zip(queries.split(block), rows.split(block), strict=True)
        return torch.cat(
            [
                (nn.functional.embedding(some, table) * query[:, None]).sum(2)
                for query, some in blocks
            ]
        )

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, table, rows = (tensor.detach() for tensor in ctx.saved_tensors)
        weights, bag = gradients[0].contiguous(), nn.functional.embedding_bag
        by_row, order = rows.flatten().sort(stable=True)
        starts = torch.searchsorted(by_row, torch.arange(len(table), device=rows.device))
        return (
            bag(rows, table, mode="sum", per_sample_weights=weights),
            bag(
                order // rows.shape[1],
                queries,
                starts,
                mode="sum",
                per_sample_weights=weights.flatten()[order],
            ),
            None,
        )


def gathered_dots(queries: Tensor, table: Tensor, rows: Tensor) -> Tensor:
    """(batch, candidates): each query (batch, d) against its own rows of a table."""
    result: Tensor = _GatheredDots.apply(queries, table, rows)  # type: ignore[no-untyped-call]
    return result


def take(table: Tensor, rows: Tensor) -> Tensor:
    """`table[rows]`, with a faster gradient."""
    return table.index_select(0, rows.flatten()).view(*rows.shape, -1)


def with_bias(layer: Any) -> Array:
    """A linear layer as (inputs + 1, outputs), its bias last."""
    # In a model file's order, or kernels would be compiled again for a loaded model.
    return np.ascontiguousarray(np.vstack([as_array(layer.weight).T, as_array(layer.bias)]))


def near_identity(dim: int, gain: float = 1.0) -> nn.Linear:
    """A layer that starts by passing its input on, so that a good start is not scrambled."""
    layer = nn.Linear(dim, dim)
    with torch.no_grad():
        layer.weight.mul_(0.1).add_(gain * torch.eye(dim))
        layer.bias.zero_()
    return layer


def as_array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy()
