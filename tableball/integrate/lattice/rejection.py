"""Draw from a density that is known on a lattice, by rejection sampling with a squeeze.

Each node owns the box that reaches half a step from it along every axis. Where the lattice shows
the log density to be nearly a plane across a box, that plane is raised to give the envelope, and
lowered to give the squeeze. A proposal under the squeeze is accepted without evaluating the density
(Devroye 1986, "Non-Uniform Random Variate Generation", chapter 2).

The bounds are estimates from the neighbouring nodes, so each evaluation also tests them.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from tableball.expr.kernels import Array
from tableball.integrate.target import unknown_as_zero

# All in nats.
LEAST_SLACK = 0.01  # between a plane and each of its bounds, for what the differences do not show
MAX_SLACK = 1.0  # a box whose log density may stray further from a plane gets a level envelope
LEVEL_SLACK = 0.05  # which is raised by this much
MAX_HIDDEN_RISE = 2.0  # a fall to one side implies a rise to the other, but of no more than this
LEAST_SLOPE = 1e-9  # stands in for a slope of zero, at which the formulas would divide by zero

# A batch of proposals is a little larger than should be needed, so that one is usually enough.
SPARE_FACTOR, SPARE_PROPOSALS = 1.03, 50
MAX_PROPOSALS = 1_000_000  # in one batch
LEAST_ACCEPTANCE = 1e-3  # that is assumed in sizing a batch


class Envelope(NamedTuple):
    """Bounds on the log density in each node's box, with distances measured in steps.

    Attributes
    ----------
    top : ndarray
        The upper bound at the node.
    slopes : ndarray
        Of both bounds, a row for each axis.
    gap : ndarray
        From the upper bound down to the squeeze, or inf if there is no squeeze.
    """

    top: Array
    slopes: Array
    gap: Array

    @classmethod
    def joined(cls, parts: Sequence["Envelope"]) -> "Envelope":
        """Return the envelopes of several sets of nodes as one."""
        return cls(*map(np.hstack, zip(*parts, strict=True)))

    def at(self, node: Array, offset: Array) -> Array:
        """Return the upper bound at these offsets from some nodes."""
        return self.top[node] + (self.slopes[:, node] * offset).sum(axis=0)


def envelope_of(logs: Array, neighbours: Array, floor: float) -> Envelope:
    """Return bounds from the log density at the nodes.

    Parameters
    ----------
    logs : ndarray
    neighbours : ndarray
        The places of each node's neighbours by direction (up, then down) and axis, or -1.
    floor : float
        Lower values are taken to be this.
    """
    present = neighbours >= 0
    interior = (present & (logs[neighbours] > floor)).all(axis=(0, 1))
    logs = np.maximum(logs, floor)
    rises = np.where(present, logs[neighbours] - logs, 0.0)
    slopes = (rises[0] - rises[1]) / 2

    # Two measures of the second derivatives. A quadratic would stray by an eighth of their sum
    # within half a step, and the slack is twice that.
    changes = sum(np.abs(slope[neighbours] - slope).max(axis=0).sum(axis=0) for slope in slopes)
    second_differences = np.abs(rises.sum(axis=0)).sum(axis=0)
    slack = LEAST_SLACK + np.maximum(changes, second_differences) / 4
    planar = interior & interior[neighbours].all(axis=(0, 1)) & (slack < MAX_SLACK)

    # Elsewhere the bound is level, and as high as the slopes would reach in half a step.
    hidden_rises = np.minimum(np.abs(rises).max(axis=0), MAX_HIDDEN_RISE)
    level_rise = np.maximum(rises.max(axis=0), hidden_rises).sum(axis=0) / 2
    return Envelope(
        top=logs + np.where(planar, slack, level_rise + LEVEL_SLACK),
        slopes=np.where(planar, slopes, 0.0),
        gap=np.where(planar, 2 * slack, np.inf),
    )


def draw_by_rejection(
    envelope: Envelope,
    log_density: Callable[[Array, Array], Array],
    count: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return independent draws, as nodes and offsets from them, which is what the density takes."""
    steepness = np.maximum(np.abs(envelope.slopes), LEAST_SLOPE)
    # The integral of exp(s x) from -1/2 to 1/2 is exp(s / 2) (1 - exp(-s)) / s.
    log_masses = envelope.top + (steepness / 2 + np.log(special.exprel(-steepness))).sum(axis=0)
    chances = special.softmax(log_masses)
    acceptance = chances @ np.exp(-np.minimum(envelope.gap / 2, MAX_SLACK))
    proposals = _Proposals(envelope, log_density)
    accepted = np.empty(0, bool)
    while (missing := count - accepted.sum()) > 0:
        size = min(int(SPARE_FACTOR * missing / acceptance) + SPARE_PROPOSALS, MAX_PROPOSALS)
        node = rng.choice(len(chances), size, p=chances)
        # Along each axis the envelope is a truncated exponential, whose cdf is inverted.
        steep = steepness[:, node]
        uphill = 1 / 2 + np.log1p(rng.random(steep.shape) * np.expm1(-steep)) / steep
        offset = np.copysign(1, envelope.slopes[:, node]) * uphill
        proposals.add(node, offset, log_uniform=-rng.exponential(size=size))
        accepted = proposals.judge()
        acceptance = max(accepted.mean(), LEAST_ACCEPTANCE)
    return proposals.node[accepted][:count], proposals.offset[:, accepted][:, :count]


class _Proposals:
    """All the proposals so far, which are kept so that they can be judged again."""

    def __init__(self, envelope: Envelope, log_density: Callable[[Array, Array], Array]) -> None:
        self._envelope, self._log_density = envelope, log_density
        self.node, self.offset = np.empty(0, np.intp), np.empty((len(envelope.slopes), 0))
        self._log_uniform = np.empty(0)
        # Of the density to the envelope. Until a proposal is evaluated, the squeeze stands in.
        self._log_ratio, self._evaluated = np.empty(0), np.empty(0, bool)
        self._lift = 0.0  # by which the whole envelope has had to be raised
        self._squeeze_holds = True

    def add(self, node: Array, offset: Array, log_uniform: Array) -> None:
        """Take in further proposals, each with the log of a uniform draw to judge it by."""
        self.node, self.offset = np.r_[self.node, node], np.hstack([self.offset, offset])
        self._log_uniform = np.r_[self._log_uniform, log_uniform]
        self._log_ratio = np.r_[self._log_ratio, -self._envelope.gap[node]]
        self._evaluated = np.r_[self._evaluated, np.zeros(len(node), bool)]

    def judge(self) -> Array:
        """Say which proposals are accepted, evaluating the density only where that is needed."""
        while True:
            accepted = self._log_uniform + self._lift < self._log_ratio
            decided = self._evaluated | (accepted & self._squeeze_holds)
            if decided.all():
                return accepted
            node, offset = self.node[~decided], self.offset[:, ~decided]
            logs = unknown_as_zero(self._log_density(node, offset))
            log_ratio = logs - self._envelope.at(node, offset)
            self._mend_bounds(log_ratio, squeeze=self._log_ratio[~decided])
            self._log_ratio[~decided], self._evaluated[~decided] = log_ratio, True

    def _mend_bounds(self, log_ratio: Array, squeeze: Array) -> None:
        """If the density is seen to cross a bound, raise the envelope and give up the squeeze.

        All the proposals are then judged again, so none is accepted under a bound that is known
        to be false. A crossing that no evaluated proposal falls on goes unnoticed.
        """
        self._lift = max(self._lift, log_ratio.max())
        if self._lift > 0 or (log_ratio < squeeze).any():
            self._squeeze_holds = False
