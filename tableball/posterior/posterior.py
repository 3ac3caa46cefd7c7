"""The posterior of a model, by either route."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Never

import cloudpickle
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from tableball.arguments import Seed, at_least
from tableball.conversions import Convertible
from tableball.errors import Refusal, attempt
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr
from tableball.factors import Factor
from tableball.graph.batches import read_batch
from tableball.graph.new_inputs import read_new_inputs
from tableball.graph.reading import Reading
from tableball.integrate.sampling import Sampling
from tableball.marginals.marginal import Marginal, Origin, refusing
from tableball.marginals.rules import Marginals
from tableball.marginals.summary import MAX_ROWS, as_html
from tableball.montecarlo.estimate import Estimate
from tableball.planning.plan import Plan
from tableball.posterior.datatree import datatree_of
from tableball.posterior.decisions import best_of
from tableball.posterior.expectation import draws_for, expectation
from tableball.posterior.prediction import check_same_mass
from tableball.posterior.quantities import (
    NO_DRAWS,
    Quantity,
    known_name,
    marginal_of,
    name_of,
    quantity_of,
)
from tableball.posterior.routes import routes
from tableball.posterior.summaries.notebook import quantities_html, shown_marginal
from tableball.posterior.summaries.table import summary_table
from tableball.posterior.tempering import tempered_new_likelihoods
from tableball.solving.absorbing import absorbed_evidence
from tableball.solving.drawing import draws_of
from tableball.solving.solution import Solution

if TYPE_CHECKING:
    from tableball.posterior.leave_one_out.elpd import LeaveOneOut

PROBE_DRAWS = 3  # at which an update checks that each row's density is free of the other rows


class Posterior(Convertible):
    """The joint posterior of a model, as `tableball.solve` returns it. `route` says how.

    It is a snapshot: a later `pm.set_data` does not change it. Index it by the name of a free
    variable or a Deterministic, or by an expression of the model's variables, to get a `Marginal`.

    Attributes
    ----------
    reading, solution, powers
        The model's factors, the solver's result, and the power of each tempered likelihood. They
        are for code that builds on the solver, and their types may change between releases.
    """

    def __init__(
        self,
        reading: Reading,
        evidence: Sequence[Factor],
        powers: Mapping[str, Array],
        before: float | None = None,
        like: "Posterior | None" = None,
        sampling: Sampling | None = None,
    ) -> None:
        self.reading, self._evidence, self.powers = reading, evidence, powers
        self._before = before  # the log mass before the last update
        earlier = None if like is None else like.solution
        self.solution: Solution = Solution([*reading.priors, *evidence], earlier, sampling)
        self._marginals = Marginals(self.solution)

    def __reduce__(self) -> tuple[Any, ...]:
        # PyMC's graphs hold lambdas and classes made at run time, which only cloudpickle can store.
        # Pickled leaves first, long graphs need no deep recursion. Loading solves again.
        densities = [f.log_density for f in [*self.reading.priors, *self._evidence]]
        readings = filter(None, [self.reading.first, self.reading])
        nodes = [reading.leaves_first(densities) for reading in readings]
        arguments = (
            self.reading,
            self._evidence,
            self.powers,
            self._before,
            None,
            self.solution.sampling,
        )
        return _restored, (cloudpickle.dumps((nodes, arguments)),)

    def __repr__(self) -> str:
        return f"<Posterior>\n{self.explain()}"

    def _repr_html_(self) -> str:
        known = self.log_evidence is not None
        evidence = f"{self.log_evidence:.6g}" if known else "undefined (improper prior)"
        details = f": log evidence {evidence}; numerical error {self.numerical_error:.1g} sd"
        body = quantities_html(self.solution, [*map(self._quantity, self.var_names[:MAX_ROWS])])
        title = "Exact posterior" if self.route == "exact" else "Posterior by importance sampling"
        return as_html(title, details, body, [*routes(self.solution)])

    @property
    def var_names(self) -> list[str]:
        """The names of the free variables."""
        return list(self.reading.snapshot.free)

    @property
    def deterministic_names(self) -> list[str]:
        """The names of the Deterministics."""
        return list(self.reading.snapshot.deterministics)

    @property
    def log_evidence(self) -> float | None:
        """The log of p(data), with PyMC's normalising constants. None under an improper prior."""
        improper = any(prior.kind == "improper" for prior in self.reading.priors)
        return None if improper else self.solution.log_mass

    @property
    def log_predictive(self) -> float | None:
        """The log of p(new data | old data) for the last `update`; before any, `log_evidence`."""
        return self.log_evidence if self._before is None else self.solution.log_mass - self._before

    @property
    def route(self) -> str:
        """``"exact"``, or ``"importance"`` if any variable was found by importance sampling."""
        return self.plan.route

    @property
    def log_evidence_error(self) -> float:
        """The error of `log_evidence`, in nats. On the importance route it is a standard error."""
        return self.solution.log_mass_error

    @property
    def numerical_error(self) -> float:
        """The estimated error, in posterior standard deviations. It is 0 for a closed form.

        On the importance route it is the largest standard error of any sampled element's mean,
        median, or 5% or 95% quantile.
        """
        return self.solution.error

    def __contains__(self, name: object) -> bool:
        return name in self.reading.snapshot.free or name in self.reading.snapshot.deterministics

    def __iter__(self) -> Iterator[str]:
        return iter(self.var_names + self.deterministic_names)

    def _quantity(self, key: Any) -> Quantity:
        return quantity_of(self.reading, self.plan, key)

    def _expr(self, name: str) -> Expr:
        return self._quantity(name).expr

    @property
    def posterior(self) -> Never:
        """Not there: this says what to call instead, since ArviZ and its users look for it."""
        raise AttributeError(NO_DRAWS)

    def __array__(self, *args: Any, **kwargs: Any) -> Never:
        raise TypeError(NO_DRAWS)  # ArviZ tries this on any object that it does not know

    def __getitem__(self, key: Any) -> Marginal:
        with refusing(name_of(key), self.route):
            quantity = self._quantity(key)
            origin = Origin(quantity.expr, partial(shown_marginal, self.solution))
            return marginal_of(self._marginals, quantity, origin)

    @property
    def plan(self) -> Plan:
        """The plan that was carried out, as `tableball.plan` describes it."""
        return self.solution.plan

    def explain(self) -> str:
        """Return a line for each free variable that says how it was solved."""
        return "\n".join(routes(self.solution))

    def summary(
        self, var_names: str | Sequence[str] | None = None, ci_prob: float | None = None
    ) -> pd.DataFrame:
        """Return the mean, the sd and an equal-tailed interval of each element, like `az.summary`.

        A Categorical with labels has a row for each state, with that state's probability.

        A figure that would be dear to find exactly comes from seeded draws. The table then also
        has each row's ``method``, and the standard errors ``mcse_mean``, ``mcse_sd`` and
        ``mcse_eti``. A mean or an sd that does not exist, or may not, is inf or NaN.

        Parameters
        ----------
        var_names : str or sequence of str, optional
            By default, every free variable and Deterministic. As in ArviZ, names that start with
            ``~`` are the ones to leave out.
        ci_prob : float, optional
            By default, ArviZ's ``rcParams["stats.ci_prob"]``.
        """
        names = [] if var_names is None else np.atleast_1d(var_names).tolist()
        exclusions = [name for name in names if str(name).startswith("~") and name not in self]
        if len(exclusions) == len(names):
            left_out = [known_name(self.reading.snapshot, name[1:]) for name in exclusions]
            names = [name for name in self if name not in left_out]
        read = [(name_of(name), attempt(self._quantity, name)) for name in names]
        variables = [(name, x) if isinstance(x, Refusal) else x for name, x in read]
        return summary_table(self.solution, variables, ci_prob)

    def sample(
        self,
        draws: int = 1000,
        chains: int = 4,
        random_seed: Seed = None,
        *,
        var_names: str | Sequence[str] | None = None,
    ) -> xr.DataTree:
        """Return independent draws from the joint posterior, laid out as `pm.sample` lays them out.

        Parameters
        ----------
        draws : int
            The number in each chain.
        chains : int
        random_seed : int or numpy.random.Generator, optional
        var_names : str or sequence of str, optional
            The free variables and Deterministics to keep. By default, all. The choice does not
            change the draws that a seed gives.

        Returns
        -------
        DataTree
            With the draws in ``posterior``, the model's data, and ``sample_stats`` in which no draw
            is ``diverging``.
        """
        count = at_least(1, draws=draws) * at_least(1, chains=chains)
        snapshot, rng = self.reading.snapshot, np.random.default_rng(random_seed)
        names = list(self) if var_names is None else np.atleast_1d(var_names).tolist()
        exprs = [self._expr(name) for name in names]
        rows = draws_of(self.solution, exprs, [*map(snapshot.dtype_of, names)], count, rng)
        values = {
            name: x.reshape(chains, draws, *x.shape[1:])
            for name, x in zip(names, rows, strict=True)
        }
        return datatree_of(self.reading, values, (chains, draws), self.route, self.numerical_error)

    def expect(self, expr: Any, *, draws: int | None = None, random_seed: Seed = None) -> Estimate:
        """Return the posterior mean of an expression of the model's variables.

        Parameters
        ----------
        expr : TensorVariable or str
            Such as ``rate_b - rate_a``, or the name of a variable.
        draws : int, optional
            How many to use if neither a marginal nor weighted points give the mean. By default
            100,000, or as few as 4,000 if each needs the integrals of a plate.
        random_seed : int or numpy.random.Generator, optional
        """
        return expectation(
            self._marginals,
            self._read(expr),
            draws_for(self.solution, draws),
            np.random.default_rng(random_seed),
        )

    def prob(self, event: Any, *, draws: int | None = None, random_seed: Seed = None) -> Estimate:
        """Return the posterior probability of an event, such as ``rate_b > rate_a``.

        The other parameters are those of `expect`. If the event is too rare for `draws` to see, or
        for the quadrature to resolve, it is integrated alone, or found by subset simulation
        with `draws` / 20 at each level. If neither is sure to find all of it, it is only bounded.
        On the importance route, the weighted points take the place of the draws.
        """
        if isinstance(event, bool):
            raise TypeError(
                "the event is a plain bool: write pt.eq(x, 1), since x == 1 compares the objects"
            )
        if not self._read(event).range.binary:
            raise TypeError("an event must be true or false, such as x > 0; for a mean, use expect")
        return self.expect(event, draws=draws, random_seed=random_seed)

    def best(
        self,
        name: Any,
        dim: str | None = None,
        *,
        draws: int | None = None,
        random_seed: Seed = None,
    ) -> xr.Dataset:
        """Return the chance that each element along a dim is the greatest, and its expected loss.

        Parameters
        ----------
        name : str or TensorVariable
            A variable, or an expression such as ``-cost``.
        dim : str, optional
            Along which elements compete. It may be left out if there is only one.
        draws, random_seed
            As for `expect`. They are used only where quadrature does not apply.

        Returns
        -------
        Dataset
            With ``probability``, ``expected_loss`` (the mean of the greatest element minus this
            one), ``probability_error`` and ``expected_loss_error``. As in an `Estimate`,
            ``attrs["method"]`` says what kind of errors they are.
        """
        quantity = self._quantity(name)
        rng = np.random.default_rng(random_seed)
        return best_of(self._marginals, quantity, dim, draws_for(self.solution, draws), rng)

    def _read(self, expr: Any) -> Expr:
        if isinstance(expr, str):
            return self._expr(expr)
        return self.solution.plan.cut.apply(self.reading.expression(expr))

    def update(
        self, new_data: Mapping[str, ArrayLike], coords: Mapping[str, ArrayLike] | None = None
    ) -> "Posterior":
        """Return the posterior given the old data and the new.

        Parameters
        ----------
        new_data : mapping
            New rows for `pm.Data` containers or observed variables. Each observed variable that is
            named, or whose observations are, counts once more. Give every container of its rows.
        coords : mapping, optional
            Labels for the new rows. Deterministics over the rows are those of the new ones. If it
            repeats the labels of a dim that a free variable has, the rows are of those elements.

        Raises
        ------
        ValueError
            For an unknown name or a wrong shape.
        NoPosterior
            If the new data are impossible.
        NoExactSolution
            If an update would not equal solving all the data at once.
        """
        reading = read_batch(
            self.reading,
            new_data,
            coords or {},
            lambda: self.solution.draw(PROBE_DRAWS, np.random.default_rng(0)),
        )
        fresh = tempered_new_likelihoods(reading, self.powers)
        earlier = absorbed_evidence(self.solution)
        return Posterior(
            reading,
            [*earlier, *fresh],
            self.powers,
            self.solution.log_mass,
            self,
            self.solution.sampling,
        )

    def predict(
        self,
        new_data: Mapping[str, ArrayLike] | None = None,
        coords: Mapping[str, ArrayLike] | None = None,
    ) -> "Posterior":
        """Return the posterior in which the observed variables are unknown again, at new inputs.

        Parameters
        ----------
        new_data : mapping, optional
            Values for `pm.Data` containers. The others stay as the model was first solved.
        coords : mapping, optional
            Labels for the new rows.
        """
        old = self.solution
        reading = read_new_inputs(self.reading, new_data, coords, lambda: old.typical_point)
        new = Posterior(reading, self._evidence, self.powers, self._before, self, old.sampling)
        check_same_mass(old, new.solution)
        return new

    def loo(self, var_name: str | None = None, groups: ArrayLike | None = None) -> "LeaveOneOut":
        """Return each observation's log density given all the others, as ArviZ's `ELPDData`.

        Parameters
        ----------
        var_name : str, optional
            The observed variable, if there are several.
        groups : array_like, optional
            A label for each observation or row, to leave out one label at a time, in sorted order.
        """
        from tableball.posterior.leave_one_out.elpd import leave_one_out  # it loads ArviZ

        return leave_one_out(self.reading, self.powers, self.solution, var_name, groups)


def _restored(pickled: bytes) -> Posterior:
    _, arguments = cloudpickle.loads(pickled)
    return Posterior(*arguments)
