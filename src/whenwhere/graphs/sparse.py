"""A sparse matrix that compiled code can read and a model file can hold, without SciPy."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel
from whenwhere.util.threads import in_blocks

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Sparse(NamedTuple):
    """Compressed rows."""

    indptr: Array
    indices: Array
    data: Array
    n_columns: int

    @staticmethod
    def of(matrix: Any) -> "Sparse":
        rows = matrix.tocsr()
        return Sparse(
            rows.indptr.astype(np.int64),
            rows.indices.astype(np.int32, copy=False),
            rows.data.astype(np.float32, copy=False),
            int(rows.shape[1]),
        )

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    def scipy(self) -> "csr_array":
        from scipy.sparse import csr_array

        return csr_array(
            (self.data, self.indices, self.indptr), shape=(self.n_rows, self.n_columns)
        )

    def is_sound(self) -> bool:
        """Whether compiled code, which checks no index, may read it."""
        return bool(
            self.indptr[0] == 0
            and self.indptr[-1] == len(self.indices) == len(self.data)
            and (np.diff(self.indptr) >= 0).all()
            and self.indices.min(initial=0) >= 0
            and self.indices.max(initial=-1) < self.n_columns
        )

    def times(self, dense: Array, threads: bool = True) -> Array:
        """This matrix times a dense float32 one."""
        dense = np.ascontiguousarray(dense, np.float32)
        assert len(dense) >= self.n_columns
        result = np.zeros((self.n_rows, dense.shape[1]), np.float32)
        if dense.shape[1] == 1:
            _multiply_vector(self, dense.ravel(), result.ravel())
            return result
        small = not threads or len(self.data) * dense.shape[1] < 2**22
        block = self.n_rows if small else self.n_rows // 16 + 1
        in_blocks(
            lambda start, stop: _multiply(self, dense, result, start, stop), self.n_rows, block
        )
        return result


@kernel
def _multiply(matrix: Sparse, dense: Array, result: Array, start: int, stop: int) -> None:
    indices, data, width = matrix.indices, matrix.data, dense.shape[1]
    for row in range(start, stop):
        total, entry, end = result[row], matrix.indptr[row], matrix.indptr[row + 1]
        # Four entries at a time: the running total is loaded and stored a quarter as often.
        while entry + 4 <= end:
            a, b = dense[indices[entry]], dense[indices[entry + 1]]
            c, d = dense[indices[entry + 2]], dense[indices[entry + 3]]
            wa, wb, wc, wd = data[entry], data[entry + 1], data[entry + 2], data[entry + 3]
            for column in range(width):
                total[column] += wa * a[column] + wb * b[column] + wc * c[column] + wd * d[column]
            entry += 4
        for last in range(entry, end):
            a, wa = dense[indices[last]], data[last]
            for column in range(width):
                total[column] += wa * a[column]


@kernel
def _multiply_vector(matrix: Sparse, vector: Array, result: Array) -> None:
    indices, data = matrix.indices.view(np.uint32), matrix.data
    for row in range(len(result)):
        total = np.float32(0)
        for entry in range(np.uint64(matrix.indptr[row]), np.uint64(matrix.indptr[row + 1])):
            total += data[entry] * vector[indices[entry]]
        result[row] = total
