"""Run a plan: from its files to the posterior map and where to search next."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from tableball.expr.kernels import Array
from tableball.search.allocation import Prospects
from tableball.search.assignments import Assignment, by_patch, by_segment
from tableball.search.detection import team_width
from tableball.search.grid import Grid, Projection
from tableball.search.highlights import Place, likeliest_places
from tableball.search.losses import beyond_the_map, drops, guesses
from tableball.search.plan import Plan, blaming
from tableball.search.plan_file import read_plan
from tableball.search.prior import Prior, build_prior
from tableball.search.sensors import Belief, Doubt
from tableball.search.sorties import read_sorties
from tableball.search.tracks import Track
from tableball.search.update import Update, update

RANKED_CELLS = 1000
SEED = 1763


@dataclass(frozen=True)
class Result:
    """The state of a search. Probabilities are given the misses, unless they are called prior.

    Attributes
    ----------
    cumulative_pos : float
        The chance that the sorties so far would have found the target.
    sortie_pos : dict
        What each sortie added to that, in the plan's order.
    prior, posterior : array
        The probability of each cell of `grid`, in rows from north to south.
    prior_off_map, off_map : float
        The rest of the probability.
    scenario_weights : dict
    sensors : dict
        A `Belief` for each sensor, with its exact marginal posterior and InferenceData.
    tracks, areas : dict
        Each sortie's cleaned track and what was dropped from it, or its polygons, in the map's
        metres.
    last_known : dict
        The position of each scenario that has one, in the map's metres.
    places : list of Place
        The likeliest squares, which the map numbers.
    ranking : DataFrame
        The segments, or else the best cells, by success per hour.
    hours : array
        The best spread of the hours available, over `segments` or else over the cells.
    assignments : list of Assignment
        The segments, or the patches of cells, that get those hours, from the highest POS down.
    next_pos : float
        The chance of success that this spread buys.
    next_width_m : float
        The effective sweep width of the whole of the next team.
    notes : list of str
        What the planner should be warned of.
    """

    plan: Plan
    inputs: list[Path]
    projection: Projection
    grid: Grid
    segments: dict[str, shapely.Geometry]
    cumulative_pos: float
    sortie_pos: dict[str, float]
    prior: Array
    posterior: Array
    prior_off_map: float
    off_map: float
    scenario_weights: dict[str, float]
    sensors: dict[str, Belief]
    tracks: dict[str, Track]
    areas: dict[str, shapely.Geometry]
    last_known: dict[str, Array]
    places: list[Place]
    ranking: pd.DataFrame
    hours: Array
    assignments: list[Assignment]
    next_pos: float
    next_width_m: float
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
    tracks, areas, layers, dropped = read_sorties(plan, prior, path, notes)
    doubts = {sensor.name: Doubt(sensor) for sensor in plan.sensor}
    for name in doubts:
        if all(sortie.sensor != name for sortie in plan.sortie):
            notes.append(f"No sortie has sensor = {name!r}, so that doubt changes nothing so far.")
    state = update(prior, layers, list(dropped.values()), doubts, plan.next.sensor)

    total, left = (cells.sum() + state.off_map for cells in (state.prior, state.missed))
    with blaming(path):
        if not state.prior.any():
            raise ValueError("no scenario puts any probability on the map; move or enlarge [map]")
        if left < 1e-200:
            raise ValueError(
                "these sorties could not have missed the target; lower a pod, or add a scenario"
            )

    pos = float(np.clip(state.found / total, 0, 1))
    notes += drops(tracks, dict(zip(dropped, state.forgone / total, strict=True)), pos)
    notes += beyond_the_map(tracks, areas, prior.grid.bounds, state.off_map / total, pos)

    effort, width = plan.next, team_width(plan.next)
    notes += guesses(plan)
    swept = width * effort.speed_kmh * 1000  # m² an hour
    rate: Array | float = swept / plan.cell_m**2
    if prior.segments:
        rate = np.array([swept * effort.pace.get(n, 1) / s.area for n, s in prior.segments.items()])
    prospects = Prospects.from_moments(state.findable / left, rate)
    hours = prospects.best_hours(effort.hours)
    success = prospects.success(hours)
    if not hours.any():
        notes.append("The next sortie can find nothing: check its sensor and the segments.")

    if prior.segments:
        assignments = by_segment(prior.segments, hours, success)
    else:
        assignments = by_patch(prior.grid, hours, success, notes)

    posterior = state.missed / left
    rng = np.random.default_rng(SEED)  # one stream, or the sensors' draws would move in step
    return Result(
        plan=plan,
        inputs=inputs,
        projection=prior.projection,
        grid=prior.grid,
        segments=prior.segments,
        cumulative_pos=pos,
        sortie_pos={
            sortie.name: max(float(added / total), 0)
            for sortie, added in zip(plan.sortie, state.added, strict=True)
        },
        prior=state.prior / total,
        posterior=posterior,
        prior_off_map=float(state.off_map / total),
        off_map=float(state.off_map / left),
        scenario_weights={
            scenario.name: float(weight / state.scenarios.sum())
            for scenario, weight in zip(plan.scenario, state.scenarios, strict=True)
        },
        sensors={name: doubt.belief(state.off_map, rng) for name, doubt in doubts.items()},
        tracks=tracks,
        areas=areas,
        last_known={
            scenario.name: prior.projection.to_metres(np.array([scenario.lon, scenario.lat]))
            for scenario in plan.scenario
            if scenario.lat is not None
        },
        places=likeliest_places(prior.grid, posterior),
        ranking=_ranking(prior, state, left, prospects.success_per_hour, hours, success),
        hours=hours if prior.segments else hours.reshape(prior.grid.shape),
        assignments=assignments,
        next_pos=float(success.sum()),
        next_width_m=width,
        notes=notes,
    )


def _ranking(
    prior: Prior, state: Update, left: float, promise: Array, hours: Array, success: Array
) -> pd.DataFrame:
    if prior.segments:
        best = np.argsort(-promise, kind="stable")
        shapes = np.array(list(prior.segments.values()))[best]
        names = [list(prior.segments)[index] for index in best]
        points = shapely.get_coordinates(shapely.point_on_surface(shapes))
        area = shapely.area(shapes)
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
