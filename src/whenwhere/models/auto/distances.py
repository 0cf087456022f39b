"""How far people are from where they then go. A log cannot say, since it records the arrival.

Requests are taken to be of two kinds: on the spot, or a short trip away. Training draws its
distances from this, and a feature tells the rankers its shape.
"""

import numpy as np

from whenwhere.util.arrays import Array
from whenwhere.util.jit import interpreted, kernel

_ON_THE_SPOT_KM, _TRIP_KM = 0.14, 1.6  # at which each kind's odds have halved
_TRIP_ODDS = 0.01  # so that about three in five requests are of that kind
_NEAREST_KM, _FARTHEST_KM = 0.01, 30


@kernel
def distance_odds(km_squared: float) -> float:
    """The odds of going to a given item this far away. They fall steadily from about 1."""
    on_the_spot = 1 / (1 + (km_squared / _ON_THE_SPOT_KM**2) ** 3)
    return on_the_spot + _TRIP_ODDS / (1 + (km_squared / _TRIP_KM**2) ** 2)


def draw_distances(size: int, rng: np.random.Generator) -> Array:
    """In kilometres."""
    km = np.geomspace(_NEAREST_KM, _FARTHEST_KM, 1000)
    # Each step of these distances is a ring whose area grows as km².
    shares = np.cumsum(interpreted(distance_odds)(km**2) * km**2)
    return np.asarray(np.interp(rng.random(size), shares / shares[-1], km))
