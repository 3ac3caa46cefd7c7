"""Convert a posterior to each of the four forms."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tableball.errors import NoExactSolution
from tableball.exact.conjugate import Conjugate
from tableball.exact.solution import Solution
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Variable, constant
from tableball.forms import CannotAnswer, Parametric, Point, Sampler, Table
from tableball.forms.cells import (
    CELLS,
    NEGLIGIBLE,
    TAIL,
    Edges,
    cell_count,
    cells_of,
    ends,
    requested,
    require_room,
)
from tableball.forms.draws import element_names
from tableball.forms.estimate import Accuracy
from tableball.forms.form import Seed
from tableball.forms.table import from_cells
from tableball.graph.reading import Reading
from tableball.laws.law import selected
from tableball.posterior.dispatch import Laws, is_discrete
from tableball.posterior.drawing import draws_of
from tableball.posterior.lifting import gaussian_block
from tableball.posterior.marginal import Marginal

DRAWS = 100_000
MAX_EXACT_COVARIANCE = 300  # elements; it takes a variance for each pair

type Names = str | Sequence[str] | None


class Element(NamedTuple):
    """One number of a variable, and the names of its states if it has any."""

    source: Expr
    place: int
    labels: tuple[object, ...] | None

    @property
    def expr(self) -> Expr:
        """The scalar expression."""
        return layout.gather(self.source, self.place)


type Elements = Mapping[str, Element]


class Convertible(ABC):
    """The methods of `Posterior` that return a form.

    Each element becomes a variable of the form, named as in `summary`, and a Categorical takes its
    labels. `var_names` lists variables, Deterministics or single elements such as ``"theta[a]"``,
    and defaults to the free variables. `draws` are made only where there is no exact route.
    """

    _reading: Reading
    _laws: Laws

    @abstractmethod
    def __iter__(self) -> Iterator[str]: ...

    @abstractmethod
    def _expr(self, name: str) -> Expr: ...

    def _elements(self, var_names: Names) -> dict[str, Element]:
        snapshot = self._reading.snapshot
        found: dict[str, Element] = {}
        for wanted in snapshot.free if var_names is None else np.atleast_1d(var_names).tolist():
            name = wanted if wanted in self else wanted.partition("[")[0]
            source, labels = self._expr(name), snapshot.labels_of(name)
            names = element_names(name, list(snapshot.coords_of(name, source.shape).values()))
            if wanted not in (name, *names):
                raise KeyError(f"{name} has no element {wanted!r}; its first is {names[0]!r}")
            found |= {
                x: Element(source, i, labels) for i, x in enumerate(names) if wanted in (name, x)
            }
        if not found:
            raise ValueError("a form needs at least one variable")
        return found

    def to_sampler(self, var_names: Names = None) -> Sampler:
        """Return a `Sampler` of independent exact draws."""
        return _sampler(self._laws.solution, self._elements(var_names))

    def to_table(
        self,
        var_names: Names = None,
        edges: Edges = CELLS,
        *,
        draws: int = DRAWS,
        random_seed: Seed = None,
    ) -> Table:
        """Return a `Table`, with `edges` as in `Parametric.to_table`.

        It is exact for discrete variables, and for one continuous element. Any other is counted
        from draws, and its probabilities say so. One that is too large is refused at once.
        """
        return _table(self._laws, self._elements(var_names), edges, draws, random_seed)

    def to_parametric(
        self, var_names: Names = None, *, draws: int = DRAWS, random_seed: Seed = None
    ) -> Parametric:
        """Return a `Parametric`: the closed form if there is one, and otherwise one normal.

        The normal has the posterior's moments. It loses any variable with labels, and marks each
        answer as an approximation.
        """
        elements = self._elements(var_names)
        with suppress(NoExactSolution):
            return _closed_form(self._laws, elements)
        numbers = {name: x for name, x in elements.items() if x.labels is None}
        if len(numbers) <= 1:
            with suppress(NoExactSolution):
                each = [_marginal(self._laws, *pair) for pair in numbers.items()]
                mean, cov = np.array([x.mean() for x in each]), np.diag([x.var() for x in each])
                return Parametric._normal(list(numbers), mean, cov)
        return _sampler(self._laws.solution, numbers).to_parametric(draws, random_seed)

    def to_point(
        self, var_names: Names = None, *, draws: int = DRAWS, random_seed: Seed = None
    ) -> Point:
        """Return a `Point`: the likeliest state of the discrete variables, and medians in it."""
        elements = self._elements(var_names)
        discrete = [is_discrete(element.source) for element in elements.values()]
        with suppress(NoExactSolution, CannotAnswer):
            if all(discrete):
                return _of_states(self._laws, elements).to_point()
            if not any(discrete):
                return Point(
                    {name: _marginal(self._laws, name, x).median() for name, x in elements.items()}
                )
        return _sampler(self._laws.solution, elements).to_point(draws, random_seed)


def _sampler(solution: Solution, elements: Elements) -> Sampler:
    # Only the elements that were asked for are kept, each in a column of its variable's draws.
    places: dict[Expr, dict[int, int]] = defaultdict(dict)
    for source, place, _ in elements.values():
        places[source].setdefault(place, len(places[source]))
    picked = [layout.gather(source, np.array([*kept])) for source, kept in places.items()]
    dtypes = ["int64" if source.range.integer else "float64" for source in places]

    def draw(size: int, rng: np.random.Generator) -> dict[str, Array]:
        values = dict(zip(places, draws_of(solution, picked, dtypes, size, rng), strict=True))
        columns = {}
        for name, (source, place, labels) in elements.items():
            x = values[source][:, places[source][place]]
            columns[name] = x if labels is None else np.array(labels)[x]
        return columns

    return Sampler(draw)


def _table(laws: Laws, elements: Elements, edges: Edges, draws: int, seed: Seed) -> Table:
    requests = requested(edges, (name for name, x in elements.items() if not is_discrete(x.source)))
    bounds = [element.source.range for element in elements.values()]
    states = [x.high - x.low + 1 for x in bounds if x.integer and np.isfinite(x.high - x.low)]
    require_room([*states, *map(cell_count, requests.values())])
    with suppress(NoExactSolution):
        if not requests:
            return _of_states(laws, elements)
        if len(elements) == 1:
            [(name, element)] = elements.items()
            return _of_cells(laws, name, element, requests[name])
    return _sampler(laws.solution, elements).to_table(edges, draws, seed)


def _of_cells(laws: Laws, name: str, element: Element, request: Any) -> Table:
    marginal = _marginal(laws, name, element)
    cells = cells_of(request, partial(marginal.ppf, [TAIL, 1 - TAIL]), marginal.support())
    left, right = ends(cells)
    # An atom on an edge belongs to the cell below, if there is one.
    chances = marginal.between(np.r_[-np.inf, np.nextafter(left[1:], np.inf)], right)
    # A run of cells errs by the distribution function's error at its two ends.
    accuracy = Accuracy.of(
        "quadrature", 2 * laws(element.source).accuracy(np.array([element.place]))[0]
    )
    with np.errstate(divide="ignore"):
        return from_cells(np.log(chances), {name: cells}, accuracy)


def _of_states(laws: Laws, elements: Elements) -> Table:
    """Return the joint table of whole numbers, from the law of their cell's number."""
    if not all(element.source.range.integer for element in elements.values()):
        raise NoExactSolution("its states are not whole numbers")
    spans = {name: _span(laws, element) for name, element in elements.items()}
    require_room(shape := [int(high - low + 1) for low, high in spans.values()])
    axes, cell = {}, constant(0.0)
    for (name, element), (low, high) in zip(elements.items(), spans.values(), strict=True):
        axes[name] = pd.Index(element.labels or range(int(low), int(high) + 1))
        offset = a.sub(a.apply("minimum", a.apply("maximum", element.expr, low), high), low)
        cell = a.add(a.mul(cell, len(axes[name])), offset)
    law, first = laws(cell), np.zeros(prod(shape), np.intp)
    with np.errstate(divide="ignore"):
        logs = np.log(law.density(first, np.arange(len(first), dtype=float))).reshape(shape)
    open_ends = sum(np.isinf(element.source.range[:2]).sum() for element in elements.values())
    error = float(law.accuracy(first[:1])[0] + open_ends * NEGLIGIBLE)
    return from_cells(logs, axes, Accuracy.of("quadrature", error))


def _span(laws: Laws, element: Element) -> Array:
    """Return the first state and the last. Where there is no last, it takes in the far tail."""
    if element.labels:
        return np.array([0, len(element.labels) - 1])
    tails = np.where(np.isinf(element.source.range[:2]), NEGLIGIBLE, 0)
    return _marginal(laws, "it", element).ppf([tails[0], 1 - tails[1]])


def _marginal(laws: Laws, name: str, element: Element) -> Marginal:
    law = selected(laws(element.source), np.array([element.place]))
    return Marginal(name, law, element.source.range, {})


def _closed_form(laws: Laws, elements: Elements) -> Parametric:
    """Return the product of conjugate families and one normal, if that is what the posterior is."""
    sources = [element.source for element in elements.values()]
    if any(map(is_discrete, sources)):
        raise NoExactSolution("it is discrete")
    part = laws.solution.part_with(v for source in sources for v in source.variables)
    if part.outer:
        raise NoExactSolution("it is a mixture")
    distributions: dict[Any, Any] = {}
    normals = {}
    for name, element in elements.items():
        source = element.source
        if isinstance(source, Variable) and isinstance(
            block := part.block_of.get(source), Conjugate
        ):
            if source.simplex and sources.count(source) > 1:
                raise NoExactSolution("its elements are dependent, and not normal")
            family, *arguments = block.family.marginal(*block.parameters({}))
            distributions[name] = family(
                *(x.flat[element.place] for x in np.broadcast_arrays(*arguments))
            )
        else:
            normals[name] = element.expr
    if not normals:
        return Parametric(distributions)
    vector = layout.stack(list(normals.values()))
    if len(normals) > MAX_EXACT_COVARIANCE or not (gaussian := gaussian_block(part, vector)):
        raise NoExactSolution("it is not normal")
    mean, var = gaussian.conditional(vector)({})[..., 0]
    # In standard units, the variance of a sum of two is 2 + 2 × their correlation.
    scaled = a.div(vector, np.sqrt(np.maximum(var, np.finfo(float).tiny)))
    sums = a.add(*(layout.gather(scaled, index) for index in np.indices((len(var), len(var)))))
    correlation = gaussian.conditional(sums)({})[1].reshape(len(var), -1) / 2 - 1
    normal = Parametric._normal(
        list(normals), mean, correlation * np.sqrt(np.outer(var, var)), Accuracy()
    )
    return Parametric(distributions) * normal if distributions else normal
