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
from tableball.search.layers import Layer, Region, span, walk
from tableball.search.prior import Prior
from tableball.search.sensors import Doubt, Exposure
from tableball.search.swath import Swath


class Key(NamedTuple):
    """What a layer is: part of a scenario, a sortie, something dropped from one, or a segment."""

    role: str
    owner: int | str | None  # the scenario's or segment's index, or the sortie's sensor
    number: int = 0


@dataclass(frozen=True)
class Update:
    """Joint probabilities of a place, or a scenario, and of missing the target so far.

    `findable` is the part in which the next sensor works, for each cell or segment. If that
    sensor's sweep width is in doubt, it has two more rows, weighted by the factor and its square.
    `added` is each sortie's part of `found`, after those before it, and `forgone` is what each
    drop would have added after them all.
    """

    prior: Array
    missed: Array
    off_map: float
    scenarios: Array
    segment_priors: Array
    segment_missed: Array
    findable: Array
    found: float
    added: Array
    forgone: Array


class Sweep:
    """A tile's exposure to each sensor, and its chance of a miss, as they grow sortie by sortie."""

    def __init__(self, mass: Array, doubts: dict[str, Doubt]) -> None:
        self._mass, self._doubts = mass, doubts
        self.misses = {name: np.ones(mass.shape) for name in [None, *doubts]}
        # That from tracks' bands and that from even cover, since a doubt bears on them differently.
        self.exposures = {name: np.zeros((2, *mass.shape)) for name in doubts}

    def search(self, sensor: str | None, layer: Layer, exposure: Array, *, keep: bool) -> float:
        """Return the probability that some more exposure finds, and perhaps add it to the rest."""
        exposed = exposure > 0
        box = span(exposed.any(axis=1)), span(exposed.any(axis=0))
        if not box[0].stop:
            return 0
        before = self.misses[sensor][box]
        if sensor is None:
            after = before * np.exp(-exposure[box], where=exposed[box], out=np.ones_like(before))
        else:
            grown = self.exposures[sensor][:, *box]
            grown = grown if keep else grown.copy()
            grown[int(isinstance(layer, Region | Swath))] += exposure[box]
            after = self._doubts[sensor].miss(Exposure(*grown))
        others = (miss[box] for name, miss in self.misses.items() if name != sensor)
        found = np.einsum("ij,ij", prod(others, start=self._mass[box]), before - after)
        if keep:
            before[...] = after
        return float(found)


@rasterio.env.ensure_env
def update(
    prior: Prior,
    sorties: list[tuple[str | None, Layer]],
    drops: list[tuple[str | None, Layer]],
    doubts: dict[str, Doubt],
    next_sensor: str | None,
) -> Update:
    """Return the state after all the sorties, and tally the evidence about each sensor."""
    grid, count = prior.grid, len(prior.segments)
    layers: dict[Key, Layer] = {}
    for index, parts in enumerate(prior.scenarios):
        layers |= {Key("scenario", index, n): part for n, part in enumerate(parts)}
    for role, listed in {"sortie": sorties, "drop": drops}.items():
        layers |= {Key(role, sensor, n): layer for n, (sensor, layer) in enumerate(listed)}
    layers |= {Key("segment", n): Region(s) for n, s in enumerate(prior.segments.values())}
    corrections = _corrections(grid, layers)

    powers = 3 if next_sensor and doubts[next_sensor].sensor.sweep_width_cv else 1
    extra = powers if next_sensor else 0  # with no sensor, all that was missed is findable
    cells = np.zeros((2 if count else 2 + extra, *grid.shape))
    segments = np.zeros((2 + extra, count))
    on_map, found, missed = np.zeros((3, len(prior.scenarios)))
    finds = {"sortie": np.zeros(len(sorties)), "drop": np.zeros(len(drops))}

    for tile, near in walk(grid, layers, lambda near: any(k.role == "scenario" for k in near)):
        fields: dict[str, dict] = defaultdict(dict)
        for key, layer in near.items():
            if key.role not in finds:
                values = layer.on(tile) * corrections[key] if key in corrections else layer.on(tile)
                group = fields[key.role]
                group[key.owner] = group[key.owner] + values if key.owner in group else values
        if not fields["scenario"]:
            continue
        mass = np.zeros(tile.shape)
        for index, part in fields["scenario"].items():
            mass += prior.weights[index] * part
        sweep = Sweep(mass, doubts)
        for (role, owner, n), layer in near.items():  # in the plan's order, and then the drops
            if role in finds:
                assert not isinstance(owner, int)
                finds[role][n] += sweep.search(owner, layer, layer.on(tile), keep=role == "sortie")
        miss, findable = _misses(mass, sweep, doubts, next_sensor, powers)
        hit = 1 - miss

        for index, own in fields["scenario"].items():
            on_map[index] += own.sum()
            found[index] += np.vdot(own, hit)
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
        findable=segments[-powers:] if count else cells[-powers:].reshape(powers, -1),
        found=float(prior.weights @ found),
        added=finds["sortie"],
        forgone=finds["drop"],
    )


def _misses(
    mass: Array,
    sweep: Sweep,
    doubts: dict[str, Doubt],
    next_sensor: str | None,
    powers: int,
) -> tuple[Array, list[Array]]:
    """Return each pixel's chance of a miss, and the next sensor's rows of `Update.findable`."""
    exposures = {name: Exposure(*own) for name, own in sweep.exposures.items()}
    trusted, misses = sweep.misses[None], {name: sweep.misses[name] for name in doubts}

    def but_for(sensor: str | None) -> Array:
        return prod((miss for name, miss in misses.items() if name != sensor), start=trusted)

    for name, exposure in exposures.items():
        doubts[name].tally(exposure, mass * but_for(name))
    if next_sensor is None:
        return but_for(None), []
    left = mass * but_for(next_sensor)
    doubt, exposure = doubts[next_sensor], exposures[next_sensor]
    return but_for(None), [left * doubt.moment(exposure, power) for power in range(powers)]


def _corrections(grid: Grid, layers: dict[Key, Layer]) -> dict[Key, float]:
    """Return the factors that make the pixels of each polygon in the prior add up to its share."""
    regions = {
        key: layer
        for key, layer in layers.items()
        if key.role == "scenario" and isinstance(layer, Region)
    }

    def has_an_edge(near: dict[Key, Layer]) -> bool:
        return any(k in regions and isinstance(v, Region) and not v.fills for k, v in near.items())

    sampled = dict.fromkeys(regions, 0.0)
    for tile, near in walk(grid, layers, has_an_edge) if regions else ():
        for key in near.keys() & regions.keys():
            sampled[key] += near[key].on(tile).sum()
    sheet = shapely.box(*grid.bounds)
    return {
        key: region.value * region.shape.intersection(sheet).area / sampled[key]
        for key, region in regions.items()
        if sampled[key]
    }
