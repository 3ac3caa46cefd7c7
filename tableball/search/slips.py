"""Notice a place that was typed wrongly, by how far it lies from another."""

import numpy as np

from tableball.expr.kernels import Array
from tableball.search.grid import MAX_SIDE_M, distances
from tableball.search.positions import decimal_position

FAR_M = 100_000  # nearer than this, a place may well be meant


def require_unswapped(place: Array, reference: Array, what: str) -> None:
    """Refuse a place that is far from `reference`, but would be near with its numbers swapped."""
    lon, lat = place[:2]
    if abs(lon) <= 90 and _mends(np.array([lat, lon]), place, reference):
        raise ValueError(
            f"latitude and longitude look swapped, here or in {what}: {_apart(place, reference)}"
        )


def lost_sign(place: Array, reference: Array, what: str) -> str | None:
    """Describe a place that is far from `reference`, but would be near with other signs."""
    if any(_mends(place[:2] * signs, place, reference) for signs in [(-1, 1), (1, -1), (-1, -1)]):
        return (
            f"a minus sign looks lost, here or in {what}: {_apart(place, reference)}; "
            "south and west are negative"
        )
    return None


def require_same_signs(place: Array, reference: Array, what: str) -> None:
    """Refuse a lost sign. Ask only off the map: a search can straddle the equator or Greenwich."""
    if doubt := lost_sign(place, reference, what):
        raise ValueError(doubt)


def require_near(place: Array, reference: Array, what: str) -> None:
    """Refuse a place that has lost a sign, or is too far from `reference` to share any map."""
    require_same_signs(place, reference, what)
    if distances(place, reference) > np.sqrt(2) * MAX_SIDE_M:
        raise ValueError(
            f"no map can hold both this and {what}: {_apart(place, reference)}; check both places"
        )


def _apart(place: Array, reference: Array) -> str:
    return (
        f"{decimal_position(*place[:2])} is {distances(place, reference) / 1000:,.0f} km "
        f"from {decimal_position(*reference[:2])}"
    )


def _mends(guess: Array, place: Array, reference: Array) -> bool:
    far = distances(place, reference)
    return bool(far > FAR_M and distances(guess, reference) < far / 10)
