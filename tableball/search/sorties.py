"""From a plan's sorties to layers of exposure on the map."""

from functools import cache
from typing import NamedTuple

import numpy as np
import shapely

from tableball.search.detection import area_exposure, sight, track_exposure
from tableball.search.features import Feature, read_features, select
from tableball.search.layers import Layer, Region
from tableball.search.plan import Sortie, blaming
from tableball.search.prior import Prior
from tableball.search.slips import require_same_signs, require_unswapped
from tableball.search.tracks import Segment, Track, clean, measure

ADVICE = {
    "gaps": "if the logger is just slow, raise max_gap_s or max_gap_m",
    "driving": "for a vehicle, boat or aircraft that was searching, raise max_speed_kmh",
    "duplicates": "the same sensor has the same legs earlier in the plan",
    "off_map": "check the place, or set a larger [map]",
}


class Searched(NamedTuple):
    """The cleaned tracks, the areas, and each sortie's sensor and exposure."""

    tracks: dict[str, Track]
    areas: dict[str, shapely.Geometry]
    layers: list[tuple[str | None, Layer]]


def read_sorties(sorties: list[Sortie], prior: Prior, notes: list[str]) -> Searched:
    """Read the sorties' files, and lay what counts as searching on the map."""
    projection, grid = prior.projection, prior.grid
    features = _features(sorties, prior)
    segments: dict[str, list[Segment]] = {}
    for sensor in dict.fromkeys(sortie.sensor for sortie in sorties if sortie.track):
        names = [s.name for s in sorties if s.track and s.sensor == sensor]
        measured = iter(measure([f.parts[0] for name in names for f in features[name]]))
        segments |= {name: [next(measured) for _ in features[name]] for name in names}

    tracks, areas, layers = searched = Searched({}, {}, [])
    for sortie in sorties:
        name = sortie.name
        with blaming(sortie.track or sortie.area):
            if sortie.sweep_width_m is None:
                areas[name] = area = projection.area(features[name])
                layers.append((sortie.sensor, Region(area, area_exposure(sortie))))
                if not area.intersects(shapely.box(*grid.bounds)):
                    notes.append(f"Sortie {name!r} is off the map: {ADVICE['off_map']}.")
            else:
                width = sortie.sweep_width_m * sortie.searchers  # they walk abreast
                tracks[name] = track = clean(
                    segments[name], sortie, projection, grid.bounds, sight(width)
                )
                layers.append((sortie.sensor, track_exposure(track.start, track.end, width)))
                notes += _remarks(name, track)
    return searched


def _features(sorties: list[Sortie], prior: Prior) -> dict[str, list[Feature]]:
    read = cache(read_features)  # one export often holds every team's track
    projection, features = prior.projection, {}
    for sortie in sorties:
        path = sortie.track or sortie.area
        assert path is not None
        own = select(path, ("track",) if sortie.track else ("polygon",), sortie.features, read)
        features[sortie.name] = own
        lines = [feature.parts[0] for feature in own]
        points = projection.to_metres(np.concatenate(lines))
        on_map = prior.grid.meets((*points.min(axis=0), *points.max(axis=0)))
        with blaming(path):
            for line in lines:
                require_unswapped(line[len(line) // 2], projection.centre, "the plan")
            if not on_map:
                require_same_signs(lines[0][0], projection.centre, "the plan")
    return features


def _remarks(name: str, track: Track) -> list[str]:
    remarks = [
        f"Sortie {name!r} lost {share:.0%} of its track to {reason.replace('_', ' ')}: {advice}."
        for reason, advice in ADVICE.items()
        if (share := track.dropped_m[reason] / max(track.recorded_m, 1)) > 0.5
    ]
    if track.untimed_m:
        remarks.append(
            f"Sortie {name!r} has {track.untimed_m:,.0f} m with no usable times. That is taken as "
            "searching, so make sure that it was not driven, or drawn on the map."
        )
    return remarks
