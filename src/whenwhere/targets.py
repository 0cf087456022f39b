"""What a regression on counts aims at, for training and for MAE and RMSE."""

import numpy as np

from whenwhere.arrays import Array

ZEROS = 4  # items drawn as unused for each used one


def count_target(counts: Array, largest: float) -> Array:
    """log(1 + count), scaled so that the largest count in training is 1."""
    return np.minimum(np.log1p(counts) / np.log1p(largest), 1).astype(np.float32)
