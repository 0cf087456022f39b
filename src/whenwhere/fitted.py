"""Everything that a fitted model consists of, and its form in a model file."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from whenwhere.arrays import Array, with_room
from whenwhere.bundle import MALFORMED, damaged, read_bundle, write_bundle
from whenwhere.data.attributes import Attributes, Field, choose_fields, tokenise
from whenwhere.data.events import Events, Names
from whenwhere.data.history import History
from whenwhere.data.labels import Labels
from whenwhere.data.layout import Layout
from whenwhere.data.log import BLANKS, Catalogue, Log
from whenwhere.data.sources import Fingerprint
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.model import Dataset
from whenwhere.scorers.base import Scorer, require


@dataclass
class Coding:
    """How ids, attributes and files map to what models see."""

    names: Names
    layout: Layout
    fields: dict[str, list[Field]]  # for "user" and for "item"
    uses_context: bool
    timed: bool
    labels: Labels = field(default_factory=Labels)

    @staticmethod
    def start(events: Events, uses_context: bool) -> tuple["Coding", Dataset]:
        """The coding of a new model, and the events and attributes in it."""
        names = Names(
            Vocabulary(kind=events.names.users.kind),
            Vocabulary(kind=events.names.items.kind),
            {name: Vocabulary() for name in events.names.contexts},
        )
        tables = {"user": events.user_attributes, "item": events.item_attributes}
        fields = {
            role: choose_fields(table if uses_context else None) for role, table in tables.items()
        }
        coding = Coding(names, events.layout, fields, uses_context, events.log.has_time)
        log = coding.code(events, absorb=True)
        listed = coding.enlist(tables)
        catalogue = Catalogue(
            with_room(coding.tokens("user", None), len(names.users), -1),
            with_room(coding.tokens("item", None), len(names.items), -1),
            np.full((len(names.items), 2), np.nan, np.float32),
        )
        coding.describe(catalogue, listed)
        return coding, Dataset(log, catalogue)

    def code(self, events: Events, absorb: bool) -> Log:
        """The events in this coding, without the whereabouts that the model has no use for."""
        unused = ("lat", "lon") * (not self.uses_context) + ("time", "offset") * (not self.timed)
        log = events.log.without(*unused)
        theirs = (
            events.names if self.uses_context else Names(events.names.users, events.names.items, {})
        )
        return self.names.translate(log, theirs, absorb)

    def enlist(self, tables: dict[str, Attributes | None]) -> list[tuple[str, Array, Attributes]]:
        """Give a code to every id in the attribute tables."""
        ids = {"user": self.names.users, "item": self.names.items}
        return [
            (role, ids[role].absorb(table.ids), table)
            for role, table in tables.items()
            if table is not None
        ]

    def tokens(self, role: str, table: Attributes | None) -> Array:
        if table is None:
            return tokenise(pl.DataFrame(), 0, self.fields[role])
        return tokenise(table.frame, len(table.ids), self.fields[role])

    def describe(self, catalogue: Catalogue, listed: list[tuple[str, Array, Attributes]]) -> None:
        """Write the attributes of enlisted ids into the catalogue."""
        for role, codes, table in listed:
            getattr(catalogue, f"{role}_tokens")[codes] = self.tokens(role, table)
            if role == "item":
                catalogue.item_place[codes] = table.place
                self.labels.describe(codes, table)


@dataclass
class Fitted:
    model: str
    settings: dict[str, Any]
    coding: Coding
    scorer: Scorer
    repeats: bool
    facts: dict[str, Any] = field(default_factory=dict)  # about the fit, for people
    files: list[Fingerprint] = field(default_factory=list)  # whose events are already counted
    retired: list[str] = field(default_factory=list)
    journals: dict[str, list[int]] = field(default_factory=dict)  # see `following.catch_up`

    def save(self, path: str | os.PathLike[str]) -> None:
        coding, history = self.coding, self.scorer.history
        log = history.everything()
        blank = Log.of(log.size)
        events = {
            name: getattr(log, name)
            for name in BLANKS
            if not np.array_equal(getattr(log, name), getattr(blank, name), equal_nan=True)
        }
        own = {name: value for name, value in vars(self).items() if name != "coding"}
        write_bundle(
            path,
            own
            | {
                "events": events | {"context": log.context},
                "catalogue": history.catalogue,
                "users": [coding.names.users.keys, coding.names.users.kind],
                "items": [coding.names.items.keys, coding.names.items.kind],
                "contexts": {name: values.keys for name, values in coding.names.contexts.items()},
                "coding": {name: value for name, value in vars(coding).items() if name != "names"},
            },
        )

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Fitted":
        content = read_bundle(path)
        try:
            contexts = {name: Vocabulary(keys) for name, keys in content.pop("contexts").items()}
            names = Names(
                Vocabulary(*content.pop("users")), Vocabulary(*content.pop("items")), contexts
            )
            coding = Coding(names, **content.pop("coding"))
            events, catalogue = content.pop("events"), content.pop("catalogue")
            log = Log.of(len(events["context"]), **events)
            require(
                catalogue.shape == (len(names.users), len(names.items)),
                catalogue.item_place.shape == (len(names.items), 2),
                log.context.shape[1] == len(contexts),
                all(len(column) == log.size for column in log),
                ((log.user >= 0) & (log.user < len(names.users))).all(),
                ((log.item >= 0) & (log.item < len(names.items))).all(),
            )
            fitted = Fitted(coding=coding, **content)
            fitted.scorer.attach(History(log, catalogue))
        except MALFORMED as error:
            raise damaged(path) from error
        return fitted
