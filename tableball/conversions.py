"""Convert a posterior to each of the four forms.

This is the one module that may import `tableball.forms`, so that the solver does not depend on it.
Each conversion is exact where it can be. After a refusal of any kind it is made from draws, and a
table or a parametric form then says so in its accuracy. On the importance route, each form says
that too, and carries the posterior's error.
"""

import operator
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tableball.arguments import Seed
from tableball.blocks.contract import Block
from tableball.blocks.gaussian.normal import NORMAL
from tableball.errors import attempt
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, constant
from tableball.forms import CannotAnswer, Parametric, Point, Sampler, Table
from tableball.forms.cells import (
    DEFAULT_CELLS,
    END_CELL_MASS,
    UNLISTED_TAIL,
    Edges,
    cell_count,
    cells_of,
    ends,
    requested,
    require_room,
)
from tableball.graph.reading import Reading
from tableball.marginals.by_element import ByElement
from tableball.marginals.marginal import Marginal
from tableball.marginals.rules import Marginals
from tableball.marginals.step_functions import is_discrete
from tableball.montecarlo.estimate import Accuracy
from tableball.solving.drawing import draws_of
from tableball.solving.solution import Solution
from tableball.text import element_names

DRAWS = 100_000  # by default, which puts a probability within about 0.003
MAX_EXACT_COVARIANCE = 300  # elements; it takes a variance for each pair

type Names = str | Sequence[str] | None


class NamedElement(NamedTuple):
    """One number of an array, and the names of its states if it has any."""

    array: Expr
    place: int
    labels: tuple[object, ...] | None

    @property
    def expr(self) -> Expr:
        """The scalar expression."""
        return layout.gather(self.array, self.place)


type NamedElements = Mapping[str, NamedElement]


class Convertible(ABC):
    """The methods of `Posterior` that return a form.

    Each element becomes a variable of the form, named as in `summary`, and a Categorical takes its
    labels. `var_names` lists variables, Deterministics or single elements such as ``"theta[a]"``,
    and defaults to the free variables. `draws` are made only where there is no exact route.
    """

    reading: Reading
    _marginals: Marginals

    @abstractmethod
    def __iter__(self) -> Iterator[str]: ...

    @abstractmethod
    def _expr(self, name: str) -> Expr: ...

    def _elements(self, var_names: Names) -> dict[str, NamedElement]:
        snapshot = self.reading.snapshot
        found: dict[str, NamedElement] = {}
        for wanted in snapshot.free if var_names is None else np.atleast_1d(var_names).tolist():
            name = wanted if wanted in self else wanted.partition("[")[0]
            array, labels = self._expr(name), snapshot.labels_of(name)
            names = element_names(name, list(snapshot.coords_of(name, array.shape).values()))
            if wanted not in (name, *names):
                raise KeyError(f"{name} has no element {wanted!r}; its first is {names[0]!r}")
            found |= {
                x: NamedElement(array, i, labels)
                for i, x in enumerate(names)
                if wanted in (name, x)
            }
        if not found:
            raise ValueError("a form needs at least one variable")
        return found

    def to_sampler(self, var_names: Names = None) -> Sampler:
        """Return a `Sampler` of independent draws. Its estimates allow for any bias in them."""
        return _sampler(self._marginals.solution, self._elements(var_names))

    def to_table(
        self,
        var_names: Names = None,
        edges: Edges = DEFAULT_CELLS,
        *,
        draws: int = DRAWS,
        random_seed: Seed = None,
    ) -> Table:
        """Return a `Table`, with `edges` as in `Parametric.to_table`.

        It is exact for discrete variables, and for one continuous element. Any other is counted
        from draws, and its probabilities say so. One that is too large is refused at once. On
        the importance route, the error of each probability includes the posterior's own.
        """
        return _table(self._marginals, self._elements(var_names), edges, draws, random_seed)

    def to_parametric(
        self, var_names: Names = None, *, draws: int = DRAWS, random_seed: Seed = None
    ) -> Parametric:
        """Return a `Parametric`: the closed form if there is one, and otherwise one normal.

        The normal has the posterior's moments. It loses any variable with labels, and marks each
        answer as an approximation.
        """
        elements = self._elements(var_names)
        if isinstance(exact := attempt(_closed_form, self._marginals, elements), Parametric):
            return exact
        numbers = {name: x for name, x in elements.items() if x.labels is None}
        if len(numbers) <= 1:  # no covariance is needed, so the marginal is enough
            normal = attempt(_normal_from_marginals, self._marginals, numbers)
            if isinstance(normal, Parametric):
                return normal
        return _sampler(self._marginals.solution, numbers).to_parametric(draws, random_seed)

    def to_point(
        self, var_names: Names = None, *, draws: int = DRAWS, random_seed: Seed = None
    ) -> Point:
        """Return a `Point`: the likeliest state of the discrete variables, and medians in it."""
        elements, solution = self._elements(var_names), self._marginals.solution
        tolerance = _tolerance(solution, elements)
        if isinstance(point := attempt(_point_from_marginals, self._marginals, elements), Point):
            return point.with_error(tolerance)
        point = _sampler(solution, elements).to_point(draws, random_seed)
        return point if tolerance is None else point.with_error(np.nan)


def _tolerance(solution: Solution, elements: NamedElements) -> float | None:
    """Return the tolerance of importance sampling, if any of these elements rests on it."""
    variables = {variable for element in elements.values() for variable in element.array.variables}
    if solution.sampling is None or not solution.is_sampled(variables):
        return None
    return solution.sampling.tolerance


def _accuracy(marginals: Marginals, elements: NamedElements, error: float) -> Accuracy:
    if _tolerance(marginals.solution, elements) is None:
        return Accuracy.of("quadrature", error)
    return Accuracy("importance", error)


def _sampler(solution: Solution, elements: NamedElements) -> Sampler:
    # Only the elements that were asked for are kept, each in a column of its variable's draws.
    places: dict[Expr, dict[int, int]] = defaultdict(dict)
    for array, place, _ in elements.values():
        places[array].setdefault(place, len(places[array]))
    picked = [layout.gather(array, np.array([*kept])) for array, kept in places.items()]
    dtypes = ["int64" if array.range.integer else "float64" for array in places]

    def draw(size: int, rng: np.random.Generator) -> dict[str, Array]:
        values = dict(zip(places, draws_of(solution, picked, dtypes, size, rng), strict=True))
        columns = {}
        for name, (array, place, labels) in elements.items():
            x = values[array][:, places[array][place]]
            columns[name] = x if labels is None else np.array(labels)[x]
        return columns

    tolerance = _tolerance(solution, elements)
    return Sampler(draw) if tolerance is None else Sampler.from_importance(draw, tolerance)


def _table(
    marginals: Marginals, elements: NamedElements, edges: Edges, draws: int, seed: Seed
) -> Table:
    requests = requested(edges, (name for name, x in elements.items() if not is_discrete(x.array)))
    bounds = [element.array.range for element in elements.values()]
    states = [x.high - x.low + 1 for x in bounds if x.integer and np.isfinite(x.high - x.low)]
    require_room([*states, *map(cell_count, requests.values())])
    if isinstance(table := attempt(_table_from_marginals, marginals, elements, requests), Table):
        return table
    return _sampler(marginals.solution, elements).to_table(edges, draws, seed)


def _table_from_marginals(
    marginals: Marginals, elements: NamedElements, requests: Mapping[str, Any]
) -> Table | None:
    """Return the table of discrete elements, or of one continuous element's requested cells."""
    if not requests:
        return _of_states(marginals, elements)
    if len(elements) > 1:
        return None
    [(name, element)] = elements.items()
    return _of_cells(marginals, name, element, requests[name])


def _point_from_marginals(marginals: Marginals, elements: NamedElements) -> Point | None:
    """Return the medians if every element is continuous, or the mode if every one is discrete."""
    discrete = [is_discrete(element.array) for element in elements.values()]
    if not any(discrete):
        return Point({name: _marginal(marginals, name, x).median() for name, x in elements.items()})
    try:
        table = _of_states(marginals, elements) if all(discrete) else None
        return None if table is None else table.to_point()
    except CannotAnswer:  # the joint table is too large
        return None


def _normal_from_marginals(marginals: Marginals, elements: NamedElements) -> Parametric:
    each = [_marginal(marginals, name, element) for name, element in elements.items()]
    mean, cov = np.array([x.mean() for x in each]), np.diag([x.var() for x in each])
    return Parametric.multivariate_normal(list(elements), mean, cov)


def _of_cells(marginals: Marginals, name: str, element: NamedElement, request: Any) -> Table:
    marginal = _marginal(marginals, name, element)
    cells = cells_of(
        request, partial(marginal.ppf, [END_CELL_MASS, 1 - END_CELL_MASS]), marginal.support()
    )
    left, right = ends(cells)
    # An atom on an edge belongs to the cell below, if there is one.
    masses = marginal.between(np.r_[-np.inf, np.nextafter(left[1:], np.inf)], right)
    # A run of cells errs by the distribution function's error at its two ends.
    [error] = marginal.distribution.accuracy(np.zeros(1, np.intp))
    accuracy = _accuracy(marginals, {name: element}, 2 * error)
    with np.errstate(divide="ignore"):
        return Table.from_cells(np.log(masses), {name: cells}, accuracy)


def _of_states(marginals: Marginals, elements: NamedElements) -> Table | None:
    """Return the joint table of whole numbers, from the distribution of their cell's flat index."""
    if not all(element.array.range.integer for element in elements.values()):
        return None
    spans = {name: _span(marginals, element) for name, element in elements.items()}
    require_room(shape := [int(high - low + 1) for low, high in spans.values()])
    axes, cell = {}, constant(0.0)
    for (name, element), (low, high) in zip(elements.items(), spans.values(), strict=True):
        axes[name] = pd.Index(element.labels or range(int(low), int(high) + 1))
        offset = a.sub(a.apply("minimum", a.apply("maximum", element.expr, low), high), low)
        cell = a.add(a.mul(cell, len(axes[name])), offset)
    of_cell, first = marginals(cell), np.zeros(prod(shape), np.intp)
    with np.errstate(divide="ignore"):
        logs = np.log(of_cell.density(first, np.arange(len(first), dtype=float))).reshape(shape)
    open_ends = sum(np.isinf(element.array.range[:2]).sum() for element in elements.values())
    error = float(of_cell.accuracy(first[:1])[0] + open_ends * UNLISTED_TAIL)
    return Table.from_cells(logs, axes, _accuracy(marginals, elements, error))


def _span(marginals: Marginals, element: NamedElement) -> Array:
    """Return the first state and the last. Where there is no last, it takes in the far tail."""
    if element.labels:
        return np.array([0, len(element.labels) - 1])
    tails = np.where(np.isinf(element.array.range[:2]), UNLISTED_TAIL, 0)
    return _marginal(marginals, "it", element).ppf([tails[0], 1 - tails[1]])


def _marginal(marginals: Marginals, name: str, element: NamedElement) -> Marginal:
    distribution = ByElement.selecting(marginals(element.array), np.array([element.place]))
    route = "importance" if marginals.solution.is_sampled(element.array.variables) else "exact"
    return Marginal(name, distribution, element.array.range, {}, route=route)


def _closed_form(marginals: Marginals, elements: NamedElements) -> Parametric | None:
    """Return the product of conjugate families and one normal, if that is what the posterior is."""
    arrays = [element.array for element in elements.values()]
    if any(map(is_discrete, arrays)) or _tolerance(marginals.solution, elements) is not None:
        return None
    part = marginals.solution.part_with(v for array in arrays for v in array.variables)
    if part.outer:  # it is a mixture
        return None
    by_block: dict[Block | None, dict[str, Expr]] = defaultdict(dict)
    for name, element in elements.items():
        by_block[part.block_for(element.array)][name] = element.expr
    forms = []
    for block, scalars in by_block.items():
        if (form := _of_block(block, scalars)) is None:
            return None
        forms.append(form)
    return reduce(operator.mul, forms)


def _of_block(block: Block | None, scalars: Mapping[str, Expr]) -> Parametric | None:
    """Return the joint distribution of some scalars, if they are normal or else independent."""
    vector = layout.stack(list(scalars.values()))
    conditional = None if block is None else block.conditional(vector)
    if block is None or conditional is None:
        return None
    arguments = conditional.arguments({})[..., 0]
    if conditional.family is NORMAL:
        covariance = block.covariance(vector) if len(scalars) <= MAX_EXACT_COVARIANCE else None
        if covariance is not None:
            return Parametric.multivariate_normal(
                list(scalars), arguments[0], covariance({})[..., 0], Accuracy()
            )
    elif conditional.independent:
        frozen = (conditional.family(*own) for own in arguments.T)
        return Parametric(dict(zip(scalars, frozen, strict=True)))
    return None
