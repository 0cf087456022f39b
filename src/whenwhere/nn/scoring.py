"""Batch scoring on a GPU."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch

from whenwhere.errors import WhenwhereError
from whenwhere.inference.scorer import Scorer
from whenwhere.inference.scorers.vectors import Vectors
from whenwhere.inference.search.strategy import Search
from whenwhere.nn.loop import choose_device
from whenwhere.util.arrays import Array


def scoring_on(scorer: Scorer, name: str) -> AbstractContextManager[None]:
    device, is_dot = choose_device(name), isinstance(scorer, Vectors) and scorer.link is None
    if name == "cuda" and not is_dot:
        raise WhenwhereError(
            "Only models that score by dot products can use a GPU for that. Use 'cpu'."
        )
    if device.type == "cpu" or not is_dot:
        return nullcontext()
    assert isinstance(scorer, Vectors)
    return accelerated(scorer.search, device)


@contextmanager
def accelerated(search: Search, device: torch.device) -> Iterator[None]:
    """For a while, shortlist on this device.

    The CPU scores each shortlist again, so lists match.
    """
    items = np.flatnonzero(search.trained)
    table = torch.from_numpy(search.vectors[items]).to(device)

    def shortlist(queries: Array, size: int) -> Array:
        scores = torch.tensor(queries, device=device) @ table.T
        return items[scores.topk(min(size, len(items)), sorted=False).indices.cpu().numpy()]

    search.accelerator = shortlist
    try:
        yield
    finally:
        search.accelerator = None
