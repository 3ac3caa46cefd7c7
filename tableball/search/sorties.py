"""From a plan's sorties to layers of exposure on the map."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from tableball.expr.kernels import Array
from tableball.search.detection import area_exposure, exposure_along, sight
from tableball.search.duplicates import duplicate_legs
from tableball.search.features import read_features, select
from tableball.search.fixes import Recording, mend
from tableball.search.layers import Layer, Region
from tableball.search.legs import Legs
from tableball.search.losses import ADVICE, MATTERS, assumptions, repeats
from tableball.search.plan import Plan, Sortie, blaming, suggestion
from tableball.search.prior import Prior
from tableball.search.slips import lost_sign, require_unswapped
from tableball.search.tracks import Track, clean


class Searched(NamedTuple):
    """The cleaned tracks and the areas, each sortie's sensor and exposure, and those of each drop.

    A drop is named by its sortie and its reason.
    """

    tracks: dict[str, Track]
    areas: dict[str, shapely.Geometry]
    layers: list[tuple[str | None, Layer]]
    drops: dict[tuple[str, str], tuple[str | None, Layer]]


def read_sorties(plan: Plan, prior: Prior, path: Path, notes: list[str]) -> Searched:
    """Read the sorties' files, and lay what counts as searching on the map."""
    sorties, projection, grid = plan.sortie, prior.projection, prior.grid
    unit = plan.length_unit
    read = cache(read_features)  # one export often holds every team's track
    tracks, areas, layers, drops = searched = Searched({}, {}, [], {})
    recordings: dict[str, list[Recording]] = {}
    for sortie in sorties:
        name = sortie.name
        with blaming(_source(sortie, path)):
            if sortie.track:
                features = select(sortie.track, ("track",), sortie.features, read, notes)
                recordings[name] = [mend(feature) for feature in features]
                _require_in_place([r.fixes for r in recordings[name] if len(r.fixes)], prior)
            elif isinstance(sortie.area, Path):
                features = select(sortie.area, ("polygon",), sortie.features, read, notes)
                _require_in_place([feature.parts[0] for feature in features], prior)
                areas[name] = projection.area(features)
            else:
                areas[name] = _segments(sortie.area or [], prior)

    duplicates = _duplicates(sorties, recordings, notes)
    for sortie in sorties:
        name = sortie.name
        if name in areas:
            layers.append((sortie.sensor, Region(areas[name], area_exposure(sortie))))
            if not areas[name].intersects(shapely.box(*grid.bounds)):
                notes.append(f"Sortie {name!r} is off the map: {ADVICE['off_map']}.")
            continue
        with blaming(_source(sortie, path)):
            tracks[name] = track = clean(
                recordings.pop(name),
                duplicates[name],
                sortie,
                projection,
                grid.bounds,
                sight(sortie),
            )
            layers.append((sortie.sensor, exposure_along(track.legs, sortie)))
            for reason, legs in track.lost.items():
                if _could_matter(reason, legs, sortie):
                    drops[name, reason] = sortie.sensor, exposure_along(legs, sortie)
        notes += assumptions(sortie, track, unit)
    return searched


def _duplicates(
    sorties: list[Sortie], recordings: dict[str, list[Recording]], notes: list[str]
) -> dict[str, list[Array]]:
    """Mark, in each recording of each sortie, the legs that its sensor already has."""
    duplicates: dict[str, list[Array]] = {name: [] for name in recordings}
    for sensor in dict.fromkeys(sortie.sensor for sortie in sorties if sortie.track):
        names = [s.name for s in sorties if s.track and s.sensor == sensor]
        owners = [name for name in names for _ in recordings[name]]
        marks, lookalikes = duplicate_legs([own for name in names for own in recordings[name]])
        for name, own in zip(owners, marks, strict=True):
            duplicates[name].append(own)
        notes += repeats([owners[n] for pair in lookalikes for n in pair])
    return duplicates


def _source(sortie: Sortie, plan: Path) -> Path | str:
    file = sortie.track or sortie.area
    return file if isinstance(file, Path) else f"{plan}: sortie {sortie.name!r}: area"


def _segments(names: list[str], prior: Prior) -> shapely.Geometry:
    for name in names:
        if name not in prior.segments:
            raise ValueError(
                f"no such file, and no segment is named {name!r}{suggestion(name, prior.segments)}"
            )
    return shapely.union_all([prior.segments[name] for name in names])


def _require_in_place(lines: list[Array], prior: Prior) -> None:
    if not lines:
        raise ValueError("every fix is at 0, 0, so the receiver never had a position")
    centre = prior.projection.centre
    for line in lines:
        require_unswapped(line[len(line) // 2], centre, "the plan")
    if doubt := lost_sign(lines[0][0], centre, "the plan"):
        points = prior.projection.to_metres(np.concatenate(lines))
        # A search that reaches the map may really straddle the equator or Greenwich.
        if not prior.grid.meets((*points.min(axis=0), *points.max(axis=0))):
            raise ValueError(doubt)


def _could_matter(reason: str, legs: Legs, sortie: Sortie) -> bool:
    """Say whether a drop is worth laying on the map, to measure what it would have found."""
    if reason in ("standing_still", "jitter"):
        # Wandering adds nothing to a swath, and to a band no more than its share of any stride.
        lengths = np.hypot(*(legs.end - legs.start).T)
        return not sortie.swath_m and bool((legs.metres > MATTERS * lengths + 1e-3).any())
    return reason != "outliers" and bool(legs.metres.any())  # outliers always get a note
