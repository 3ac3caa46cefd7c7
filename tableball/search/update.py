"""Multiply the prior by the chance that every sortie missed, in one walk over the map."""

from collections import defaultdict
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
import rasterio
import shapely

from tableball.expr.kernels import Array
from tableball.search.grid import Grid
from tableball.search.layers import Layer, Region, walk
from tableball.search.prior import Prior
from tableball.search.sensors import Doubt, Exposure


class Key(NamedTuple):
    """What a layer is: part of a scenario, a sortie by track or by area, or a segment."""

    role: str
    owner: int | str | None  # the scenario's or segment's index, or the sortie's sensor
    number: int = 0


@dataclass(frozen=True)
class Update:
    """Joint probabilities of a place, or a scenario, and of missing the target so far.

    `findable` is the part in which the next sensor works, for each cell or segment. If that
    sensor's sweep width is in doubt, it has two more rows, weighted by the factor and its square.
    """

    prior: Array
    missed: Array
    off_map: float
    scenarios: Array
    segment_priors: Array
    segment_missed: Array
    findable: Array
    found: float


@rasterio.env.ensure_env
def update(
    prior: Prior,
    sorties: list[tuple[str | None, Layer]],
    doubts: dict[str, Doubt],
    next_sensor: str | None,
) -> Update:
    """Return the state after all the sorties, and tally the evidence about each sensor."""
    grid, count = prior.grid, len(prior.segments)
    layers: dict[Key, Layer] = {}
    for index, parts in enumerate(prior.scenarios):
        layers |= {Key("scenario", index, n): part for n, part in enumerate(parts)}
    for n, (sensor, layer) in enumerate(sorties):
        layers[Key("area" if isinstance(layer, Region) else "track", sensor, n)] = layer
    layers |= {Key("segment", n): Region(s) for n, s in enumerate(prior.segments.values())}
    corrections = _corrections(grid, layers)

    powers = 3 if next_sensor and doubts[next_sensor].sensor.sweep_width_cv else 1
    cells = np.zeros((2 if count else 2 + powers, *grid.shape))
    segments = np.zeros((2 + powers, count))
    on_map, found, missed = np.zeros((3, len(prior.scenarios)))

    for tile, near in walk(grid, layers):
        fields: dict[str, dict] = defaultdict(dict)
        for key, layer in near.items():
            values = layer.on(tile) * corrections[key] if key in corrections else layer.on(tile)
            group = fields[key.role]
            group[key.owner] = group[key.owner] + values if key.owner in group else values
        if not fields["scenario"]:
            continue
        mass = np.zeros(tile.shape)
        for index, own in fields["scenario"].items():
            mass += prior.weights[index] * own
        miss, findable = _misses(mass, fields["track"], fields["area"], doubts, next_sensor, powers)

        for index, own in fields["scenario"].items():
            on_map[index] += own.sum()
            found[index] += np.vdot(own, 1 - miss)
            missed[index] += np.vdot(own, miss)  # not by subtraction, for either may be tiny
        pixels = [mass, mass * miss, *findable]
        for totals, values in zip(cells, pixels, strict=False):
            grid.add(totals, tile, values)
        for index, inside in fields["segment"].items():
            segments[:, index] += [np.vdot(inside, values) for values in pixels]

    off_map = np.where(on_map < 1 - 1e-12, 1 - on_map, 0)  # rounding error is not probability
    return Update(
        prior=cells[0],
        missed=cells[1],
        off_map=float(prior.weights @ off_map),
        scenarios=prior.weights * (missed + off_map),
        segment_priors=segments[0],
        segment_missed=segments[1],
        findable=segments[2:] if count else cells[2:].reshape(powers, -1),
        found=float(prior.weights @ found),
    )


def _misses(
    mass: Array,
    tracks: dict[str | None, Array],
    areas: dict[str | None, Array],
    doubts: dict[str, Doubt],
    next_sensor: str | None,
    powers: int,
) -> tuple[Array, list[Array]]:
    """Return each pixel's chance of a miss, and its rows of `Update.findable`."""
    none = np.zeros_like(mass)
    trusted = np.exp(-(tracks.get(None, none) + areas.get(None, none)))
    exposures = {name: Exposure(tracks.get(name, none), areas.get(name, none)) for name in doubts}
    misses = {name: doubts[name].miss(exposure) for name, exposure in exposures.items()}

    def but_for(sensor: str | None) -> Array:
        return prod((miss for name, miss in misses.items() if name != sensor), start=trusted)

    for name, exposure in exposures.items():
        doubts[name].tally(exposure, mass * but_for(name))
    left = mass * but_for(next_sensor)
    if next_sensor is None:
        return but_for(None), [left]
    doubt, exposure = doubts[next_sensor], exposures[next_sensor]
    return but_for(None), [left * doubt.moment(exposure, power) for power in range(powers)]


def _corrections(grid: Grid, layers: dict[Key, Layer]) -> dict[Key, float]:
    """Return the factors that make the pixels of each polygon in the prior add up to its share."""
    regions = {
        key: layer
        for key, layer in layers.items()
        if key.role == "scenario" and isinstance(layer, Region)
    }
    sampled = dict.fromkeys(regions, 0.0)
    for tile, near in walk(grid, layers) if regions else ():
        for key in near.keys() & regions.keys():
            sampled[key] += near[key].on(tile).sum()
    sheet = shapely.box(*grid.bounds)
    return {
        key: region.value * region.shape.intersection(sheet).area / sampled[key]
        for key, region in regions.items()
        if sampled[key]
    }
