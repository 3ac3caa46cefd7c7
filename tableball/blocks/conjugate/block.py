"""Eliminate a variable whose density, given the rest, is in an exponential family.

Every factor adds its weights on the variable's sufficient statistics, and the family reads the
totals (Diaconis and Ylvisaker 1979, "Conjugate priors for exponential families"). So a pair of
prior and likelihood needs no rule of its own: the prior is just one more factor.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from functools import partial, reduce
from typing import Self

import numpy as np

from tableball import memory
from tableball.blocks.conjugate.downdates import downdates
from tableball.blocks.conjugate.families import BETA, Family, family_for
from tableball.blocks.conjugate.statistics import FLOOR, spelled, split_statistics
from tableball.blocks.contract import (
    Block,
    ClosedForm,
    Conditional,
    QuantileMap,
    Split,
    States,
    at_logistic_scores,
)
from tableball.blocks.folds import Folds, LogRatios
from tableball.errors import Refusal
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.arrays import distinct
from tableball.expr.kernels import Array, add_logs, flatten, sum_rows
from tableball.expr.nodes import (
    Expr,
    PointDict,
    Variable,
    ancestry,
    at_points,
    constant,
    evaluate,
    footprint,
)
from tableball.expr.pooling import pooled_terms
from tableball.expr.terms import Statistic, Term
from tableball.expr.thresholds import with_running_totals
from tableball.factors import Factor

LOGS = ("log", "log_complement")
NORMALISER_COST = 40  # operations for each element, which are mostly in log gamma functions
HUGE_NORMALISER = 1e5  # in nats. A smaller one cancels with an error of under 1e-10
LEAST_SHAPE = 1e-4  # a smaller one has lost digits, since it is kept as a weight of shape - 1
PARAMETERS_SHOWN = 6  # of a vector, past which its description is cut short


class Conjugate(ClosedForm):
    """One variable, eliminated by its family's normaliser."""

    method = "conjugate"

    def __init__(
        self, variable: Variable, family: Family, totals: Mapping[Statistic, Expr]
    ) -> None:
        self.variables = [variable]
        self._variable, self._family = variable, family
        self._totals = {statistic: with_running_totals(x) for statistic, x in totals.items()}
        self.width, cost = footprint([variable, *self._totals.values()])
        self.cost = cost + NORMALISER_COST * variable.size
        memory.make_room(
            memory.WORKING_ARRAYS * self.width, f"a density of {self.width:,} elements"
        )

    @classmethod
    def suits(cls, variable: Variable) -> bool:
        """Take continuous variables that have a bound."""
        return not variable.discrete and not variable.unbounded

    @classmethod
    def split(cls, log_density: Expr, variables: Set[Variable], factor: Factor) -> Split | Refusal:
        """Take the terms that are a weight on a statistic of one variable."""
        return split_statistics(log_density, variables, factor)

    @classmethod
    def check(cls, variable: Variable, terms: Sequence[Term]) -> Refusal | None:
        """Refuse a variable unless some family has its statistics."""
        statistics = {term.statistic for term in terms}
        if family_for(variable, statistics) is not None:
            return None
        low, high, *_ = variable.range
        found = " and ".join(sorted(spelled(statistic, variable.name) for statistic in statistics))
        return Refusal(
            f"no conjugate family on ({low:g}, {high:g}) has {found or 'a flat density'}"
        )

    @classmethod
    def build(
        cls, variables: Sequence[Variable], terms: Sequence[Term], states: States
    ) -> list[Self]:
        """Return a block for each variable."""
        weights: dict[Expr, dict[Statistic, list[Expr]]] = defaultdict(lambda: defaultdict(list))
        for weight, statistic, variable in terms:
            weights[variable][statistic].append(weight)
        blocks = []
        for variable in variables:
            totals = {key: _total(key, each) for key, each in weights[variable].items()}
            family = family_for(variable, totals.keys())
            assert family is not None  # the planner has called `check`
            blocks.append(cls(variable, family, totals))
        return blocks

    def _parameters(self, point: PointDict) -> tuple[Array, ...]:
        """Return the family's parameters, each with the variable's shape and a batch axis."""
        totals: dict[Statistic, Array] = dict.fromkeys(LOGS, np.zeros(1))
        totals[FLOOR] = np.array([self._variable.range.low])
        totals |= zip(self._totals, evaluate(list(self._totals.values()), point), strict=True)
        return self._spread(self._family.parameters(totals))

    def _spread(self, arrays: Sequence[Array | float]) -> tuple[Array, ...]:
        return np.broadcast_arrays(np.empty((*self._variable.shape, 1)), *arrays)[1:]

    def log_mass(self, point: PointDict) -> Array:
        """Return the log normaliser, or +inf where a parameter is not positive."""
        shares = self.log_mass_shares(point)
        return np.where((shares == np.inf).any(axis=0), np.inf, sum_rows(shares))

    def log_mass_shares(self, point: PointDict) -> Array:
        """Return each element's log normaliser, or +inf where a parameter is not positive."""
        parameters = self._parameters(point)
        improper = np.any([parameter <= 0 for parameter in parameters], axis=0)
        if self._variable.simplex:
            improper = improper.any(axis=-2, keepdims=True)
        return flatten(np.where(improper, np.inf, self._family.log_normaliser(*parameters)), 1)

    def draw(self, point: PointDict, count: int, rng: np.random.Generator) -> PointDict:
        """Return one draw for each point."""
        family, parameters = self._family, self._parameters(point)
        size = (*self._variable.shape, count)
        if family.draw is not None:
            return {self._variable: family.draw(rng, size, *parameters)}
        arguments = family.arguments(*parameters)
        return {self._variable: family.marginal.rvs(*arguments, size=size, random_state=rng)}

    def describe(self, variable: Variable, given: str) -> str:
        """Name the family, with its parameters if they are fixed."""
        if given:
            return f"{self._family.name}{given}"
        parameters = ", ".join(_abridged(parameter[..., 0]) for parameter in self._parameters({}))
        return f"{self._family.name}({parameters})"

    def conditional(self, expr: Expr) -> Conditional | None:
        """Return the family's marginals, if the expression only picks elements of the variable."""
        places = layout.places_in(expr, self._variable)
        if places is None:
            return None

        def arguments(point: PointDict) -> Array:
            every = self._spread(self._family.arguments(*self._parameters(point)))
            return np.stack([flatten(argument, 1)[places] for argument in every])

        # Shares of one whole are dependent, as an element is with itself.
        wholes = places // self._variable.shape[-1] if self._variable.simplex else places
        independent = len(distinct(wholes)) == len(places)
        return Conditional(
            self._family.marginal, arguments, independent, self._family.has_power_tail
        )

    def quantile_map(self, scalars: Sequence[Expr]) -> QuantileMap | None:
        """Return the quantiles of distinct elements, each given the earlier ones."""
        picked = layout.concat(scalars)
        conditional, places = self.conditional(picked), layout.places_in(picked, self._variable)
        if conditional is None or places is None:
            return None
        if self._variable.simplex:
            return QuantileMap(
                partial(_broken_stick, conditional, places, self._variable.shape[-1])
            )

        def complements(point: PointDict, scores: Array) -> Array:
            successes, failures = conditional.arguments(point)
            return at_logistic_scores(conditional.family, -scores, failures, successes)

        plain = super().quantile_map(scalars)
        if plain is not None and self._family is BETA:
            return plain._replace(complements=complements)
        return plain

    def log_ratios(self, folds: Folds) -> LogRatios | None:
        """Return the changes in mass, from the normalisers at the changed totals."""
        return downdates(folds, self._variable, self._family, self._totals)

    def with_normaliser(
        self, prior: Sequence[Term], others: Sequence[Term], normaliser: Expr
    ) -> Block | None:
        """Take in the normaliser if the prior has a shape that is unknown, and so may be huge."""
        steps = (step for step in ancestry([normaliser]) if step.variables)
        if self._family.log_ratio and any(step.op in ("gammaln", "log_beta") for step in steps):
            return _Normalised(self, prior, others, normaliser)
        return None

    def absorb(self, terms: Sequence[Term]) -> list[Expr]:
        """Return a term for each statistic, with the weights added up."""
        pieces = pooled_terms(term for term in terms if term.statistic != FLOOR)
        if floors := [term.weight for term in terms if term.statistic == FLOOR]:
            pieces.append(
                a.require(constant(0.0), a.at_least(self._variable, _total(FLOOR, floors)))
            )
        return pieces


class _Normalised(Conjugate):
    """A block whose log mass is that of its terms, over that of its prior's alone.

    Towards complete pooling the prior's shapes grow without limit, and the two log normalisers
    would cancel and leave only rounding. There, their difference comes from rising factorials.
    """

    def __init__(
        self, plain: Conjugate, prior: Sequence[Term], others: Sequence[Term], normaliser: Expr
    ) -> None:
        def totals(terms: Sequence[Term]) -> dict[Statistic, Expr]:
            return {
                statistic: a.plus(*(term.weight for term in terms if term.statistic == statistic))
                for statistic in plain._totals
            }

        super().__init__(plain._variable, plain._family, plain._totals)
        self._normaliser, self.cost = normaliser, self.cost + footprint([normaliser])[1]
        self._prior = Conjugate(self._variable, self._family, totals(prior))
        # A shape is one more than the weight on a log, and only the prior's should have that one.
        added = totals(others)
        added |= {statistic: a.sub(added.get(statistic, 0.0), 1) for statistic in LOGS}
        self._added = Conjugate(self._variable, self._family, added)

    def log_mass_shares(self, point: PointDict) -> Array:
        """Refuse, since the normaliser is not known element by element."""
        return Block.log_mass_shares(self, point)

    def log_mass(self, point: PointDict) -> Array:
        """Return the log of the ratio, or +inf where a parameter is not positive."""
        shares, [normaliser] = super().log_mass_shares(point), evaluate([self._normaliser], point)
        logs = add_logs(sum_rows(shares), normaliser)
        logs = np.where((shares == np.inf).any(axis=0), np.inf, logs)
        is_modest = np.broadcast_to(np.abs(normaliser) < HUGE_NORMALISER, logs.shape)
        if (huge := np.flatnonzero(~is_modest)).size:
            ratios = self._log_ratio(at_points(point, huge))
            logs[huge] = np.where(np.isnan(ratios), logs[huge], ratios)
        return logs

    def _log_ratio(self, point: PointDict) -> Array:
        """Return the log mass by rising factorials, or NaN where those do not apply."""
        assert self._family.log_ratio is not None
        prior, added = self._prior._parameters(point), self._added._parameters(point)
        conditions = [prior[0] >= LEAST_SHAPE, *(x > 0 for x in prior), *(x >= 0 for x in added)]
        if self._family is BETA:
            conditions.append(prior[1] >= LEAST_SHAPE)
        applies = reduce(np.logical_and, (flatten(x, 1).all(axis=0) for x in conditions))
        ratios = sum_rows(flatten(self._family.log_ratio(prior, added), 1))
        return np.where(applies, ratios, np.nan)


def _total(statistic: Statistic, weights: Sequence[Expr]) -> Expr:
    """Add up the weights on a statistic. Of several lower limits, only the greatest counts."""
    return reduce(partial(a.apply, "maximum" if statistic == FLOOR else "add"), weights)


def _broken_stick(
    conditional: Conditional, places: Array, length: int, point: PointDict, scores: Array
) -> Array:
    """Return Dirichlet shares, each a Beta fraction of what the earlier ones in its row leave."""
    alpha, others = conditional.arguments(point)
    rows = places // length
    shares: list[Array] = []
    for k, score in enumerate(scores):
        earlier = np.flatnonzero(rows[:k] == rows[k])
        left = 1 - sum((shares[i] for i in earlier), np.zeros(score.shape))
        if len(earlier) == length - 1:  # the last of its row takes all that is left
            shares.append(left)
        else:
            later = others[k] - alpha[earlier].sum(axis=0)
            shares.append(left * at_logistic_scores(conditional.family, score, alpha[k], later))
    return np.array(shares)


def _abridged(values: Array) -> str:
    text = np.array2string(
        values,
        separator=", ",
        threshold=PARAMETERS_SHOWN,
        formatter={"float_kind": "{:.10g}".format},
    )
    return " ".join(text.split())
