"""IMGC-GNN's Fig. 1 and 2: how the use of items gathers in space and in time."""

import numpy as np

from whenwhere.data.contexts import cell_centre, cell_of
from whenwhere.data.events import Events
from whenwhere.data.log import Log
from whenwhere.experiments.dataset_statistics import FEWEST, crowd_counts
from whenwhere.experiments.papers.findings import Plot

NOTE = (
    "For the three items with the most users, or one user's three most used. Among all users, a "
    "cell or "
    f"ten minutes with fewer than {FEWEST} users is left out. One user's trace is shown only "
    "when asked for."
)


def figures(events: Events, traces: bool) -> dict[str, list[Plot]]:
    log, found = events.log, {}
    users_of = np.bincount(np.unique(log.item.astype(np.int64) << 32 | log.user) >> 32)
    views = {"all users": (log, users_of, FEWEST)}
    if traces:
        own = log.take(log.user == np.bincount(log.user).argmax())
        views = {"the busiest user": (own, np.bincount(own.item), 1)} | views
    for whose, (seen, merit, fewest) in views.items():
        top = np.argsort(-merit, kind="stable")[: min(3, np.count_nonzero(merit))]
        uses = {str(events.names.items.keys[item]): seen.take(seen.item == item) for item in top}
        for title, plot in (
            ("Fig. 1", Plot("Longitude", "Latitude", _series(uses, fewest, True), dots=True)),
            (
                "Fig. 2",
                Plot("Local hour", "Events in 10 minutes", _series(uses, fewest, False), dots=True),
            ),
        ):
            if plot.series:
                found[f"{title}: {whose}"] = [plot]
    return dict(sorted(found.items()))


def _series(uses: dict[str, Log], fewest: int, by_place: bool) -> dict[str, list[list[float]]]:
    series = {}
    for name, log in uses.items():
        slot = np.nan_to_num(log.hour_of_week() % 24 * 6, nan=-1).astype(np.int64)
        keys = cell_of(log.lat, log.lon) if by_place else slot
        values, bins = np.unique(keys[keys >= 0], return_inverse=True)
        counts = crowd_counts(bins, log.user[keys >= 0], len(values), fewest)
        values, counts = values[counts > 0], counts[counts > 0]
        if len(values):
            columns = [*cell_centre(values)[::-1], counts] if by_place else [values / 6, counts]
            series[name] = [column.round(4).tolist() for column in columns]
    return series
