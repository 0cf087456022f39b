"""Fixed sparse matrices as differentiable operations."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from whenwhere.arrays import Array


class _Rows(nn.Module):
    """Sparse times dense through `embedding_bag`, several times faster than `torch.sparse`."""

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
        # Detached, or PyTorch also builds indexes for a backward pass of its own.
        return nn.functional.embedding_bag(
            self.indices,
            dense.detach().contiguous(),
            self.indptr,
            mode="sum",
            per_sample_weights=self.data,
            include_last_offset=True,
        )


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


class _GatheredDots(torch.autograd.Function):
    """Both gradients are sparse products, so neither needs a (batch, candidates, d) tensor."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, table: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(queries, table, rows)
        blocks = zip(queries.split(256), rows.split(256), strict=True)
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


def as_array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy()
