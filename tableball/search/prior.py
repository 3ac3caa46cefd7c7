"""From a plan's scenarios to the map, and the layers of the prior on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from tableball.expr.kernels import Array
from tableball.search.cloud import bandwidths, smoothed
from tableball.search.features import select
from tableball.search.grid import Bounds, Grid, Projection
from tableball.search.layers import Layer, Normal, Region, Rings
from tableball.search.plan import Plan, PlanError, Scenario, blaming, suggestion
from tableball.search.poa_table import read_poa
from tableball.search.raster import Raster, read_raster
from tableball.search.reading.particles import Particles, read_particles
from tableball.search.reading.shapes import Feature, densified
from tableball.search.slips import lost_sign, require_near, require_same_signs, require_unswapped
from tableball.search.units import length

CIRCLE_SIDES = 720  # the polygon then has the circle's area, to 13 parts in a million

type Content = Raster | Particles | list[Feature]


@dataclass(frozen=True)
class Prior:
    """The map and the scenarios on it. What a scenario's layers lack of 1 is off the map."""

    projection: Projection
    grid: Grid
    segments: dict[str, shapely.Geometry]
    weights: Array
    scenarios: list[list[Layer]]


class Source(NamedTuple):
    """A scenario with what its file holds, its middle, and what to blame for a fault in it."""

    scenario: Scenario
    content: Content
    middle: Array
    blame: object


def build_prior(plan: Plan, path: Path, notes: list[str]) -> Prior:
    """Read the scenarios' files, and choose a map that holds them."""
    outlines = select(plan.segments, ("polygon",), notes=notes) if plan.segments else []
    sources = [_source(scenario, outlines, plan, path, notes) for scenario in plan.scenario]
    centre = np.array([plan.map.lon, plan.map.lat]) if plan.map else sources[0].middle
    centre_name = "[map]" if plan.map else f"scenario {plan.scenario[0].name!r}"
    for source in sources:
        with blaming(source.blame):
            require_unswapped(source.middle, centre, centre_name)
    projection = Projection(centre)

    with blaming(plan.segments):
        if outlines:
            require_unswapped(_middle(outlines), centre, centre_name)
        segments = _segments(outlines, projection, notes)
    with blaming(path):
        for name in plan.next.pace:
            if name not in segments:
                raise ValueError(f"pace: no segment is named {name!r}{suggestion(name, segments)}")

    parts, unit = [], plan.length_unit
    for source in sources:
        with blaming(source.blame):
            parts.append(_parts(source.scenario, source.content, projection, segments, unit, notes))
    grid = Grid.covering(_extent(plan, parts, projection), plan.cell_m)

    for source, own in zip(sources, parts, strict=True):
        with blaming(source.blame):
            if not grid.meets(_bounds(own, projection)):
                require_near(source.middle, centre, centre_name)
                notes.append(
                    f"Scenario {source.scenario.name!r} is off the map, so no sortie counts "
                    "against it: check its place, or set a larger [map]."
                )
            elif not plan.map and grid.excess(unit):
                require_near(source.middle, centre, centre_name)
            elif doubt := lost_sign(source.middle, centre, centre_name):
                notes.append(f"In scenario {source.scenario.name!r}, {doubt}.")
    if segments and not any(grid.meets(shape.bounds) for shape in segments.values()):
        with blaming(plan.segments):
            require_same_signs(_middle(outlines), centre, centre_name)
    if excess := grid.excess(unit):
        raise PlanError(f"{path}: {excess}")

    scenarios = []
    for source, own in zip(sources, parts, strict=True):
        with blaming(source.blame):
            scenarios.append(
                [p.onto(grid, projection) if isinstance(p, Raster) else p for p in own]
            )
    weights = np.array([scenario.weight for scenario in plan.scenario], dtype=float)
    return Prior(projection, grid, segments, weights / weights.sum(), scenarios)


def _source(
    scenario: Scenario, segments: list[Feature], plan: Plan, path: Path, notes: list[str]
) -> Source:
    file = scenario.line or scenario.polygons or scenario.raster or scenario.points
    blame = plan.segments if scenario.table else file or f"{path}: scenario {scenario.name!r}"
    with blaming(blame):
        content = _read(scenario, segments, notes)
        return Source(scenario, content, _middle(content), blame)


def _read(scenario: Scenario, segments: list[Feature], notes: list[str]) -> Content:
    if scenario.points:
        return read_particles(scenario.points, scenario.time, notes)
    if scenario.raster:
        return read_raster(scenario.raster, scenario.values, scenario.nodata)
    if scenario.polygons:
        return select(scenario.polygons, ("polygon",), scenario.features, notes=notes)
    if scenario.line:
        return select(scenario.line, ("track", "route"), scenario.features, notes=notes)
    if scenario.table:
        return segments
    return [Feature("point", scenario.name, [np.array([[scenario.lon, scenario.lat, np.nan]])])]


def _middle(source: Content) -> Array:
    if isinstance(source, Raster):
        return source.middle()
    if isinstance(source, Particles):
        places = source.places
    else:
        places = np.concatenate([feature.parts[0][:, :2] for feature in source])
    # Longitudes are measured from the first, so that the antimeridian is no obstacle.
    offsets = (places - places[0] + 180) % 360 - 180
    return places[0] + (offsets.min(axis=0) + offsets.max(axis=0)) / 2


def _segments(
    outlines: list[Feature], projection: Projection, notes: list[str]
) -> dict[str, shapely.Geometry]:
    """Join the polygons that share a name, and give shared ground to the segment listed first."""
    by_name: dict[str, list[Feature]] = {}
    for number, outline in enumerate(outlines, start=1):
        if "\N{REPLACEMENT CHARACTER}" in outline.name:  # two such names could become one
            raise ValueError(f"the name {outline.name!r} has lost a letter; save it as UTF-8")
        by_name.setdefault(outline.name or f"polygon {number}", []).append(outline)
    shapes = np.array([projection.area(polygons) for polygons in by_name.values()])
    segments = {}
    for index, (name, shape) in enumerate(zip(by_name, shapes, strict=True)):
        earlier = shapes[:index][shapely.intersects(shapes[:index], shape)]
        segments[name] = shape.difference(shapely.union_all(earlier))
        shared = 1 - segments[name].area / shape.area
        if shared > 0.999:
            raise ValueError(
                f"the segment {name!r} lies wholly within those listed before it; "
                "list it first, or remove it"
            )
        if shared > 0.01:
            notes.append(
                f"{shared:.0%} of segment {name!r} lies in earlier ones, and counts there."
            )
    return segments


def _parts(
    scenario: Scenario,
    source: Content,
    projection: Projection,
    segments: dict[str, shapely.Geometry],
    unit: str,
    notes: list[str],
) -> list[Layer | Raster]:
    def evenly(shape: shapely.Geometry, share: float) -> Region:
        return Region(shape, share / shape.area, per_m2=True)

    if isinstance(source, Raster):
        return [source]
    if isinstance(source, Particles):
        return [*_cloud(scenario, source, projection, unit, notes)]
    if scenario.table:
        poa = read_poa(scenario.table, segments)
        return [evenly(segments[name], share) for name, share in poa.items() if share]
    if scenario.polygons:
        return [evenly(projection.area(source), 1)]

    lines = [projection.to_metres(densified(own.parts[0], own.edges)) for own in source]
    if scenario.radius_m:
        centre = shapely.Point(lines[0][0])
        return [evenly(centre.buffer(scenario.radius_m, quad_segs=CIRCLE_SIDES // 4), 1)]
    if scenario.rings_m:
        return [Rings(lines[0][0], np.array(scenario.rings_m, dtype=float))]
    assert scenario.sigma_m is not None
    if not scenario.line:
        return [Normal(lines[0], np.ones(1), scenario.sigma_m)]
    start, end = (np.concatenate([line[cut] for line in lines]) for cut in (np.s_[:-1], np.s_[1:]))
    line = Normal.along(start, end, scenario.sigma_m / 4)
    if not line.weights.size:
        raise ValueError("the line has no length; for one place, give lat, lon and sigma_m")
    return [Normal(line.points, line.weights / line.weights.sum(), scenario.sigma_m)]


def _cloud(
    scenario: Scenario, particles: Particles, projection: Projection, unit: str, notes: list[str]
) -> Sequence[Layer]:
    points, weights = projection.to_metres(particles.places), particles.weights
    if scenario.sigma_m:
        return smoothed(points, weights, np.full(len(points), scenario.sigma_m))
    sigmas = bandwidths(points, weights)
    notes.append(
        f"Scenario {scenario.name!r} smooths its {len(points):,} particles by Scott's rule, "
        f"applied locally, with a median sd of {length(np.median(sigmas), unit)}. "
        f"Or give sigma_{unit}."
    )
    return smoothed(points, weights, sigmas)


def _extent(plan: Plan, parts: list[list[Layer | Raster]], projection: Projection) -> Bounds:
    if plan.map:
        east, north = plan.map.width_m / 2, plan.map.height_m / 2
        return -east, -north, east, north
    return _bounds([part for own in parts for part in own], projection)


def _bounds(parts: list[Layer | Raster], projection: Projection) -> Bounds:
    bounds = np.array([p.bounds(projection) if isinstance(p, Raster) else p.bounds for p in parts])
    (west, south), (east, north) = bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)
    return west, south, east, north
