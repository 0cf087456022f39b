"""Baselines that only count."""

from collections.abc import Iterator

from whenwhere.inference.scorer import Scorer
from whenwhere.inference.scorers.counting import OwnCounts, Popularity
from whenwhere.model import Dataset, Model, Run


class Popular(Model):
    """The items with the most events, for everyone."""

    name = "popular"
    is_random = False

    def fit(self, data: Dataset, run: Run) -> Iterator[Scorer]:
        yield Popularity()


class MostUsed(Model):
    """Each user's own most used items, then popular ones."""

    name = "most-used"
    is_random = False

    def fit(self, data: Dataset, run: Run) -> Iterator[Scorer]:
        yield OwnCounts()
