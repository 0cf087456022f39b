"""The `fields` argument: item attributes, returned beside each item."""

from typing import Any

import polars as pl

from whenwhere.data.history import History
from whenwhere.data.labels import Labels
from whenwhere.data.layout import plain
from whenwhere.errors import WhenwhereError
from whenwhere.inference.arguments import id_list
from whenwhere.util.arrays import Array

POSITION = ("lat", "lon")
_RESERVED = {"request", "user", "rank", "item", "score", "reason"}  # the columns of lists


def field_columns(labels: Labels, history: History, fields: Any, items: Array) -> list[pl.Series]:
    """A column for each field, with its values for these item codes."""
    columns = {}
    for name in _names(labels, fields):
        if labels.find(name) is None and plain(name) in POSITION:
            columns[name] = _coordinate(history, POSITION.index(plain(name)), items)
        else:
            title = name
            while title in _RESERVED or title in columns:
                title = f"item_{title}"
            columns[title] = labels.named(name).typed(items)
    return [values.alias(name) for name, values in columns.items()]


def _names(labels: Labels, fields: Any) -> list[str]:
    names = []
    for name in id_list(fields):
        if not isinstance(name, str):
            raise WhenwhereError(f"fields is a list of names such as ['title'], not {fields!r}.")
        names += [name] if name in labels.titles else [part.strip() for part in name.split(",")]
    return [name for name in dict.fromkeys(names) if name]


def _coordinate(history: History, axis: int, items: Array) -> pl.Series:
    # Through text, so that a latitude of 40.7 does not come back as 40.70000076.
    degrees = pl.Series(history.catalogue.item_place[items, axis], nan_to_null=True)
    return degrees.cast(pl.String).cast(pl.Float64)
