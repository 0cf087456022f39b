"""The outcome of a comparison, as tables and a verdict."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl

from whenwhere.data.contexts import PERIOD_STARTS
from whenwhere.errors import WhenwhereError
from whenwhere.experiments.records import Records
from whenwhere.experiments.significance import corrected, interval, paired_p
from whenwhere.util.arrays import Array

LEVEL = 0.05
_PERIODS = [
    f"{start:02}-{end:02} h"
    for start, end in zip(PERIOD_STARTS, np.roll(PERIOD_STARTS, -1), strict=True)
]


Label = TypeVar("Label")


def gather_runs(
    records: Records, wanted: dict[Label, list[dict[str, Any]]]
) -> tuple[dict[Label, list[dict[str, Any]]], dict[Label, list[pl.DataFrame]], dict[Label, str]]:
    """By label: the finished runs, their requests, and why any did not finish."""
    runs: dict[Label, list[dict[str, Any]]] = {}
    requests: dict[Label, list[pl.DataFrame]] = {}
    failures = {}
    for label, keys in wanted.items():
        for key in keys:
            run = records.find(key) or {"failure": "It has not been run."}
            if "metrics" in run:
                runs.setdefault(label, []).append(run)
                requests.setdefault(label, []).append(records.table(key))
            else:
                failures[label] = f"Seed {key['seed']}: {run['failure']}"
    if not runs:
        raise WhenwhereError(f"No run has finished. {next(iter(failures.values()))}")
    return runs, requests, failures


@dataclass(frozen=True)
class Comparison:
    """What `whenwhere.compare` returns."""

    study: dict[str, Any]
    runs: dict[str, list[dict[str, Any]]]  # by label, the finished runs
    requests: dict[str, list[pl.DataFrame]]  # each run's requests; the same ones in every run
    failures: dict[str, str]  # by label, why a run did not finish

    @staticmethod
    def load(folder: str | os.PathLike[str]) -> "Comparison":
        """The results in a folder that `compare` wrote. Raises WhenwhereError for any other."""
        records = Records(folder)
        study = records.study()
        if study.get("kind") != "compare":
            raise WhenwhereError(f"{folder} does not hold the results of compare.")
        return Comparison(study, *gather_runs(records, study["runs"]))

    @property
    def asked(self) -> pl.DataFrame:
        return next(iter(self.requests.values()))[0]

    def _ndcg(self, label: str) -> Array:
        return np.stack([table["ndcg"].to_numpy() for table in self.requests[label]])

    @cached_property
    def leaderboard(self) -> pl.DataFrame:
        """Best first. `low` and `high` bound NDCG at 95%. `p` tests a model against the best."""
        users = self.asked["user"].to_numpy()
        labels = sorted(self.runs, key=lambda label: -self._ndcg(label).mean())
        tests = corrected(
            [paired_p(self._ndcg(labels[0]), self._ndcg(label), users) for label in labels[1:]]
        )
        rows = []
        for label, p in zip(labels, [None, *tests], strict=True):
            runs = self.runs[label]
            ndcg, low, high = interval(self._ndcg(label), users)
            row = {
                "model": label,
                "ndcg": ndcg,
                "low": max(low, 0.0),
                "high": min(high, 1.0),
                "p": p,
            }
            row |= {
                name: np.mean([run["metrics"][name] for run in runs])
                for name in runs[0]["metrics"]
                if name != "ndcg"
            }
            row |= {
                "fit_s": np.mean([run["fit"]["fit_seconds"] for run in runs]),
                "request_ms": np.mean([run["request_ms"] for run in runs]),
            }
            rows.append(
                row
                | {
                    "peak_gib": max(run["peak_gib"] or 0 for run in runs) or None,
                    "seeds": len(runs),
                }
            )
        return pl.DataFrame(rows, schema_overrides={"p": pl.Float64, "peak_gib": pl.Float64})

    @property
    def verdict(self) -> str:
        """Which model won and how surely, what it costs, and which did not finish."""
        best, *others = self.leaderboard.to_dicts()
        cost = (
            f"{best['model']} takes {_rounded(best['fit_s'])} s to fit and "
            f"{_rounded(best['request_ms'])} ms per request"
        )
        if others:
            cost += (
                f", against {_rounded(others[0]['fit_s'])} s and "
                f"{_rounded(others[0]['request_ms'])} ms for {others[0]['model']}"
            )
        sentences = [self._winner(best, others)]
        if missing := [label for label in self.failures if label not in self.runs]:
            sentences.append(f"{' and '.join(missing)} did not finish, and could not be compared.")
        if partial := [label for label in self.failures if label in self.runs]:
            sentences.append(f"Some seeds of {' and '.join(partial)} did not finish.")
        return " ".join([*sentences, f"{cost}."])

    def _winner(self, best: dict[str, Any], others: list[dict[str, Any]]) -> str:
        score = f"NDCG@{self.study['protocol']['k']} of {best['ndcg']:.3f}"
        if not others:
            return f"Only {best['model']} finished, with an {score}."
        all_finished = self.failures.keys() <= self.runs.keys()
        among = "" if all_finished else " of the models that finished"
        if tied := [other["model"] for other in others if other["p"] >= LEVEL]:
            return (
                f"{best['model']} scores highest{among}, with an {score}, but this test cannot "
                f"tell it from {' or '.join(tied)}."
            )
        rivals = "every other model" if all_finished else "the rest of them"
        return (
            f"{best['model']} is the best{among}, with an {score} against {others[0]['ndcg']:.3f} "
            f"for {others[0]['model']}, and its lead over {rivals} is significant."
        )

    @cached_property
    def breakdown(self) -> pl.DataFrame:
        """NDCG within groups of requests: `by`, `group`, `requests`, `model`, `ndcg`."""
        asked = {
            name: self.asked[name].to_numpy()
            for name in ("repeat_share", "activity", "popularity", "period")
        }
        groupings = {
            "Repeat or new item": (["new", "repeat"], asked["repeat_share"] > 0.5),
            "Cold users": (["no earlier events", "some"], asked["activity"] > 0),
            "User activity (earlier events)": _thirds(asked["activity"]),
            "Item popularity (events)": _thirds(asked["popularity"]),
            "Period of day": (_PERIODS, asked["period"]),
        }
        rows = [
            (
                by,
                name,
                int((group == code).sum()),
                label,
                float(self._ndcg(label)[:, group == code].mean()),
            )
            for by, (names, group) in groupings.items()
            for code, name in enumerate(names)
            if (group == code).any()
            for label in self.leaderboard["model"]
        ]
        return pl.DataFrame(rows, ["by", "group", "requests", "model", "ndcg"], orient="row")

    def __repr__(self) -> str:
        return f"{self.verdict}\n{self.leaderboard}"


def _rounded(cost: float) -> str:
    return f"{cost:,.0f}" if cost >= 10 else f"{cost:.2g}" if cost >= 0.01 else "under 0.01"


def _thirds(values: Array) -> tuple[list[str], Array]:
    """The names of up to three groups of about equal size, and each value's group."""
    cuts = np.unique(np.ceil(np.quantile(values, [1 / 3, 2 / 3])))
    names = [f"up to {cuts[0]:,.0f}", f"up to {cuts[-1]:,.0f}"][: len(cuts)]
    return [*names, f"over {cuts[-1]:,.0f}"], np.searchsorted(cuts, values)
