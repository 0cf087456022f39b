"""A symmetric graph whose edge weights change from step to step, and may be learnt."""

import warnings
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from whenwhere.graphs.bipartite import adjacency
from whenwhere.nn.operators import weighted_sums


class EdgeGraph(nn.Module):
    """Each link of a users x items matrix is two edges, one each way, sorted by `row`.

    `spread` and `dots` are each other's gradients, so neither makes an (edges, d) tensor.
    """

    indptr: Tensor
    row: Tensor
    column: Tensor
    mirror: Tensor  # the edge that goes the other way

    def __init__(self, matrix: sparse.csr_array) -> None:
        super().__init__()
        graph = adjacency(matrix).sorted_indices()
        row = np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))
        arrays = {"indptr": graph.indptr, "row": row, "column": graph.indices}
        for name, array in (arrays | {"mirror": np.argsort(graph.indices, kind="stable")}).items():
            self.register_buffer(name, torch.from_numpy(array.astype(np.int32)))

    def spread(self, weights: Tensor, vectors: Tensor, symmetric: bool = False) -> Tensor:
        """weights (edges,), vectors (nodes, d) -> each node's weighted sum of its neighbours."""
        result: Tensor = _Spread.apply(weights, vectors, self, symmetric)  # type: ignore[no-untyped-call]
        return result

    def dots(self, own: Tensor, others: Tensor) -> Tensor:
        """(edges,): own[row] . others[column]."""
        result: Tensor = _Dots.apply(own, others, self)  # type: ignore[no-untyped-call]
        return result

    def propagate(self, weights: Tensor, vectors: Tensor) -> Tensor:
        """`spread`, with each edge divided by the root of its two ends' total weights."""
        total = torch.segment_reduce(weights, "sum", offsets=self.indptr)
        scale = total.clamp_min(1e-6).rsqrt()[:, None]
        return self.spread(weights, vectors * scale) * scale

    def mirrored(self, weights: Tensor) -> Tensor:
        return weights.index_select(0, self.mirror)


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weights: Tensor, vectors: Tensor, graph: EdgeGraph, symmetric: bool
    ) -> Tensor:
        ctx.save_for_backward(weights, vectors)
        ctx.graph, ctx.symmetric = graph, symmetric
        return weighted_sums(graph.indptr, graph.column, weights, vectors)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, None, None]:
        (weights, vectors), graph = ctx.saved_tensors, ctx.graph
        for_weights = graph.dots(gradients[0], vectors) if ctx.needs_input_grad[0] else None
        backwards = weights if ctx.symmetric else graph.mirrored(weights)
        return for_weights, graph.spread(backwards, gradients[0]), None, None


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, others: Tensor, graph: EdgeGraph) -> Tensor:
        ctx.save_for_backward(own, others)
        ctx.graph = graph
        with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
            pattern = torch.sparse_csr_tensor(
                graph.indptr, graph.column, own.new_zeros(len(graph.column)), (len(own),) * 2
            )
        return torch.sparse.sampled_addmm(pattern, own, others.contiguous().T).values().clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        own, others = ctx.saved_tensors
        graph, weights = ctx.graph, gradients[0]
        return graph.spread(weights, others), graph.spread(graph.mirrored(weights), own), None
