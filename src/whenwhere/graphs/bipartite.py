"""The graph of users and items, and its spectrum."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from whenwhere.data.log import Log
from whenwhere.graphs.sparse import Sparse
from whenwhere.util.arrays import Array


class Edges(NamedTuple):
    """One edge per distinct (user, item) pair, at its latest time, sorted by user and item."""

    user: Array
    item: Array
    time: Array
    n_users: int
    n_items: int

    @staticmethod
    def of(log: Log, n_users: int, n_items: int) -> "Edges":
        pairs = log.user.astype(np.int64) << 32 | log.item
        order = np.argsort(pairs)
        first = np.flatnonzero(np.diff(pairs[order], prepend=-1))
        rows, time = order[first], np.maximum.reduceat(log.time[order], first)
        return Edges(log.user[rows], log.item[rows], time, n_users, n_items)

    def users_per_item(self) -> float:
        return float(len(self.item) / np.count_nonzero(np.bincount(self.item)))

    def matrix(self) -> sparse.csr_array:
        ones = np.ones(len(self.user), np.float32)
        return sparse.csr_array((ones, (self.user, self.item)), shape=(self.n_users, self.n_items))


def inverse_power(degree: Array, power: float) -> Array:
    """degree^-power, and 0 for nodes without edges."""
    return np.where(degree > 0, np.maximum(degree, 1e-9) ** -power, 0).astype(np.float32)


def normalised(
    matrix: sparse.csr_array, rows: float = 0.5, columns: float = 0.5
) -> sparse.csr_array:
    """Du^-rows R Di^-columns."""
    result = matrix.astype(np.float32)
    result.data *= np.repeat(inverse_power(matrix.sum(axis=1), rows), np.diff(matrix.indptr))
    result.data *= inverse_power(matrix.sum(axis=0), columns)[matrix.indices]
    return result


def adjacency(matrix: sparse.csr_array) -> sparse.csr_array:
    """The symmetric matrix over all nodes, users first."""
    return sparse.block_array([[None, matrix], [matrix.T, None]], format="csr")


def truncated_svd(
    matrix: sparse.csr_array, rank: int, rng: np.random.Generator, passes: int = 6
) -> tuple[Array, Array, Array]:
    """(U, s, V) with matrix ~ U diag(s) V^T, for a matrix whose norm is about 1 or less.

    Randomised subspace iteration. Directions past the matrix's own rank come back as zeros.
    """
    forward, backward = Sparse.of(matrix), Sparse.of(matrix.T)
    basis = rng.standard_normal((matrix.shape[1], min(rank + 16, *matrix.shape)), np.float32)
    for _ in range(passes):
        product = backward.times(forward.times(basis))
        basis = product @ _whitening(product)[0]
    left = forward.times(basis)
    rotation, values = _whitening(left)
    keep = ((0, 0), (0, max(rank - len(values), 0)))
    return (
        np.pad(left @ rotation[:, :rank], keep),
        np.pad(values[:rank], keep[1]),
        np.pad(basis @ (rotation * values)[:, :rank], keep),
    )


def _whitening(tall: Array) -> tuple[Array, Array]:
    """W such that `tall @ W` is orthonormal, and the singular values, largest first.

    Going through the small Gram matrix is several times faster than a QR factorisation.
    """
    squares, vectors = np.linalg.eigh((tall.T @ tall).astype(np.float64))
    squares = np.where(squares > 1e-6 * squares[-1], squares, 0)[::-1]
    values = np.sqrt(squares).astype(np.float32)
    return (vectors[:, ::-1] * inverse_power(values, 1)).astype(np.float32), values
