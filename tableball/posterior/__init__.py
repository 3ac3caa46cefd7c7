"""What `solve` returns: the posterior, its marginals and its draws."""

from tableball.marginals.marginal import Marginal
from tableball.montecarlo.estimate import Estimate
from tableball.posterior.posterior import Posterior

__all__ = ["Estimate", "Marginal", "Posterior"]
