"""From a query's `repeats`, `allow`, `deny`, `where` and `within_km` to what is ruled out."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.coding import Coding
from whenwhere.data.geo import KM_PER_DEGREE, distance_km
from whenwhere.data.history import History
from whenwhere.data.io.read import read_more
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.errors import WhenwhereError
from whenwhere.inference.arguments import id_list, is_table
from whenwhere.inference.query import Query
from whenwhere.inference.requests import place_of
from whenwhere.inference.scorer import Filters
from whenwhere.inference.where import failing
from whenwhere.util.arrays import Array, grouped, offsets
from whenwhere.util.jit import kernel


def blocked_items(coding: Coding, history: History, query: Query, retired: Array) -> Array:
    """Marks the items that are ruled out whoever asks. Do not write to the result."""
    items, blocked = coding.names.items, retired
    if query.allow is not None:
        blocked = blocked | ~_marked(items, query.allow)
    if query.deny is not None and not is_table(query.deny):
        blocked = blocked | _marked(items, query.deny)
    if query.where is not None:
        blocked = blocked | failing(coding.labels, query.where, coding.layout.zone, history.n_items)
    if query.within_km is not None:
        blocked = blocked | ~_near(history.catalogue.item_place, query)
    return blocked


def filters_for(
    coding: Coding, query: Query, users: pl.Series | list[Any], usual_repeats: bool, blocked: Array
) -> Filters:
    """The filters of requests by these users, who share the query's other arguments."""
    repeats = usual_repeats if query.repeats is None else query.repeats
    if not (isinstance(repeats, bool | np.bool_) or only_repeats(query)):
        raise WhenwhereError(f"repeats must be True, False, 'only' or None, not {repeats!r}.")
    filters = Filters.of(len(users), bool(repeats), blocked)
    filters = filters._replace(allows_private=query.allow is not None)
    if query.deny is None or not is_table(query.deny):
        return filters
    unread = dict.fromkeys(("time", "lat", "lon", "count"), "")
    layout = replace(coding.layout, min_rating=None, context=())
    pairs = read_more(query.deny, replace(layout, columns=layout.columns | unread))
    # Matched by the users' ids and not by the model's codes, which unknown users lack.
    asker = pairs.names.users.codes(id_list(users))
    bounds = offsets(np.bincount(pairs.log.user, minlength=len(pairs.names.users) + 1))
    codes = coding.names.items.codes(pairs.names.items.keys)
    denied = codes[pairs.log.item[grouped(pairs.log.user)]]
    return filters._replace(denied=denied, start=bounds[:-1][asker], stop=bounds[1:][asker])


def only_repeats(query: Query) -> bool:
    return isinstance(query.repeats, str) and query.repeats == "only"


def _near(places: Array, query: Query) -> Array:
    lat, lon = np.array(place_of(query.lat, query.lon))
    km = query.within_km
    is_valid = not np.isnan(lat) and isinstance(km, Real) and km >= 0
    marks = np.zeros(len(places), bool)
    if is_valid:
        close = np.flatnonzero(_in_box(places, lat, lon, float(km) / KM_PER_DEGREE))  # type: ignore[arg-type]
        marks[close] = distance_km(lat, lon, *places[close].T) <= km
    if not is_valid or (not marks.any() and np.isnan(places).all()):
        raise WhenwhereError(
            "within_km needs a distance of 0 or more, lat and lon, and a table of items with "
            "positions."
        )
    return marks


@kernel
def _in_box(places: Array, lat: float, lon: float, degrees: float) -> Array:
    """Marks the places in a box around that circle, which costs far less than their distances."""
    north = degrees + 1e-4  # with room for rounding
    reach = abs(lat) + north
    east = north / math.cos(math.radians(reach)) if reach < 89 else 360.0
    marks, flat = np.empty(len(places), np.bool_), places.ravel()
    for n in range(len(places)):
        apart = abs(flat[2 * n + 1] - lon)
        marks[n] = (abs(flat[2 * n] - lat) <= north) & ((apart <= east) | (apart >= 360 - east))
    return marks


def _marked(items: Vocabulary, ids: Any) -> Array:
    if is_table(ids):
        raise WhenwhereError("allow takes item ids, not a table. Pass the table's column of items.")
    marks = np.zeros(len(items) + 1, bool)
    marks[items.codes(id_list(ids))] = True
    return marks[:-1]
