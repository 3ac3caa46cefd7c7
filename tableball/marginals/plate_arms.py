"""Arms that are each one integrated group of a plate, as in a hierarchy of log odds."""

import numpy as np
from numpy.polynomial import hermite_e
from scipy import special

from tableball.errors import Refusal, attempt
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr
from tableball.integrate.measure import Nodes
from tableball.marginals.augmentation import abrupt_in
from tableball.marginals.distribution import Distribution
from tableball.marginals.mixture import Components, Mixture
from tableball.marginals.moment_existence import denominators
from tableball.marginals.plates.components import components_at
from tableball.marginals.plates.query import PlateQuery, queries_for
from tableball.marginals.trapezoid import ask
from tableball.solving.part import Part

# A tabulated value is nearly linear in its normal score, so a short Gauss-Hermite rule serves.
SCORES, SCORE_WEIGHTS = hermite_e.hermegauss(15)


def plate_query(part: Part, arms: Expr) -> PlateQuery | None:
    """Return the query for some arms, if each has one table at each node of the outer variables."""
    if part.plate is None or part.block_for(arms) is not part.plate:
        return None
    if abrupt_in(part, arms) or denominators(arms) is not None:
        return None
    if (groups := part.plate.groups_for(queries_for(arms))) is None:
        return None
    query = PlateQuery(part, arms, groups)
    # Separate chunks may list the nodes in different orders.
    if query.numbers.any() or isinstance(chunk := attempt(query.chunk, 0), Refusal):
        return None
    return query if chunk.conditional is None and chunk.cohort.dimensions == 1 else None


def arms_at_nodes(query: PlateQuery, nodes: Nodes) -> tuple[Distribution, Array]:
    """Return the arms at one node, then at the next, and so on, and the weights of those nodes."""
    family, arguments, weights, error = components_at(query.chunk(0), nodes)
    columns = [argument[query.places].T.reshape(-1, 1) for argument in arguments]
    return _Tables(Components(family, columns, np.ones(1), error)), weights[0]


class _Tables(Mixture):
    """Tabulated distributions, whose family has no moments of its own."""

    def moments(self, elements: Array) -> Array:
        """Return the means, variances and errors."""
        values = ask(self.ppf, elements[:, None], special.ndtr(SCORES))
        weights = SCORE_WEIGHTS / SCORE_WEIGHTS.sum()
        mean = values @ weights
        var = (values - mean[:, None]) ** 2 @ weights
        return np.stack([mean, var, self.components.error * np.sqrt(var)])
