"""Draw from a solved model, and evaluate its log density in total, by factor and by term."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tableball.checking.accuracy import out_of_range
from tableball.checking.densities import (
    LOG_RESOLUTION,
    NEAR_ZERO,
    Arrays,
    JointDensity,
    Statistics,
    rounded,
)
from tableball.expr import algebra as a
from tableball.expr.kernels import flatten
from tableball.expr.nodes import Expr, PointDict, Variable, evaluate, footprint
from tableball.factors import Factor
from tableball.posterior import Posterior

# The cells in the largest array of one batch. A batch that fits the cache is much quicker.
BATCH_CELLS = 250_000
# But each batch pays for a walk over the graph, so it holds at least this many draws.
MIN_BATCH = 16
# The smallest factors are also tested term by term, up to this many terms in all.
MAX_TESTED_TERMS = 1000
# Exact draws to evaluate: as many as this many operations pay for, within these bounds.
EXACT_OPERATIONS = 50_000_000
DENSITY_DRAWS_RANGE = (1_000, 4_000)
# Draws may have been stored with six digits, or in single precision.
STORED_PRECISION = 1e-5
# The draws of lowest density are tested as strays, by shrinking them to these parts of their
# distance from the centre. Many dimensions call for a gentle step, and a wild draw for a long one.
STRAY_CANDIDATES = 5
CONTRACTIONS = np.array([0.97, 0.9, 0.75, 0.5, 0.2, 0.01])


def exact_draws(
    posterior: Posterior, names: Sequence[str], size: int, rng: np.random.Generator
) -> Arrays:
    """Return independent draws of some variables."""
    tree = posterior.sample(draws=size, chains=1, random_seed=rng, var_names=names)
    draws = tree.children["posterior"].dataset
    return {name: draws[name].values[0] for name in names}


class ModelDensity(JointDensity):
    """The factors of a posterior that involve any of the variables in `names`."""

    def __init__(self, posterior: Posterior, names: Sequence[str]) -> None:
        self._posterior, self._reading = posterior, posterior.reading
        self._priors = [prior for prior in self._reading.priors if prior.name in names]
        # The name of the checked matrix that each of these variables is an ingredient of.
        self._matrix_of = {
            _variable(prior): prior.ingredient_of.name
            for prior in self._reading.priors
            if prior.ingredient_of and prior.ingredient_of.name in names
        }
        self._checked = {prior.variable for prior in self._priors} | self._matrix_of.keys()
        self._unchecked = [name for name in posterior.var_names if name not in names]
        self._has_deterministics = not set(names) <= set(posterior.var_names)
        self._factors = [
            factor
            for factor in posterior.solution.plan.model_factors
            if factor.log_density.variables & self._checked
        ]
        self._complete = np.array([f.variables <= self._checked for f in self._factors], bool)
        self._last: tuple[Arrays, NDArray] | None = None

    def gaps(self) -> list[str]:
        """Say what needs variables that are not checked."""
        gaps = []
        if not self._complete.all() or (self._unchecked and self._has_deterministics):
            gaps.append(
                "single draws that are impossible or far out, where only variables that were "
                "left out would show it"
            )
        if self._factors and self._has_deterministics:
            gaps.append("whether each draw of a Deterministic matches the same draw of its inputs")
        return gaps

    def impossible(self, draws: Arrays) -> NDArray:
        """Say which draws are out of range, or zero in a factor whose variables are all checked."""
        impossible = super().impossible(draws)
        for prior in self._priors:
            impossible |= _off_support(prior, draws[prior.name])
        if self._matrix_of:
            point = self._point(draws)
            for ingredient in self._matrix_of:
                impossible |= np.isnan(flatten(point[ingredient], 1)).any(axis=0)
        if self._complete.any():
            totals = self._at_draws(draws)[: len(self._factors)]
            impossible |= np.isneginf(totals[self._complete]).any(axis=0)
        return impossible

    def stray(self, draws: Arrays, centres: Arrays) -> tuple[int, float]:
        """Bound the chance of the worst draw, with no use of quadrature.

        Let T shrink d coordinates towards a fixed centre by a factor c. Under the density p, the
        ratio c^d p(Tx) / p(x) has a mean of at most 1, whatever p's normalising constant. So by
        Markov's inequality it exceeds r with a chance of at most 1 / r.
        """
        entangled = {
            variable
            for factor, complete in zip(self._factors, self._complete, strict=True)
            if not complete
            for variable in factor.variables
        }
        # A matrix stays put, so moving its scale would change the volume of its ingredients.
        for name in set(self._matrix_of.values()):
            entangled |= self._reading.value_of(name).variables
        movable = [
            prior.name
            for prior in self._priors
            if _fills_a_volume(prior) and prior.variable not in entangled
        ]
        if not (movable and self._complete.any()):
            return 0, 0.0
        totals = np.flatnonzero(self._complete)
        here = self._at_draws(draws)[totals].sum(axis=0)
        candidates = np.argsort(here)[:STRAY_CANDIDATES]
        which, factor = (each.ravel() for each in np.meshgrid(candidates, CONTRACTIONS))
        moved = {name: values[which] for name, values in draws.items()}
        for name in movable:
            centre = centres[name]
            moved[name] = centre + np.einsum("i,i...->i...", factor, moved[name] - centre)
        dimension = sum(draws[name][0].size for name in movable)
        with np.errstate(invalid="ignore"):
            there = self._evaluate(moved)[totals].sum(axis=0)
            ratios = there + dimension * np.log(factor) - here[which]
        ratios = np.where(np.isfinite(ratios), ratios, 0.0)  # a pole proves nothing
        return int(which[ratios.argmax()]), np.log(len(CONTRACTIONS)) - ratios.max()

    def statistics(self, draws: Arrays, exact: Arrays) -> Iterator[Statistics]:
        """Yield the log density in total, by factor, and by term."""
        if not self._factors:
            return
        affordable = EXACT_OPERATIONS // max(footprint(self._outputs)[1], 1)
        size = int(np.clip(affordable, *DENSITY_DRAWS_RANGE))
        inside = self._off_the_bounds(draws)
        unchanged = all(np.array_equal(values, draws[name]) for name, values in inside.items())
        sampled = self._at_draws(draws) if unchanged else self._evaluate(inside)
        first = {name: values[:size] for name, values in exact.items()}
        expected = self._evaluate(self._off_the_bounds(first))

        def family(names: list[str], factors: list[list[Factor]], *logs: NDArray) -> Statistics:
            variables = [
                frozenset(self._matrix_of.get(v, v.name) for f in own for v in f.variables)
                for own in factors
            ]
            return Statistics(names, variables, *(rounded(each, LOG_RESOLUTION) for each in logs))

        count = len(self._factors)
        with np.errstate(invalid="ignore"):
            by_factor = [
                np.vstack([logs[:count], logs[:count].sum(axis=0)]) for logs in (sampled, expected)
            ]
        yield family(
            [*(f"log density of {factor.name}" for factor in self._factors), "total log density"],
            [*([factor] for factor in self._factors), self._factors],
            *by_factor,
        )
        terms = [(f, index) for f in self._by_term for index in np.ndindex(f.log_density.shape)]
        if terms:
            names = [f"log density of {factor.name}{list(index)}" for factor, index in terms]
            yield family(names, [[f] for f, _ in terms], sampled[count:], expected[count:])

    @cached_property
    def _held(self) -> Arrays:
        """One value of each other variable. Any leaves a function of the checked ones alone."""
        if not self._unchecked:
            return {}
        return exact_draws(self._posterior, self._unchecked, 1, np.random.default_rng(0))

    @cached_property
    def _by_term(self) -> list[Factor]:
        vectors = [factor for factor in self._factors if factor.log_density.size > 1]
        vectors.sort(key=lambda factor: factor.log_density.size)
        fits = np.cumsum([factor.log_density.size for factor in vectors]) <= MAX_TESTED_TERMS
        return vectors[: fits.sum()]

    @cached_property
    def _outputs(self) -> list[Expr]:
        totals = [a.total(factor.log_density) for factor in self._factors]
        return totals + [factor.log_density for factor in self._by_term]

    def _at_draws(self, draws: Arrays) -> NDArray:
        """Evaluate once for all the tests, since with much data this is most of their cost."""
        if self._last is None or self._last[0] is not draws:
            self._last = draws, self._evaluate(draws)
        return self._last[1]

    def _point(self, draws: Arrays) -> PointDict:
        """Return the solver's variables at some draws, with the unchecked ones held fixed."""
        return self._reading.point(
            {
                name: np.ascontiguousarray(np.moveaxis(values, 0, -1), dtype=float)
                for name, values in (draws | self._held).items()
            }
        )

    def _evaluate(self, draws: Arrays) -> NDArray:
        """Return a row for each factor and then for each term, with a column for each draw."""
        count = max(len(values) for values in draws.values())
        point = self._point(draws)
        step = max(MIN_BATCH, BATCH_CELLS // footprint(self._outputs)[0])
        columns = []
        for start in range(0, count, step):
            width = min(step, count - start)
            batch: PointDict = {
                variable: values[..., start : start + step] if values.shape[-1] > 1 else values
                for variable, values in point.items()
            }
            rows = [flatten(logs, 1) for logs in evaluate(self._outputs, batch)]
            columns.append(np.vstack([np.broadcast_to(row, (len(row), width)) for row in rows]))
        return np.hstack(columns)

    def _off_the_bounds(self, draws: Arrays) -> Arrays:
        """Return the checked variables, kept clear of bounds where a density may have a pole."""
        inside = {name: draws[name] for name in self._matrix_of.values()}
        for prior in self._priors:
            values, (low, high, integer, _) = draws[prior.name], _variable(prior).range
            if not integer and np.isfinite([low, high]).any():
                values = np.clip(values.astype(float), _inward(low, 1), _inward(high, -1))
            inside[prior.name] = values
        return inside


def _variable(prior: Factor) -> Variable:
    assert prior.variable is not None
    return prior.variable


def _fills_a_volume(prior: Factor) -> bool:
    return not (_variable(prior).discrete or _variable(prior).simplex or prior.atoms)


def _inward(bound: float, direction: int) -> float:
    gap = NEAR_ZERO * max(abs(bound), 1) if np.isfinite(bound) else 0.0
    return bound + direction * gap


def _off_support(prior: Factor, draws: NDArray) -> NDArray:
    values = draws.reshape(len(draws), -1).astype(float)
    if prior.basis is None:
        precision = draws.dtype if draws.dtype.kind == "f" else np.dtype(float)
        return out_of_range(values, _variable(prior).range, precision).any(axis=1)
    # The density sees only the part of a draw that lies in the span of the basis.
    residuals = values.T - prior.basis @ (prior.basis.T @ values.T)
    return np.abs(residuals).max(axis=0) > STORED_PRECISION * np.abs(values).max(axis=1)
