"""What a paper's study runs, and how one run is made and measured."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from whenwhere.experiments.comparison import recorded
from whenwhere.experiments.count_errors import errors_of
from whenwhere.experiments.protocol import Prepared
from whenwhere.model import Model, Run
from whenwhere.models import configure, model_class

WHOLE = "whole"  # the name of the log as the paper splits it, beside its thinned or shuffled forms
CUTOFFS = (1, 2, 3, 5, 10)
_FACTORS = (1, 2, 1 / 2, 4, 1 / 4, 8, 1 / 8)


class Entry(NamedTuple):
    label: str
    model: str
    recipe: dict[str, Any] = {}  # the user's settings override these
    own: dict[str, Any] = {}  # these make the entry what it is, so they override the user's
    like: str | None = None  # the entry whose tuning it takes over; None if it is tuned itself
    data: str = WHOLE

    @property
    def key(self) -> tuple[str, str]:
        return self.data, self.label

    def configured(self, changes: Mapping[str, Any]) -> Model:
        """With those of the user's settings that the model has."""
        kind = model_class(self.model)
        given = {name: value for name, value in changes.items() if name in kind.model_fields}
        # A preset that the user names replaces the recipe, but for a loss that the study needs.
        replaced = {*kind.presets.get(given.get("preset", ""), {})} - {"loss"}
        recipe = {name: value for name, value in self.recipe.items() if name not in replaced}
        return configure(self.model, recipe | given | self.own)

    def variant(self, label: str, **own: Any) -> "Entry":
        return self._replace(label=label, own=self.own | own, like=self.label)

    def on(self, data: str) -> "Entry":
        return self._replace(data=data, like=self.label)


def candidates(model: Model, trials: int) -> list[dict[str, Any]]:
    """The changes that tuning tries: learning rates, or a training-free model's rank."""
    settings, factors = dict(model), _FACTORS[:trials]
    if "lr" in settings:
        return [{name: settings[name] * by for name in ("lr", "weight_lr")} for by in factors]
    return (
        [{"rank": math.ceil(settings["rank"] * by)} for by in factors]
        if settings.get("rank")
        else [{}]
    )


def run_entry(
    logs: dict[str, Prepared], job: tuple[dict[str, Any], str]
) -> tuple[dict[str, Any], pl.DataFrame]:
    key, device = job
    prepared, model = logs[key["data"]], configure(key["model"], key["settings"])
    recommender = prepared.fit(model, Run(key["seed"], device))
    facts = recommender.fitted.facts
    if "errors" in facts:
        merit = -min(errors["valid_rmse"] for errors in facts["errors"])
    else:
        assert prepared.valid is not None
        checked = Prepared(prepared.protocol, prepared.train, None, prepared.valid)
        merit = facts.get("valid_ndcg") or checked.measure(recommender).metrics["ndcg"]
    # Items that training never saw join the catalogue, so that they are asked about too.
    recommender.update(prepared.test.take(np.empty(0, np.int64)))  # its attributes alone
    names = prepared.test.names.items
    tested = names.subset(np.unique(prepared.test.log.item))
    unseen = np.flatnonzero(recommender.fitted.coding.names.items.codes(tested.keys) < 0)
    if len(unseen):
        recommender.update(items=tested.ids(unseen, "item").to_frame())
    result, table = recorded(recommender, prepared.measure(recommender, CUTOFFS))
    if model.predicts_counts:
        errors = errors_of(recommender, prepared.test, 0, prepared.protocol.requests)
        user = np.unique(errors.user, return_inverse=True)[1]
        result["metrics"] |= errors.summary() | {"constant_rmse": float(errors.target.std())}
        result["user_errors"] = (
            (np.bincount(user, errors.squares) / np.bincount(user)).round(7).tolist()
        )
    return result | {"merit": merit}, table
