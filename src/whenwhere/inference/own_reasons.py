"""Reasons that rest on the user's own events, checked against those events themselves."""

import math

import numpy as np

from whenwhere.data.event_types import HAD, NEGATIVE
from whenwhere.data.geo import KM_PER_DEGREE
from whenwhere.data.history import History
from whenwhere.data.log import DAY, NO_TIME, Log
from whenwhere.data.timelines import Spans
from whenwhere.inference.lookups import flags_of, hour_of, hours_apart, km_squared, occasions_of
from whenwhere.inference.reasons import Reason
from whenwhere.inference.scorer import Ranked, Requests
from whenwhere.util.arrays import Array
from whenwhere.util.jit import kernel

_OFTEN, _OFTEN_THEN = 4, 3  # occasions: in all, and in given circumstances
_HERE_KM, _THIS_HOUR = 0.3, 1.5
_RECENTLY = 7 * DAY


def with_own_reasons(history: History, requests: Requests, ranked: Ranked) -> Ranked:
    """Gives each listed item that the user has an event with the strongest reason that holds."""
    asked, flags = requests.asked, history.catalogue.type_flags
    now = np.where(asked.time == NO_TIME, history.latest, asked.time)
    _explain(requests.past, asked, now, flags, ranked.items, ranked.reasons)
    return ranked


@kernel
def _explain(
    past: Spans[Log], asked: Log, now: Array, flags: Array, items: Array, reasons: Array
) -> None:
    events = past.events
    for n in range(len(items)):
        first, last, hour = past.start[n], past.stop[n], hour_of(asked, n)
        lat, lon = float(asked.lat[n]), float(asked.lon[n])
        east = KM_PER_DEGREE * math.cos(math.radians(lat))
        for place, item in enumerate(items[n]):
            used = here = at_hour = here_at_hour = in_context = follows = 0.0
            recent = noticed = False
            for row in range(first, last):
                if events.item[row] != item:
                    continue
                kind = flags_of(flags, events.event[row])
                noticed = not kind & NEGATIVE
                if not (noticed and kind & HAD):
                    continue
                times, time = occasions_of(events, row), events.time[row]
                is_here = km_squared(lat, lon, events.lat[row], events.lon[row], east) < _HERE_KM**2
                is_hour = hours_apart(hour_of(events, row), hour, 24) < _THIS_HOUR
                given = same = 0
                for column, value in enumerate(asked.context[n]):
                    given += value >= 0
                    same += value >= 0 and value == events.context[row, column]
                used, here, at_hour = used + times, here + is_here, at_hour + is_hour
                here_at_hour += is_here and is_hour
                in_context += given > 0 and same == given
                if time != NO_TIME:
                    recent = abs(now[n] - time) < _RECENTLY
                    is_next = row > first and events.item[row - 1] == events.item[last - 1]
                    follows += is_next and events.time[row - 1] < time
            if here_at_hour >= _OFTEN_THEN:
                reasons[n, place] = Reason.HERE_THIS_HOUR.value
            elif here:
                reasons[n, place] = Reason.HERE.value
            elif in_context:
                reasons[n, place] = Reason.THIS_CONTEXT.value
            elif at_hour >= _OFTEN_THEN:
                reasons[n, place] = Reason.THIS_HOUR.value
            elif follows >= _OFTEN_THEN:
                reasons[n, place] = Reason.FOLLOWS.value
            elif used >= _OFTEN:
                reasons[n, place] = Reason.OFTEN.value
            elif used:
                reasons[n, place] = Reason.RECENTLY.value if recent else Reason.USED.value
            elif noticed:
                reasons[n, place] = Reason.NOTICED.value
