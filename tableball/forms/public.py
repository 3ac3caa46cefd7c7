"""The public classes of the forms that convert to one another, with all their conversions.

A Table converts to a Sampler and a Sampler to a Table, so neither can be defined before the other.
Each form's own operations are therefore in a base class, in `base_table.py` and its neighbours,
and the conversions are added here, where all the classes are in view.
"""

from typing import Literal

import numpy as np

from tableball.arguments import Seed
from tableball.forms.base_draws import BaseDraws
from tableball.forms.base_parametric import BaseParametric
from tableball.forms.base_sampler import SAMPLER_DRAWS, BaseSampler
from tableball.forms.base_table import BaseTable, Tally
from tableball.forms.cells import DEFAULT_CELLS, Edges, is_cells
from tableball.forms.discretising import discretised
from tableball.forms.mixture import WITHIN_LIMITS
from tableball.forms.mode import mode_of
from tableball.forms.point import Point
from tableball.montecarlo.estimate import UNKNOWN, Accuracy


class Table(BaseTable):
    """Every probability, written out. It answers anything, but grows as a product of its axes.

    It is held in logs and normalised, so counts, likelihoods and conditional probabilities will all
    do as weights.

    Parameters
    ----------
    weights : array_like, optional
        With an axis for each of `coords`, in order. A DataArray, Series or DataFrame has its own.
    **coords
        Each variable's states. A `pandas.IntervalIndex` gives the cells of a continuous variable.
        Without `weights`, each maps its states to their weights, and they are independent.

    Examples
    --------
    >>> prior = Table(health={"well": 0.99, "ill": 0.01})
    >>> test = Table([[0.95, 0.05], [0.1, 0.9]], health=["well", "ill"], result=["-", "+"])
    >>> (prior * test).condition(result="+").prob(health="ill")
    <Estimate 0.153846 (exact)>
    """

    def to_point(self) -> Point:
        """Return the likeliest cell or, along a continuous variable, the centre of the densest."""
        return Point(self._densest())

    def to_parametric(self) -> "Parametric":
        """Return the normal with the same means and covariances. Variables with labels are lost."""
        return Parametric.multivariate_normal(*self._moments())

    def to_sampler(self) -> "Sampler":
        """Return a sampler that picks a cell, and then a uniform position in it."""
        self._require_closed()
        guessed = self._tally is not None or any(map(is_cells, self._axes.values()))
        return Sampler(self._draw)._marked(guessed or self._accuracy.shows_in_draws)


class Parametric(BaseParametric):
    """A formula with a few parameters. It is small and exact, if the truth has its shape.

    Parameters
    ----------
    distributions : mapping, optional
        Frozen SciPy distributions by name. A tuple of names takes a multivariate normal.
    **named
        More of the same. All are independent.

    Examples
    --------
    >>> Parametric(x=stats.norm(0, 1), k=stats.poisson(3)).prob(x=slice(0, None), k=0)
    <Estimate 0.0248935 (exact)>
    """

    def to_point(self) -> Point:
        """Return the mode. With several peaks, it is the highest that a component leads up to."""
        return mode_of(self._mixture)

    def to_table(
        self, edges: Edges = DEFAULT_CELLS, rule: Literal["mass", "centre"] = "mass"
    ) -> Table:
        """Return a table, with the continuous variables cut into cells.

        Parameters
        ----------
        edges : int, array_like or mapping
            A number of cells or their edges, for every continuous variable or for each by name.
        rule : {"mass", "centre"}
            "mass" gives each cell its probability, and adds a cell at each end for the rest.
            "centre" is the usual shortcut: the density at each centre, renormalised.
        """
        if rule not in ("mass", "centre"):
            raise ValueError(f"the rule must be 'mass' or 'centre', not {rule!r}")
        logs, axes, accuracy = discretised(self._mixture, edges, by_centres=rule == "centre")
        return Table.from_cells(logs, axes, self._accuracy + accuracy)

    def to_sampler(self) -> "Sampler":
        """Return a sampler. It meets any condition on a range by discarding."""
        sampler = Sampler(self._mixture.draw)._marked(self._accuracy.shows_in_draws)
        return sampler.condition({WITHIN_LIMITS: True})


class Draws(BaseDraws):
    """The sampler form once it has run: a fixed set of draws, which are counted and never reused.

    Parameters
    ----------
    source : DataTree, Dataset or mapping
        The result of `pm.sample`, whose errors then allow for the dependence along each chain. Each
        element becomes a variable, such as ``"theta[a]"``. Or independent draws, as arrays by name.
    var_names : str or sequence of str, optional
        By default, all.

    Attributes
    ----------
    calls : int
        How many draws were made, the discarded ones included. ``len`` gives how many are kept.
    """

    def to_point(self) -> Point:
        """Return the commonest state of the discrete variables, and the others' medians in it.

        If no joint state recurs often enough to tell, each variable takes its own commonest.
        """
        return Point(self._typical())

    def to_table(self, edges: Edges = DEFAULT_CELLS) -> Table:
        """Return the counts in each cell. `Parametric.to_table` describes `edges`.

        The table remembers how many draws it holds, so its probabilities keep their errors.
        """
        counts, axes = self._histogram(edges)
        with np.errstate(divide="ignore"):
            logs = np.log(counts)
        if self._approximate:
            return Table.from_cells(logs, axes, UNKNOWN)
        efficiency = self._effective_size() / len(self)
        tally = Tally(len(self), self.calls, efficiency, "importance" if self._bias else "draws")
        return Table.from_cells(logs, axes, Accuracy(), tally)

    def to_parametric(self) -> Parametric:
        """Return the normal with the same means and covariances. Variables with labels are lost."""
        return Parametric.multivariate_normal(*self._moments())

    def to_sampler(self) -> "Draws":
        """Return these draws as they are: drawing from them again would only feign precision."""
        return self


class Sampler(BaseSampler[Draws]):
    """Any function that draws. It fits any shape and size, but every answer has to be counted.

    Nothing is drawn until a question is asked, so a wrong name is reported only then.

    Parameters
    ----------
    draw : callable
        Takes a number of draws and a `numpy.random.Generator`. Returns arrays by name, with a row
        for each draw, or one array, which is then named "x". Each row counts as one call.

    Examples
    --------
    >>> dice = Sampler(lambda size, rng: {"total": rng.integers(1, 7, (size, 2)).sum(axis=1)})
    >>> estimate = dice.prob(total=7, draws=100_000)
    """

    _draws_class = Draws

    def to_point(self, draws: int = SAMPLER_DRAWS, random_seed: Seed = None) -> Point:
        """Make this many draws, and return `Draws.to_point`."""
        return self.run(draws, random_seed).to_point()

    def to_table(
        self, edges: Edges = DEFAULT_CELLS, draws: int = SAMPLER_DRAWS, random_seed: Seed = None
    ) -> Table:
        """Make this many draws, and return `Draws.to_table`."""
        return self.run(draws, random_seed).to_table(edges)

    def to_parametric(self, draws: int = SAMPLER_DRAWS, random_seed: Seed = None) -> Parametric:
        """Make this many draws, and return `Draws.to_parametric`."""
        return self.run(draws, random_seed).to_parametric()
