"""Solve a model for its draws, and give way to MCMC if that fails or would take too long."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import NamedTuple

import xarray as xr
from pymc.exceptions import SamplingError

from tableball import allowance, effort
from tableball.arguments import Seed
from tableball.errors import NoExactSolution, NoPosterior, RefusalKind, warn
from tableball.expr import threads
from tableball.expr.kernels import Array
from tableball.graph.reading import read
from tableball.graph.snapshot import Snapshot
from tableball.integrate.sampling import Sampling
from tableball.planning.mcmc_cost import limit_on_success, mcmc_operations
from tableball.posterior.building import posterior_of

_log = logging.getLogger("pymc.tableball")

TOO_SLOW = (
    "solving it would take too long beside MCMC. "
    'To wait for independent draws, write route="exact" or route="importance"'
)
# What PyMC's samplers raise if they cannot start, and what nutpie raises.
CANNOT_START = (SamplingError, RuntimeError)


class DrawingJob(NamedTuple):
    """The arguments of `tableball.sample`, once they have been checked."""

    snapshot: Snapshot
    powers: Mapping[str, Array]
    sampling: Sampling | None
    size: tuple[int, int]  # the draws in each chain, and the chains
    random_seed: Seed
    var_names: Sequence[str] | None
    cores: int | None

    def draw(self, race_mcmc: bool = False) -> xr.DataTree:
        """Return independent draws, or raise `OutOfEffort` if they lose a race with MCMC."""
        start, sampling, rival, limit = time.perf_counter(), self.sampling, inf, inf
        reading = read(self.snapshot)
        if race_mcmc and sampling is not None:
            rival = mcmc_operations([*reading.priors, *reading.likelihoods], sampling.draws)
            sampling = sampling._replace(mcmc_operations=rival)
            limit = limit_on_success(sampling)
        with threads.using(self.cores), threads.one_blas_thread():
            with effort.limited_to(limit) as solving:
                posterior = posterior_of(reading, self.powers, sampling=sampling)
            if sampling is not None and sampling.insist and posterior.route != "importance":
                raise NoExactSolution(
                    "importance sampling needs a continuous variable that data bear on"
                )
            # The solve has been paid for, so draws that cost less than MCMC are worth finishing.
            with allowance.of(max(limit - solving.spent, rival)):
                idata = posterior.sample(*self.size, self.random_seed, var_names=self.var_names)
        idata["posterior"].attrs.update(sampling_time=time.perf_counter() - start, tuning_steps=0)
        return with_route(idata, posterior.route, posterior.explain())

    def draw_or(self, by_mcmc: Callable[[str], xr.DataTree]) -> xr.DataTree:
        """Return independent draws, or else those of `by_mcmc`, which is told why."""
        try:
            return self.draw(race_mcmc=True)
        except NoPosterior:
            raise
        except effort.OutOfEffort:
            why = TOO_SLOW
        except NoExactSolution as refusal:
            if refusal.kind is RefusalKind.DIVERGENT:  # no diagnostic of the chains will show it
                warn(str(refusal))
            why = str(refusal)
        except Exception as failure:  # if the fault is the model's, PyMC will raise its own error
            why = f"solving failed with {type(failure).__name__}: {failure}"
            _log.warning("tableball met an error, and leaves the model to PyMC: %s", why)
        try:
            return by_mcmc(why)
        except CANNOT_START:
            if why != TOO_SLOW:
                raise
            return self.draw()  # slow is better than nothing


def with_route(idata: xr.DataTree, route: str, details: str) -> xr.DataTree:
    """Record the route that was taken, and how or why, in some draws."""
    for attrs in (idata.attrs, idata["posterior"].attrs):
        attrs.update(route=route, route_details=details)
    return idata
