"""Run a plan: from its files to the posterior map and where to search next."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from tableball.expr.kernels import Array
from tableball.search.allocation import Prospects
from tableball.search.detection import area_exposure, sight, track_exposure
from tableball.search.features import Feature, read_features, select
from tableball.search.grid import Grid, Projection, require_unswapped
from tableball.search.layers import Layer, Region
from tableball.search.plan import Plan, Sortie, blaming, read_plan
from tableball.search.prior import Prior, build_prior
from tableball.search.sensors import Belief, Doubt
from tableball.search.tracks import Segment, Track, clean, measure
from tableball.search.update import Update, update

RANKED_CELLS = 1000
SEED = 1763
ADVICE = {
    "gaps": "if the logger is just slow, raise max_gap_s or max_gap_m",
    "driving": "for a vehicle, boat or aircraft that was searching, raise max_speed_kmh",
    "duplicates": "the same sensor has the same legs earlier in the plan",
    "off_map": "check the place, or set a larger [map]",
}


@dataclass(frozen=True)
class Result:
    """The state of a search. Probabilities are given the misses, unless they are called prior.

    Attributes
    ----------
    cumulative_pos : float
        The chance that the sorties so far would have found the target.
    prior, posterior : array
        The probability of each cell of `grid`, in rows from north to south.
    prior_off_map, off_map : float
        The rest of the probability.
    scenario_weights : dict
    sensors : dict
        A `Belief` for each sensor, with its exact marginal posterior and InferenceData.
    tracks, areas : dict
        Each sortie's cleaned track and dropped metres, or its polygons in the map's metres.
    ranking : DataFrame
        The segments, or else the best cells, by success per hour.
    hours : array
        The best spread of the hours available, over `segments` or else over the cells.
    next_pos : float
        The chance of success that this spread buys.
    notes : list of str
        What the planner should be warned of.
    """

    plan: Plan
    inputs: list[Path]
    projection: Projection
    grid: Grid
    segments: dict[str, shapely.Geometry]
    cumulative_pos: float
    prior: Array
    posterior: Array
    prior_off_map: float
    off_map: float
    scenario_weights: dict[str, float]
    sensors: dict[str, Belief]
    tracks: dict[str, Track]
    areas: dict[str, shapely.Geometry]
    ranking: pd.DataFrame
    hours: Array
    next_pos: float
    notes: list[str]


def run(path: str | os.PathLike[str]) -> Result:
    """Update a plan's prior by its sorties, and work out where to search next.

    Parameters
    ----------
    path : path-like
        A plan, in TOML.

    Returns
    -------
    Result

    Raises
    ------
    PlanError
        If the plan or one of its files cannot be used.
    """
    path, notes = Path(path), list[str]()
    plan, inputs = read_plan(path)
    prior = build_prior(plan, path, notes)
    tracks, areas, layers = _sorties(plan, prior, notes)
    doubts = {sensor.name: Doubt(sensor) for sensor in plan.sensor}
    for name in doubts:
        if all(sortie.sensor != name for sortie in plan.sortie):
            notes.append(f"No sortie has sensor = {name!r}, so that doubt changes nothing so far.")
    state = update(prior, layers, doubts, plan.next.sensor)

    total, left = (cells.sum() + state.off_map for cells in (state.prior, state.missed))
    with blaming(path):
        if not state.prior.any():
            raise ValueError("no scenario puts any probability on the map; check [map]")
        if left < 1e-200:
            raise ValueError(
                "these sorties could not have missed the target; lower a pod, or add a scenario"
            )

    effort = plan.next
    swept = effort.sweep_width_m * effort.searchers * effort.speed_kmh * 1000  # m² an hour
    rate: Array | float = swept / plan.cell_m**2
    if prior.segments:
        rate = np.array([swept * effort.pace.get(n, 1) / s.area for n, s in prior.segments.items()])
    prospects = Prospects.from_moments(state.findable / left, rate)
    hours = prospects.best_hours(effort.hours)
    success = prospects.success(hours)
    if not hours.any():
        notes.append("The next sortie can find nothing: check its sensor and the segments.")

    rng = np.random.default_rng(SEED)  # one stream, or the sensors' draws would move in step
    return Result(
        plan=plan,
        inputs=inputs,
        projection=prior.projection,
        grid=prior.grid,
        segments=prior.segments,
        cumulative_pos=float(np.clip(state.found / total, 0, 1)),
        prior=state.prior / total,
        posterior=state.missed / left,
        prior_off_map=float(state.off_map / total),
        off_map=float(state.off_map / left),
        scenario_weights={
            scenario.name: float(weight / state.scenarios.sum())
            for scenario, weight in zip(plan.scenario, state.scenarios, strict=True)
        },
        sensors={name: doubt.belief(state.off_map, rng) for name, doubt in doubts.items()},
        tracks=tracks,
        areas=areas,
        ranking=_ranking(prior, state, left, prospects.success_per_hour, hours, success),
        hours=hours if prior.segments else hours.reshape(prior.grid.shape),
        next_pos=float(success.sum()),
        notes=notes,
    )


def _sorties(
    plan: Plan, prior: Prior, notes: list[str]
) -> tuple[dict[str, Track], dict[str, shapely.Geometry], list[tuple[str | None, Layer]]]:
    """Return the cleaned tracks, the areas, and each sortie's sensor and exposure."""
    projection, grid = prior.projection, prior.grid
    read = cache(read_features)  # one export often holds every team's track
    features = {sortie.name: _features(sortie, prior, read) for sortie in plan.sortie}
    segments: dict[str, list[Segment]] = {}
    for sensor in dict.fromkeys(sortie.sensor for sortie in plan.sortie if sortie.track):
        names = [s.name for s in plan.sortie if s.track and s.sensor == sensor]
        measured = iter(measure([f.parts[0] for name in names for f in features[name]]))
        segments |= {name: [next(measured) for _ in features[name]] for name in names}

    tracks, areas, layers = {}, {}, list[tuple[str | None, Layer]]()
    for sortie in plan.sortie:
        name = sortie.name
        with blaming(sortie.track or sortie.area):
            if sortie.sweep_width_m is None:
                areas[name] = area = projection.area(features[name])
                layers.append((sortie.sensor, Region(area, area_exposure(sortie))))
                if not area.intersects(shapely.box(*grid.bounds)):
                    notes.append(f"Sortie {name!r} is off the map: {ADVICE['off_map']}.")
                continue
            width = sortie.sweep_width_m * sortie.searchers  # they walk abreast
            tracks[name] = track = clean(
                segments[name], sortie, projection, grid.bounds, sight(width)
            )
            layers.append((sortie.sensor, track_exposure(track.start, track.end, width)))
        notes += _remarks(name, track)
    return tracks, areas, layers


def _features(sortie: Sortie, prior: Prior, read: Callable[[Path], list[Feature]]) -> list[Feature]:
    path = sortie.track or sortie.area
    assert path is not None
    features = select(path, ("track",) if sortie.track else ("polygon",), sortie.features, read)
    with blaming(path):
        for feature in features:
            points = feature.parts[0]
            require_unswapped(points[len(points) // 2], prior.projection.centre, "the plan")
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


def _ranking(
    prior: Prior, state: Update, left: float, promise: Array, hours: Array, success: Array
) -> pd.DataFrame:
    if prior.segments:
        best = np.argsort(-promise, kind="stable")
        shapes = np.array(list(prior.segments.values()))[best]
        names = [list(prior.segments)[index] for index in best]
        points, area = (
            shapely.get_coordinates(shapely.point_on_surface(shapes)),
            shapely.area(shapes),
        )
        before, after = state.segment_priors[best], state.segment_missed[best]
    else:
        count = min(RANKED_CELLS, len(promise))
        best = np.sort(np.argpartition(-promise, count - 1)[:count])
        best = best[np.argsort(-promise[best], kind="stable")]
        names = ["row {} column {}".format(*divmod(index, prior.grid.columns)) for index in best]
        points, area = prior.grid.centres(best), prior.grid.step**2
        before, after = state.prior.flat[best], state.missed.flat[best]
    lon, lat = prior.projection.to_degrees(points).T
    pod = np.divide(before - after, before, where=before > 0, out=before * np.nan).clip(0, 1)
    columns = {
        "name": names,
        "lat": lat,
        "lon": lon,
        "area_km2": area / 1e6,
        "prior_poa": before,
        "pod_so_far": pod.round(12),
        "poa": after / left,
        "success_per_hour": promise[best],
        "hours": hours[best],
        "pos": success[best],
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(1, len(best) + 1, name="rank"))
