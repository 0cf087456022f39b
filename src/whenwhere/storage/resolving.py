"""The one rule that turns what the sources say into the events that a model holds.

The fit's log, the updates and the posts are three lists. Events that they share count once, and
then cancellations reduce what is left. The result depends on the lists alone, so it is the same
whichever came first, and in whatever batches.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from whenwhere.data.event_types import GOAL, has_flag, type_flags
from whenwhere.data.layout import plain
from whenwhere.data.log import BLANKS, Log
from whenwhere.data.schema import ROLES
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.storage.matching import MINUTE, differences, kinds_of, mixed, same_events
from whenwhere.storage.rows import FIT, POST, UPDATE, as_log, as_rows, is_anonymous, pair_keys
from whenwhere.util.arrays import Array, among

# What a post can add to the same event in an export that lacks it.
_FILLED = [
    role.stored.name
    for role in ROLES.values()
    if role.stored is not None and role.kind in ("number", "category")
]


# Looking at an item is not having it, so a cancelled order leaves these unless they are the goal.
NOT_PURCHASES = frozenset(
    "view pageview productview viewitem productviewed itemviewed detail impression click search "
    "cart addtocart addcart productadded wishlist addtowishlist like favorite favourite fav pv "
    "dislike removefromcart".split()
)


class View(NamedTuple):
    """How one model sees events."""

    stored: Callable[[Log], Log]  # leaves out the columns that the model has no use for
    types: Vocabulary  # of events
    goal: Sequence[str] | None  # the types that lists aim for, if they were named

    def groups(self, rows: Array) -> Array:
        """A cancellation reduces events of its own group: -1 for purchases, or else a type."""
        types, keys = rows["event"], self.types.keys
        passing = np.array([plain(name or "") in NOT_PURCHASES for name in keys] + [False])[types]
        is_goal = has_flag(type_flags(keys, self.goal), types, GOAL)
        bought = is_goal if self.goal else is_goal & ~passing
        return np.where(bought | (~passing & (rows["weight"] < 0)), -1, types)


class Resolved(NamedTuple):
    rows: Array  # with the cells that posts filled in, and the quantities that are left
    counted: Array  # which rows stand for their event; the others repeat one of these
    involved: Array  # which rows were matched, or share a user and item with a cancellation
    logged: Array  # which rows repeat one from the fit's log

    @property
    def held(self) -> Array:
        return np.asarray(self.counted & (self.rows["weight"] > 0))


class Tally(NamedTuple):
    added: int = 0  # events that are new
    matched: int = 0  # events and cancellations that were held already
    cancellations: int = 0  # that took something back
    unmatched: int = 0  # cancellations that found no earlier purchase
    forgotten: int = 0  # rows from before their user was forgotten

    def plus(self, other: "Tally") -> "Tally":
        return Tally._make(map(sum, zip(self, other, strict=True)))

    def notes(self) -> list[str]:
        """What a person should hear of, apart from the events added."""
        sentences = [
            (self.matched, "event", "Matched {} already held. Each counts once."),
            (self.cancellations, "cancellation", "Applied {} to earlier purchases."),
            (self.unmatched, "cancellation", "Skipped {} with no earlier purchase to reduce."),
            (self.forgotten, "event", "Left out {} of forgotten users."),
        ]
        return [text.format(how_many(n, noun)) for n, noun, text in sentences if n]


class Plan(NamedTuple):
    """What taking in some rows would change."""

    stored: Array  # rows to append to the ledger
    logged: Array  # which of the ledger's rows that were given repeat one from the fit's log
    withdrawn: Array  # which of the held events that were given go
    observed: Log  # events that come
    accepted: Array  # which of the new rows are among the stored ones
    added: Array  # those of them that are held as events of their own
    tally: Tally


def how_many(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def resolve(rows: Array, view: View) -> Resolved:
    rows, kinds, source = rows.copy(), kinds_of(rows), rows["source"]
    counted, involved = np.ones(len(rows), bool), np.zeros(len(rows), bool)
    logged = involved.copy()
    for posted in (False, True):
        ours = counted & (source != POST) if posted else source == FIT
        first, again = same_events(
            rows, kinds, ours, source == (POST if posted else UPDATE), posted
        )
        counted[again], involved[first], logged[again] = False, True, source[first] == FIT
        if posted and len(first):
            rows[first] = _filled(rows[first], rows[again])
    if (negative := rows["weight"] < 0).any():
        pairs = pair_keys(rows["user"], rows["item"])
        involved |= (cancelled := among(pairs, pairs[negative]))
        rows["weight"][cancelled & counted] = _net(rows[cancelled & counted], view)
    return Resolved(rows, counted, involved, logged)


def _filled(exported: Array, posted: Array) -> Array:
    """The export is right where it says anything."""
    for name in _FILLED:
        if name != "weight":
            column = exported[name]
            blank = np.isnan(column) if np.isnan(BLANKS[name]) else column == BLANKS[name]
            column[blank] = posted[name][blank]
    np.copyto(exported["context"], posted["context"], where=exported["context"] < 0)
    for name in ("time", "offset", "undated"):
        np.copyto(exported[name], posted[name], where=exported["undated"].copy())
    return exported


def _net(rows: Array, view: View) -> Array:
    from whenwhere.storage.kernels import net_quantities  # it needs Numba

    keys = mixed(pair_keys(rows["user"], rows["item"]), view.groups(rows))
    # A dated cancellation reaches purchases at its own time too. An undated one reaches those that
    # had arrived.
    last = (rows["weight"] < 0) & ~rows["undated"]
    order = np.lexsort((rows["stamp"], last, rows["time"], keys))
    left = np.empty(len(rows))
    left[order] = net_quantities(keys[order], rows["weight"][order])
    return left


def all_rows(known: Array, held: Log, view: View) -> Array:
    """The ledger's rows, and then the rows of the fit's log that only the model holds."""
    if len(known):
        resolved = resolve(known, view)
        others, missing = differences(
            held, ours := view.stored(as_log(resolved.rows[resolved.held]))
        )
        held = held.take(others)
        if missing.any():  # of two events that differ only in place, a history may withdraw either
            bare = held.without_context(), ours.take(missing).without_context()
            held = held.take(differences(*bare)[0])
    return np.concatenate([known, as_rows(held, FIT)])


def plan(known: Array, held: Log, new: Array, view: View, skip_idle: bool) -> Plan:
    """Take in new rows, given the ledger's rows and the held events of their users and items.

    With `skip_idle`, rows that change nothing are not stored: updates that only repeat the fit's
    log, and cancellations that find no purchase.
    """
    if _stands_alone(known, held, new):
        nothing, observed = np.zeros(len(known) + held.size, bool), view.stored(as_log(new))
        logged, withdrawn = nothing[: len(known)], nothing[len(known) :]
        return Plan(new, logged, withdrawn, observed, np.ones(len(new), bool), new, Tally(len(new)))
    old, accepted = all_rows(known, held, view), ~_stored_before(known, new)
    rows = np.concatenate([old, new[accepted]])
    after, is_new = resolve(rows, view), np.arange(len(rows)) >= len(old)
    negative = rows["weight"] < 0
    unmatched = is_new & negative & after.counted & (after.rows["weight"] == rows["weight"])
    # Counted as differences, since a new row may take over the partner of an old one.
    before = resolve(old, view).counted
    events = int(np.sum(after.counted & ~negative)) - int(np.sum(before & ~negative[: len(old)]))
    cancellations = int(after.counted.sum() - before.sum()) - events
    skipped = min(int(unmatched.sum()), cancellations)
    tally = Tally(
        max(events - int(np.sum(is_new & ~negative & after.counted & ~after.held)), 0),
        len(new) - events - cancellations,
        cancellations - skipped,
        skipped,
    )
    if skip_idle:
        # A repeat of the log stays beside a new event at the same time: the two are both real.
        moments = mixed(kinds_of(rows), rows["time"])
        echo = after.logged & (rows["source"] == UPDATE)
        idle = unmatched | (is_new & echo & ~among(moments, moments[is_new & ~echo]))
        if idle.any():
            accepted[accepted] = ~idle[is_new]
            rows, is_new = rows[~idle], is_new[~idle]
            after = resolve(rows, view)
    rows["logged"] |= after.logged
    now = view.stored(as_log(after.rows[after.held]))
    withdrawn, arriving = differences(held, now)
    stored = rows[len(known) :][(is_new | after.involved)[len(known) :]]
    logged, added = after.logged[: len(known)], rows[is_new & after.held]
    return Plan(stored, logged, withdrawn, now.take(arriving), accepted, added, tally)


def _stands_alone(known: Array, held: Log, new: Array) -> bool:
    """Whether the new rows are plainly new, as those of most small updates are."""
    source = new["source"]
    if source.min() != source.max() or source[0] == FIT or new["weight"].min() < 0:
        return False
    if not len(known) and not held.size:
        return True
    if len(known) and (known["weight"].min() < 0 or among(new["stamp"], known["stamp"]).any()):
        return False
    ids = new["id"][new["id"] != 0]
    if len(ids) and among(ids, np.append(known["id"], held.id)).any():
        return False
    gap = MINUTE if source[0] == POST or (known["source"] == POST).any() else 0
    times = held.time.max(initial=known["time"].max(initial=BLANKS["time"]))
    return bool((new["undated"] | (new["time"] > times + gap)).all())


def _stored_before(known: Array, new: Array) -> Array:
    """Which new rows their own list in the ledger has already."""
    rows = np.concatenate([known, new])
    kinds, is_new = kinds_of(rows), np.arange(len(rows)) >= len(known)
    updated, posted = rows["source"] == UPDATE, rows["source"] == POST
    stored = np.zeros(len(rows), bool)
    stored[same_events(rows, kinds, updated & ~is_new, updated & is_new)[1]] = True
    # Two copies of a model may hold the same row, and a client may post an id twice.
    for keys, which in (
        (mixed(kinds, rows["stamp"]), posted | (updated & is_anonymous(rows))),
        (mixed(kinds, rows["id"], rows["event"]), posted & (rows["id"] != 0)),
    ):
        stored |= which & among(keys, keys[which & ~is_new])
    return stored[len(known) :]
