"""What becomes of each variable: it is eliminated by a block, enumerated or integrated."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, log10, prod

from tableball import limits
from tableball.blocks.contract import States
from tableball.blocks.gaussian.laplace import FieldTerms
from tableball.errors import Refusal, RefusalKind
from tableball.expr.nodes import Variable, in_order
from tableball.integrate.integrators import forecast_points, max_dimensions
from tableball.integrate.sampling import Sampling
from tableball.planning.splitting import Eliminated

REASONS_SHOWN = 10  # in a refusal, for the largest variables


@dataclass(frozen=True, eq=False)
class Roles:
    """The role of every variable in one part.

    Attributes
    ----------
    eliminated : mapping
        The kind of block that takes each variable that has a closed form.
    reasons : mapping
        Why each of the others, the outer variables, has none.
    states : mapping
        The values that each discrete variable is summed over.
    sampling : Sampling or None
        Given if the integrated variables go by importance sampling, and not by quadrature.
    field : FieldTerms or None
        Those of them that are nearly Gaussian given the rest.
    in_plate : tuple of Variable
        Those that a plate takes, which are neither eliminated in closed form nor outer.
    """

    eliminated: Eliminated
    reasons: Mapping[Variable, str]
    states: States
    sampling: Sampling | None = None
    field: FieldTerms | None = None
    in_plate: tuple[Variable, ...] = ()

    @cached_property
    def outer(self) -> tuple[Variable, ...]:
        """The variables that no block takes."""
        return tuple(in_order(self.reasons))

    @cached_property
    def enumerated(self) -> tuple[Variable, ...]:
        """The discrete outer variables, whose joint states are visited one by one."""
        return tuple(v for v in self.outer if v.discrete)

    @cached_property
    def integrated(self) -> tuple[Variable, ...]:
        """The continuous outer variables."""
        return tuple(v for v in self.outer if not v.discrete)

    @property
    def unbounded_counts(self) -> list[Variable]:
        """The discrete variables whose states are only a window on their values."""
        return [v for v in self.states if v.range.high - v.range.low == inf]

    @property
    def dimensions(self) -> int:
        """How many are left to integrate numerically."""
        return sum(variable.dimension for variable in self.integrated)

    @property
    def log10_states(self) -> float:
        """The log of the number of joint states of the enumerated variables."""
        return sum(v.size * log10(len(self.states[v])) for v in self.enumerated)

    @property
    def points(self) -> float:
        """About how often the collapsed density will be evaluated, or inf if that is refused."""
        if self.refusal is not None:
            return inf
        joint_states = prod(len(self.states[v]) ** v.size for v in self.enumerated)
        return joint_states * forecast_points(self.dimensions, self.sampling)

    @property
    def effort(self) -> tuple[float, float]:
        """A rough cost to rank roles by, and then how far off those that are refused are."""
        if self.refusal is not None:
            return inf, self.dimensions + self.log10_states
        summed_at_each_point = (len(self.states[v]) for v in self.eliminated if v.discrete)
        return self.points * max(summed_at_each_point, default=1), 0

    @cached_property
    def refusal(self) -> Refusal | None:
        """Why too much is left to sum and integrate, if it is."""
        if self.sampling is None and self.dimensions > max_dimensions():
            return self._too_many_dimensions(f"quadrature takes {max_dimensions()}")
        in_field = sum(v.size for v in self.field.variables) if self.field else 0
        if (
            self.dimensions - in_field > limits.MAX_SAMPLED_DIMENSIONS
            or self.dimensions > limits.MAX_FIELD_DIMENSIONS
        ):
            return self._too_many_dimensions(
                f"importance sampling takes {limits.MAX_SAMPLED_DIMENSIONS}, or "
                f"{limits.MAX_FIELD_DIMENSIONS:,} if most are a latent Gaussian field"
            )
        if self.log10_states > log10(limits.MAX_JOINT_STATES):
            names = ", ".join(v.name for v in self.enumerated)
            return Refusal(
                f"{names} have 10^{self.log10_states:.0f} joint states, "
                f"and the budget is {limits.MAX_JOINT_STATES:,}",
                RefusalKind.OVER_BUDGET,
            )
        return None

    def _too_many_dimensions(self, limit: str) -> Refusal:
        largest = sorted(self.integrated, key=lambda v: -v.dimension)
        lines = [f"{self.dimensions} continuous dimensions have no closed form, and {limit}:"]
        lines += [f"  {v.name} ({v.dimension}): {self.reasons[v]}" for v in largest[:REASONS_SHOWN]]
        if len(largest) > REASONS_SHOWN:
            lines.append(f"  and {len(largest) - REASONS_SHOWN} more")
        return Refusal("\n".join(lines))
