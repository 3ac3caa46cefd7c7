"""What an integrator must do.

An integrator takes an unnormalised log density over a few free coordinates. It finds the total
mass, gives weighted nodes on which to take expectations, and makes independent draws.

To add one, subclass `Integrator` in a module of its own, list it in `integrators.INTEGRATORS`, and
give it a row in ``tests/integrate/test_contract.py``, which also has a complete small example.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from types import MappingProxyType
from typing import ClassVar, NamedTuple

import numpy as np

from tableball.errors import NotConverged
from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.features import Breaks
from tableball.integrate.importance.sobol import REPLICATES
from tableball.integrate.importance.weights import Sample
from tableball.integrate.panels.distribution import PanelDistribution
from tableball.integrate.safeguards.modes import ModeSearch
from tableball.integrate.sampling import Sampling, SamplingAids
from tableball.integrate.target import NoMass, Target

LIGHTEST_LOG_WEIGHT = -700.0  # of a node that is kept. A lighter weight would underflow
BROKEN_WIDTHS = 4.0  # of a mode, within which a kink keeps an evenly spaced rule from converging


class Survey(NamedTuple):
    """What is known of a target before it is integrated. A plan knows only its dimensions.

    Attributes
    ----------
    dimensions : int
    modes : ModeSearch or None
        The modes that a search has found. In one dimension there is no search.
    rough_axes : tuple of int
        The axes along which there may be narrow peaks or jumps, since they move a `Features` value.
    sampling : Sampling or None
        If given, the integral is to be by random points, and not exact.
    aids : SamplingAids or None
        What those may rely on.
    breaks : Breaks
    """

    dimensions: int
    modes: ModeSearch | None = None
    rough_axes: tuple[int, ...] = ()
    sampling: Sampling | None = None
    aids: SamplingAids | None = None
    breaks: Breaks = MappingProxyType({})

    @property
    def is_broken(self) -> bool:
        """Whether a kink or a jump is known to lie beside the highest point."""
        if self.modes is None:
            return False
        peaks = self.modes.modes
        reach = BROKEN_WIDTHS * peaks.widths[0] if peaks.converged[0] else np.inf
        low, high = peaks.place[0] - reach, peaks.place[0] + reach
        return any(((u > low[k]) & (u < high[k])).any() for k, u in self.breaks.items())


class Rule(NamedTuple):
    """A quadrature rule: weighted nodes that stand in for the normalised density.

    Attributes
    ----------
    nodes : ndarray
        With a row for each axis.
    log_weights : ndarray
        The weights add up to one.
    fringe : ndarray of bool
        The outermost nodes, at which the rule stops following the tails. If they hold much of a
        moment, then so may the tails beyond, and that moment is integrated again by itself.
    group : ndarray of int
        The number of the set that each node was laid in: a patch round one mode, or one replicate
        of random points. It is 0 throughout if there is only one set.
    """

    nodes: Array
    log_weights: Array
    fringe: Array
    group: Array

    @classmethod
    def normalised(
        cls, nodes: Array, log_masses: Array, fringe: Array, group: Array | None = None
    ) -> "Rule":
        """Return the rule for nodes that have these masses, without any that have none."""
        log_weights = log_masses - logsumexp(log_masses)
        kept = log_weights > LIGHTEST_LOG_WEIGHT
        group = np.zeros(len(kept), np.intp) if group is None else group
        return cls(nodes[:, kept], log_weights[kept], fringe[kept], group[kept])


class Integrator(ABC):
    """A method of integration. The class forecasts its cost, and making an instance does the work.

    A subclass sets `dimensions` and writes the four abstract methods. The rest is optional.

    Attributes
    ----------
    dimensions : range
        The numbers of axes that it can take.
    exact : bool
        Whether it is quadrature. One that is not subclasses `RandomIntegrator`.
    search : str
        How it looks for modes, as `Posterior.explain` puts it after the words "it was searched".
    copes_with_jumps : bool
        Whether it can integrate a density that is cut off along any curve.
    evenly_spaced : bool
        Whether the nodes round each mode form a regular grid, on which Fourier coefficients are
        accurate. Marginal densities are then found as cosine series. With neither this nor `curve`,
        each point of a cdf is an integral of its own, over a density that is cut off there.
    log_mass : float
        The log of the integral.
    error : float
        An estimate of its error, and of the error of a mean in standard deviations.
    depth : float
        The nodes cover all places whose log density is within this much of the highest. Lower
        modes are looked at separately, in case they matter to a moment.
    """

    dimensions: ClassVar[range]
    exact: ClassVar[bool] = True
    search: ClassVar[str] = "from many starts"
    copes_with_jumps: ClassVar[bool] = False
    evenly_spaced: ClassVar[bool] = False

    log_mass: float
    error: float
    depth: float = -np.log(np.finfo(float).eps)

    @classmethod
    @abstractmethod
    def forecast(cls, survey: Survey) -> float:
        """Return about how many points it would evaluate, or inf if it does not apply."""

    @abstractmethod
    def __init__(self, target: Target, survey: Survey) -> None:
        """Integrate the target, and set `log_mass` and `error`.

        Raise `NotConverged` if the target's tolerance is not met; the next cheapest integrator is
        then tried. Here and in the other methods, each piece of work that calls the target many
        times takes a budget of its own, with `target.afresh()`.
        """

    @abstractmethod
    def rule(self, level: int) -> Rule:
        """Return a quadrature rule, or raise `NotConverged` if there is none so fine.

        Level 1 meets the tolerance, and level 0 is another rule to check it against. Higher levels
        are finer, for functions that are rougher than the density. A level always gives the same
        rule, whatever has been asked before.
        """

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws from the density itself, not its nodes, a row for each axis."""

    def curve(self, axis: int) -> PanelDistribution | None:
        """Return the marginal distribution of one axis, if the method yields that as it goes."""
        return None

    def draw_from_sum(
        self,
        log_term: Callable[[Array, Array], Array],
        terms: int,
        count: int,
        rng: np.random.Generator,
    ) -> tuple[Array, Array] | None:
        """Draw from a density that is a sum of terms, and say which term each draw came from.

        `log_term` takes the numbers of terms, and a point for each. Return None if there is no
        quicker way than to call `draw` and then evaluate every term at every draw.
        """
        return None


class RandomIntegrator(Integrator):
    """An integrator by random points, which is used only where the caller allows sampling.

    Its `error` is a standard error, and is held to `survey.sampling.tolerance`.

    Attributes
    ----------
    sample : Sample
        The points and their ratios. Point i belongs to the independent replicate i % REPLICATES.
    bias : float
        The part of `error` that the replicates do not show.
    acceptance : float
        The share of fresh proposals that are expected to be kept as draws.
    """

    exact = False

    sample: Sample
    bias = 0.0
    acceptance = 1.0

    def rule(self, level: int) -> Rule:
        """Return the weighted points, which are the same at every level."""
        size = len(self.sample)
        log_weights = self.sample.log_ratios - self.sample.log_mass - np.log(size)
        return Rule(
            self.sample.points, log_weights, np.zeros(size, bool), np.arange(size) % REPLICATES
        )


def check_converged(target: Target, log_mass: float, error: float) -> None:
    """Refuse an integral that found no mass, or whose error is past the tolerance."""
    if log_mass == -np.inf:
        raise NoMass
    if not error <= target.tolerance:
        raise NotConverged(f"the error stays at {error:.0e}, above {target.tolerance:.0e}")
