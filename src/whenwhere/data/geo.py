"""Distances on the Earth."""

import numpy as np

from whenwhere.util.arrays import Array

KM_PER_DEGREE = 111.195


def distance_km(lat: Array, lon: Array, other_lat: Array, other_lon: Array) -> Array:
    """Great-circle distances; NaN where a position is missing."""
    north, east = np.radians(other_lat - lat) / 2, np.radians(other_lon - lon) / 2
    chord = (
        np.sin(north) ** 2
        + np.cos(np.radians(lat)) * np.cos(np.radians(other_lat)) * np.sin(east) ** 2
    )
    return np.asarray(2 * np.degrees(np.arcsin(np.sqrt(np.clip(chord, 0, 1)))) * KM_PER_DEGREE)


def displaced(lat: Array, lon: Array, km: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each position moved that far in a random direction."""
    angle, degrees = rng.uniform(0, 2 * np.pi, len(lat)), km / KM_PER_DEGREE
    north = np.clip(lat + degrees * np.sin(angle), -90, 90)
    east = lon + degrees * np.cos(angle) / np.maximum(np.cos(np.radians(lat)), 0.01)
    return north.astype(np.float32), ((east + 180) % 360 - 180).astype(np.float32)
