"""A paper's results as sections of a report, and its claims as judged by them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from whenwhere.data.events import Events
from whenwhere.errors import WhenwhereError
from whenwhere.experiments.papers.plan import WHOLE, Entry
from whenwhere.experiments.protocol import Prepared
from whenwhere.experiments.records import Records
from whenwhere.experiments.results import LEVEL, gather_runs
from whenwhere.experiments.significance import paired_p
from whenwhere.util.arrays import Array

HOLDS, FAILS, UNTESTED = "holds", "does not hold", "could not be tested"


class Plot(NamedTuple):
    x: str
    y: str
    series: dict[str, list[list[float]]]  # x and y values; for dots, perhaps also their sizes
    dots: bool = False


class Section(NamedTuple):
    title: str
    note: str
    rows: list[list[str]] = []  # a header first
    plots: list[Plot] = []


class Claim(NamedTuple):
    text: str
    verdict: str
    evidence: str


class Paper(ABC):
    title: ClassVar[str]
    method: ClassVar[str]

    @staticmethod
    @abstractmethod
    def entries() -> list[Entry]: ...

    @staticmethod
    @abstractmethod
    def prepare(events: Events) -> dict[str, Prepared]:
        """The log's forms, by the names that entries use."""

    @staticmethod
    def figures(events: Events, traces: bool) -> dict[str, list[Plot]]:
        """Plots of the log itself."""
        return {}

    @staticmethod
    @abstractmethod
    def sections(found: "Reproduction") -> list[Section]: ...

    @staticmethod
    @abstractmethod
    def claims(found: "Reproduction") -> list[Claim]: ...


@dataclass(frozen=True)
class Reproduction:
    """What `whenwhere.reproduce` returns. Runs are filed by (form of the log, label)."""

    paper: type[Paper]
    study: dict[str, Any]
    runs: dict[tuple[str, str], list[dict[str, Any]]]
    requests: dict[tuple[str, str], list[Any]]
    failures: dict[tuple[str, str], str]

    @staticmethod
    def of(records: Records, paper: type[Paper]) -> "Reproduction":
        study = records.study()
        wanted = {
            (data, label): keys
            for data, theirs in study["runs"].items()
            for label, keys in theirs.items()
        }
        if not wanted:
            raise WhenwhereError("This study stopped while tuning. Run it again to go on.")
        return Reproduction(paper, study, *gather_runs(records, wanted))

    @cached_property
    def sections(self) -> list[Section]:
        return self.paper.sections(self)

    @cached_property
    def claims(self) -> list[Claim]:
        claims = self.paper.claims(self)
        if not self.study["quick"]:
            return claims
        return [c if c.verdict == UNTESTED else c._replace(verdict=_QUICK) for c in claims]

    def __repr__(self) -> str:
        return "\n".join(
            f"{claim.text}: {claim.verdict}. {claim.evidence}" for claim in self.claims
        )

    def mean(self, label: str, metric: str, data: str = WHOLE) -> float:
        """Over seeds; NaN if it was not measured."""
        runs = self.runs.get((data, label), [{"metrics": {}}])
        return float(np.mean([run["metrics"].get(metric, np.nan) for run in runs]))

    def cells(self, label: str, metrics: Sequence[str], data: str = WHOLE) -> list[str]:
        return [f"{self.mean(label, metric, data):.4f}".replace("nan", "-") for metric in metrics]

    def setting(self, label: str, name: str) -> Any:
        return self.study["runs"][WHOLE][label][0]["settings"].get(name, "-")

    def ahead(
        self,
        text: str,
        winners: Sequence[str],
        losers: Sequence[str],
        metric: str = "ndcg",
        data: tuple[str, str] = (WHOLE, WHOLE),
    ) -> Claim:
        """It holds if every winner is significantly ahead of every loser, in a paired test per
        user.

        All the tests must pass, so they need no correction for their number.
        """
        sign, tests = -1 if metric == "rmse" else 1, []
        for pair in ((winner, loser) for winner in winners for loser in losers):
            one, other = (
                self.mean(label, metric, form) for label, form in zip(pair, data, strict=True)
            )
            if np.isnan(one - other):
                return Claim(text, UNTESTED, f"{pair[int(np.isnan(other))]} has no such result.")
            (ours, users), (theirs, _) = (
                self._values(key, metric) for key in zip(data, pair, strict=True)
            )
            if (users == users[0]).all():
                return Claim(text, UNTESTED, "A paired test needs more than one user.")
            lead = sign * (one - other)
            p = paired_p(ours, theirs, users)
            passed = lead > 0 and sign * (ours.mean() - theirs.mean()) > 0 and p < LEVEL
            rival = pair[1] if data[0] == data[1] else data[1]
            shown = f"{pair[0]} {one:.4f}, {rival} {other:.4f}, " + (
                "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
            )
            tests.append((passed, lead, f"{_NAMES[metric]}: {shown}"))
        passed, _, evidence = min(tests)
        return Claim(text, HOLDS if passed else FAILS, evidence)

    def _values(self, key: tuple[str, str], metric: str) -> tuple[Array, Array]:
        """(seeds, units) values, and the user of each unit."""
        if metric == "rmse":
            values = np.array([run["user_errors"] for run in self.runs[key]])
            return values, np.arange(values.shape[1])
        tables = self.requests[key]
        return np.stack([table[metric].to_numpy() for table in tables]), tables[0][
            "user"
        ].to_numpy()


_QUICK = "no verdict from a quick run"
_NAMES = {"ndcg": "NDCG", "f1": "F1", "rmse": "RMSE"}
