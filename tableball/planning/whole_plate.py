"""Put all of a small model's free variables in a plate, whose outer variables are its data."""

from collections.abc import Sequence

from tableball.errors import NoExactSolution
from tableball.factors import Factor, priors_of
from tableball.planning import plates
from tableball.planning.splitting import Dealer

# In more dimensions a plate's rules are no quicker than an ordinary solve, and often fall short.
MAX_CONCAVE_DIMENSIONS, MAX_SCANNED_DIMENSIONS = 2, 1


def whole_plate(factors: Sequence[Factor]) -> plates.PlateLayout:
    """Return the plate of every variable that has a prior, or refuse if its rules would not do."""
    priors = priors_of(factors)
    if not priors or any(v.discrete or prior.atoms for v, prior in priors.items()):
        raise NoExactSolution("its variables are not all continuous")
    layout = plates.layout_for(factors, list(priors), {}, Dealer())
    groups = layout.groups
    most = MAX_CONCAVE_DIMENSIONS if groups.is_log_concave else MAX_SCANNED_DIMENSIONS
    if groups.dimensions.max() > most or any(v.simplex for v in groups.integrated):
        raise NoExactSolution("too much of it has no closed form")
    if plates.has_constraint(groups):
        raise NoExactSolution("its density may jump to zero")
    return layout
