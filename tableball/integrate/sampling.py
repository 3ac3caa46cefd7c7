"""What the caller allows importance sampling, and what a model's form tells it."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple, Protocol

import numpy as np

from tableball.expr.kernels import Array
from tableball.integrate.target import Target


class Sampling(NamedTuple):
    """Permission to use importance sampling.

    Attributes
    ----------
    tolerance : float
        The standard error allowed, in posterior standard deviations.
    seed : int
    draws_only : bool
        Whether only draws are wanted. Their bias is then held to the tolerance, which takes far
        fewer points than holding every quantile of the weighted points to it.
    insist : bool
        Whether to use it even where there is a quick exact route.
    progressbar : bool
    draws : int
        How many are to be made once the model is solved, if that is known.
    mcmc_operations : float
        What MCMC would take for them, if it is the alternative. It bounds the effort.
    for_quadrature : bool
        Whether it stands in for quadrature, and so must look for modes with as much care.
    """

    tolerance: float
    seed: int = 0
    draws_only: bool = False
    insist: bool = False
    progressbar: bool = True
    draws: int = 0
    mcmc_operations: float = inf
    for_quadrature: bool = False


class LatentField(Protocol):
    """A normal approximation to some of the axes, the field, given the others, the scales."""

    @property
    def axes(self) -> Array:
        """Which of the axes are the field's, as a mask."""

    @property
    def cost(self) -> float:
        """The operations that `at` takes for one point, once it is fitted."""

    def fitted(self, scales: Array) -> "LatentField":
        """Return the approximation that is best at one point of the scales."""

    def at(self, scales: Array, scores: Array) -> tuple[Array, Array]:
        """Return the field at each column of standard normal scores, and the log Jacobian."""


class SamplingAids(NamedTuple):
    """What the form of a model says about its collapsed density.

    Attributes
    ----------
    one_mode : bool
        Whether it is log-concave in the variables, and so needs no search for other modes.
    has_kinks : bool
        Whether its slope may jump, as at the top of a Laplace prior.
    prior_draws : callable
        Takes a count and a generator, and returns coordinates from all over the prior.
    values : callable
        Takes coordinates, and returns a row for each element of the variables.
    field : LatentField or None
    only_scale : int or None
        The one axis given which it is log-concave, if there is such an axis.
    quadrature_seeds : callable or None
        Given if the search for modes is to be that of quadrature. It returns the target's seeds.
    rough : callable
        Takes the target, and returns a quicker one of much the same shape, in which to search.
    """

    one_mode: bool
    has_kinks: bool
    prior_draws: Callable[[int, np.random.Generator], Array]
    values: Callable[[Array], Array]
    field: LatentField | None = None
    only_scale: int | None = None
    quadrature_seeds: Callable[[], Array | None] | None = None
    rough: Callable[[Target], Target] = lambda target: target
