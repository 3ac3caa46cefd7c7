"""The results as one table, with a row for each data set, and how that becomes a `Dataset`."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from tableball.expr.kernels import Array
from tableball.expr.nodes import Shape

EVIDENCE, EVIDENCE_ERROR, ERROR = "log_evidence", "log_evidence_error", "numerical_error"
ROUTE, SUMMARY = "route", "summary"

type Figures = Mapping[str, Array]
"""Values for some of the results, with the data sets on the first axis."""

type Coords = Mapping[Any, Array]
"""The labels along each axis of one data set's result."""


@dataclass(frozen=True)
class Columns:
    """Where each result lies in a row of the table."""

    coords: Mapping[str, Coords]

    def shape_of(self, name: str) -> Shape:
        """Return the shape of a result for one data set."""
        return tuple(map(len, self.coords[name].values()))

    @property
    def width(self) -> int:
        """How many there are."""
        return sum(prod(self.shape_of(name)) for name in self.coords)

    def _places(self) -> dict[str, Array]:
        """Return the column of each element of each result."""
        shapes = {name: self.shape_of(name) for name in self.coords}
        starts = accumulate(map(prod, shapes.values()), initial=0)
        return {
            name: np.arange(start, start + prod(shape)).reshape(shape)
            for (name, shape), start in zip(shapes.items(), starts, strict=False)
        }

    def fill(self, table: Array, rows: Array, figures: Figures) -> None:
        """Write figures into some rows. One that has fewer elements fills the first of them."""
        places = self._places()
        for name, values in figures.items():
            shape, room = values.shape[1:], self.shape_of(name)
            if len(shape) != len(room) or any(np.greater(shape, room)):
                raise ValueError(f"{name} has shape {shape}, but there is room for {room}")
            columns = places[name][tuple(map(slice, shape))].ravel()
            table[rows[:, None], columns] = values.reshape(len(rows), len(columns))

    def dataset(self, table: xr.Variable, routes: xr.Variable) -> xr.Dataset:
        """Return the results by name. They are lazy if the table is."""
        [dim], variables, start = routes.dims, {}, 0
        for name, coords in self.coords.items():
            shape = self.shape_of(name)
            values = table.data[:, start : start + prod(shape)].reshape((len(routes), *shape))
            variables[name] = xr.DataArray(values, dict(coords), [dim, *coords])
            start += prod(shape)
        return xr.Dataset({**variables, ROUTE: routes})
