"""Candidates and their features for requests. Training and serving both come through here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from whenwhere.data.history import History
from whenwhere.data.log import NO_TIME
from whenwhere.inference.accumulator import Accumulator
from whenwhere.inference.scorer import Filters, Requests, Scorer
from whenwhere.inference.typed_events import as_untyped
from whenwhere.models.auto import candidates
from whenwhere.models.auto.aggregates import OWN_EVENTS
from whenwhere.models.auto.event_index import EventIndex
from whenwhere.models.auto.feature_table import PROFILE, TYPE, FeatureLayout
from whenwhere.models.auto.features import (
    Candidates,
    Circumstances,
    describe_signal,
    find_and_describe,
)
from whenwhere.models.auto.nearby import nearby_candidates
from whenwhere.models.auto.profile_features import describe_profile, profile_candidates
from whenwhere.models.auto.text_features import (
    SEEDS,
    describe_embedding,
    describe_text,
    embedding_candidates,
    seeds_of,
    text_candidates,
)
from whenwhere.models.auto.type_features import describe_types
from whenwhere.models.auto.workspace import Workspace
from whenwhere.util.arrays import Array

SIGNAL_DEPTH, _SIGNAL_CANDIDATES = 250, 80
ALL_ALLOWED = 400  # if no more items than this are allowed, every one is a candidate
_ALL_UNUSED = 2000  # the same where nobody has had them, since few sources can find such items
_NEWCOMER = 30  # events, past which a user's attributes are no longer looked at
_SCRATCH_ROWS = 6000


def only_unused(history: History, blocked: Array) -> bool:
    """Whether the filters leave only items that nobody has had, as on a shelf of new arrivals."""
    return not history.people[np.argmin(blocked)] and not history.people[~blocked].any()


@dataclass
class Collector:
    index: EventIndex
    signals: Sequence[Scorer]
    layout: FeatureLayout
    type_groups: Array  # see `type_features`

    def collect(
        self, requests: Requests, filters: Filters, before: Array, left_out: Array | None = None
    ) -> Candidates:
        """The candidates of requests that share their trends.

        Args:
            before: Only events earlier than this are read, for each request.
            left_out: The user who is no peer of each request. By default, the one who asks.
        """
        index, layout, history = self.index, self.layout, self.index.history
        boundaries = index.boundary(before)
        assert (boundaries == boundaries[:1]).all()
        boundary, typed_past = int(boundaries.max(initial=0)), requests.past
        plain = as_untyped(history, requests, filters)
        depth = min(SIGNAL_DEPTH, history.n_items)
        listed = [
            signal.rank(*((requests, filters) if signal.reads_types else plain), depth)
            for signal in self.signals
        ]
        (asked, past, tokens, in_cart), filters = plain
        trends, lists, blocked = index.trends(boundary), index.lists, filters.blocked

        given = [np.empty((requests.size, 0), np.int32)]
        given += [ranked.items[:, :_SIGNAL_CANDIDATES] for ranked in listed]
        allowed = history.n_items - np.count_nonzero(blocked)
        if allowed <= ALL_ALLOWED or (allowed <= _ALL_UNUSED and only_unused(history, blocked)):
            given.append(np.tile(np.flatnonzero(~blocked).astype(np.int32), (requests.size, 1)))
        if len(trends.item_map.items) and not np.isnan(asked.lat).all():
            given.append(nearby_candidates(trends.item_map, asked.lat, asked.lon, blocked))
        if "text" in layout.extras or "embedding" in layout.extras:
            seeds, embedding = seeds_of(past), history.catalogue.item_embedding
        if "text" in layout.extras:
            given.append(
                text_candidates(index.text, seeds, blocked, Accumulator.of(_SCRATCH_ROWS, 1))
            )
        if "embedding" in layout.extras:
            given.append(embedding_candidates(embedding, seeds, trends.embedded, blocked))
        if has_profiles := "profile" in layout.extras:
            tokens = np.where((past.stop - past.start <= _NEWCOMER)[:, None], tokens, np.int32(-1))
            has_profiles = bool((tokens >= 0).any())
        if has_profiles:
            profiles, sums = index.profiles(boundary), Accumulator.of(_SCRATCH_ROWS, len(PROFILE))
            given.append(profile_candidates(profiles, tokens, sums))

        latest = index.clock.latest(before)
        # What a request says of the clock is no use in a log without one.
        hours = np.where(latest == NO_TIME, np.nan, asked.hour_of_week())
        users = asked.user if left_out is None else left_out
        circumstances = Circumstances(users, before, latest, hours, in_cart > 0)
        extra = np.hstack(given)
        room = requests.size * (candidates.MOST + extra.shape[1])
        found = Candidates(
            np.zeros(requests.size + 1, np.int64),
            np.empty(room, np.int32),
            np.empty((room, len(layout.names)), np.float32),
        )
        work = Workspace.of(history.n_items, index.vectors.shape[1])
        find_and_describe(lists, trends, asked, past, circumstances, filters, extra, work, found)
        bounds, items = found.bounds, found.items[: found.bounds[-1]]
        features = found.features[: bounds[-1]]

        def part(name: str) -> tuple[Array, Array, Array]:
            return bounds, items, features[:, layout.columns[name]]

        if "types" in layout.extras:
            sums_by_item = Accumulator.of(OWN_EVENTS + 2, len(TYPE))
            flags = lists.type_flags, self.type_groups
            describe_types(typed_past, lists.by_item, before, *flags, sums_by_item, *part("types"))
        if "text" in layout.extras:
            terms = Accumulator.of(SEEDS * history.catalogue.item_terms.shape[1] + 2, SEEDS)
            describe_text(index.text, seeds, terms, *part("text"))
        if "embedding" in layout.extras:
            describe_embedding(embedding, seeds, *part("embedding"))
        if has_profiles:
            describe_profile(profiles, tokens, sums, *part("profile"))
        for n, (signal, ranked) in enumerate(zip(self.signals, listed, strict=True)):
            said = ranked.items, ranked.scores, signal.gives_chances
            describe_signal(*said, work.peers, *part(f"signal_{n}"))
        features *= layout.scales
        features += 1
        return Candidates(bounds, items, np.log(features, out=features))
