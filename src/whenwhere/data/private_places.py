"""Which items look like one person's own place, such as a home. Others are never offered them."""

import numpy as np
import polars as pl

from whenwhere.data.log import Catalogue, Log
from whenwhere.data.timelines import Spans
from whenwhere.util.arrays import Array, with_room
from whenwhere.util.jit import kernel

PRIVATE_FROM = 3  # events, all by one person
PUBLIC_ATTRIBUTE = "public"

# The bits of `Catalogue.item_access`.
PUBLIC = 1  # its attribute says that anyone may be offered it
LEFT_PRIVATE = 2  # it was private when its one user was forgotten

# An item that no table places has a position if all its events lie within this many degrees.
_ONE_SPOT = 0.006


def marked_public(attributes: pl.DataFrame, rows: int) -> Array:
    """Which rows of a table of items have the attribute that releases them."""
    if PUBLIC_ATTRIBUTE not in attributes.columns or attributes[PUBLIC_ATTRIBUTE].dtype.is_nested():
        return np.zeros(rows, bool)
    text = attributes[PUBLIC_ATTRIBUTE].cast(pl.String).str.strip_chars().str.to_lowercase()
    return text.is_in(["true", "yes", "1", "1.0"]).fill_null(False).to_numpy()


class Extents:
    """The box around the positions of each item's events."""

    def __init__(self, n_items: int) -> None:
        self._boxes = np.full((n_items, 4), np.inf, np.float32)  # south, west, -north, -east

    def extend(self, spans: Spans[Log], n_items: int) -> None:
        self._boxes = with_room(self._boxes, n_items, np.inf)
        log = spans.events
        _extend(self._boxes, log.item, log.lat, log.lon, spans.start, spans.stop)

    def are_one_spot(self, items: Array) -> Array:
        boxes = self._boxes.take(items, axis=0, mode="clip")
        size = -boxes[:, 2:] - boxes[:, :2]
        return np.asarray(((size >= 0) & (size <= _ONE_SPOT)).all(axis=1))


@kernel
def _extend(boxes: Array, item: Array, lat: Array, lon: Array, start: Array, stop: Array) -> None:
    for n in range(len(start)):
        for row in range(start[n], stop[n]):
            if not np.isnan(lat[row]):
                for side, value in enumerate((lat[row], lon[row], -lat[row], -lon[row])):
                    boxes[item[row], side] = min(boxes[item[row], side], value)


def private_items(
    catalogue: Catalogue, people: Array, events: Array, extents: Extents | None
) -> Array:
    """The codes of the private items, from each item's number of users and of events."""
    lone = np.flatnonzero((people == 1) & (events >= PRIVATE_FROM))
    placed = ~np.isnan(catalogue.item_place[lone, 0])
    if extents is not None:
        placed |= extents.are_one_spot(lone)
    left = np.flatnonzero(catalogue.item_access >= LEFT_PRIVATE)
    items = np.append(lone[placed], left[people[left] == 0])
    return items[catalogue.item_access[items] & PUBLIC == 0]
