"""How a model's ids, attributes and files map to the integer codes that it sees."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from whenwhere.data.attributes import Attributes, Field, choose_fields, tokenise
from whenwhere.data.event_types import type_flags
from whenwhere.data.events import Events, Names
from whenwhere.data.item_text import ItemText
from whenwhere.data.labels import Labels
from whenwhere.data.layout import Layout
from whenwhere.data.log import Catalogue, Dataset, Log
from whenwhere.data.private_places import PUBLIC, marked_public
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.util.arrays import Array, with_room


@dataclass
class Coding:
    """How ids, attributes and files map to what models see."""

    names: Names
    layout: Layout
    fields: dict[str, list[Field]]  # for "user" and for "item"
    uses_context: bool
    timed: bool
    labels: Labels = field(default_factory=Labels)
    goal: Sequence[str] | None = None  # the types of event that lists aim for
    text: ItemText = field(default_factory=ItemText)

    @staticmethod
    def start(
        events: Events, uses_context: bool, goal: Sequence[str] | None = None
    ) -> tuple["Coding", Dataset]:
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
        text = ItemText.of(events.item_attributes if uses_context else None)
        coding = Coding(
            names, events.layout, fields, uses_context, events.log.has_time, goal=goal, text=text
        )
        log = coding.code(events, absorb=True)
        listed = coding.enlist(tables)
        catalogue = Catalogue(
            with_room(coding.tokens("user", None), len(names.users), -1),
            with_room(coding.tokens("item", None), len(names.items), -1),
            np.full((len(names.items), 2), np.nan, np.float32),
            type_flags([], goal),
            item_terms=np.empty((0, text.slots), np.int32),
            item_embedding=np.empty((0, text.width), np.float32),
        ).with_room(len(names.users), len(names.items))
        coding.describe(catalogue, listed)
        return coding, Dataset(log, catalogue)

    def code(self, events: Events, absorb: bool) -> Log:
        """The events in this coding, without the whereabouts that the model has no use for."""
        theirs = events.names if self.uses_context else replace(events.names, contexts={})
        return self.names.translate(self.stored(events.log), theirs, absorb)

    def stored(self, log: Log) -> Log:
        """The events as the model's history holds them."""
        unused = ("lat", "lon") * (not self.uses_context) + ("time", "offset") * (not self.timed)
        if log.context.size and not self.uses_context:
            log = log._replace(context=np.full_like(log.context, -1))
        return log.without(*unused)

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

    def slots(self, role: str) -> dict[str, slice]:
        """The columns of the tokens that each attribute fills."""
        widths = [tokenise(pl.DataFrame(), 0, [each]).shape[1] for each in self.fields[role]]
        bounds = pairwise(accumulate(widths, initial=0))
        return {
            each.name: slice(*ends) for each, ends in zip(self.fields[role], bounds, strict=True)
        }

    def describe(self, catalogue: Catalogue, listed: list[tuple[str, Array, Attributes]]) -> None:
        """Write enlisted ids' attributes, and the meanings of event types, into the catalogue."""
        if types := self.names.categories["event"].keys:
            catalogue.type_flags[:] = type_flags(types, self.goal)
        for role, codes, table in listed:
            getattr(catalogue, f"{role}_tokens")[codes] = self.tokens(role, table)
            if role == "item":
                catalogue.item_place[codes] = table.place
                access, size = catalogue.item_access, len(codes)
                access[codes] = access[codes] & ~PUBLIC | PUBLIC * marked_public(table.frame, size)
                catalogue.item_terms[codes] = self.text.terms(table.frame, size)
                catalogue.item_embedding[codes] = self.text.embeddings(table.frame, size)
                self.labels.describe(codes, table)
