"""What `solve` returns: the posterior, its marginals and its draws."""

from tableball.forms.estimate import Estimate
from tableball.posterior.marginal import Marginal
from tableball.posterior.posterior import Posterior

__all__ = ["Estimate", "Marginal", "Posterior"]
