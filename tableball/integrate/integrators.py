"""The table of integrators, and the choice among them by forecast cost."""

from math import inf

from tableball import allowance
from tableball.errors import NoExactSolution, Refusal, RefusalKind, attempt, require
from tableball.integrate.contract import Integrator, Survey
from tableball.integrate.importance.sampler import ImportanceSampler
from tableball.integrate.lattice.integral import LatticeIntegral
from tableball.integrate.line import LineIntegral
from tableball.integrate.plane import PlaneIntegral
from tableball.integrate.sampling import Sampling
from tableball.integrate.strip import StripIntegral
from tableball.integrate.target import Target

INTEGRATORS: list[type[Integrator]] = [
    LineIntegral,
    LatticeIntegral,
    StripIntegral,
    PlaneIntegral,
    ImportanceSampler,
]


def max_dimensions() -> int:
    """Return the most dimensions that any exact integrator takes."""
    return max(integrator.dimensions[-1] for integrator in INTEGRATORS if integrator.exact)


def _forecasts(survey: Survey) -> dict[type[Integrator], float]:
    return {
        each: each.forecast(survey)
        for each in INTEGRATORS
        if survey.dimensions in each.dimensions and each.exact == (survey.sampling is None)
    }


def cheapest_first(survey: Survey) -> list[type[Integrator]]:
    """List the integrators that apply, or raise `NoExactSolution` if none does."""
    forecasts = {each: points for each, points in _forecasts(survey).items() if points < inf}
    if not forecasts:
        raise NoExactSolution(f"no integrator applies in its {survey.dimensions} dimensions")
    return sorted(forecasts, key=lambda each: forecasts[each])


def forecast_points(dimensions: int, sampling: Sampling | None = None) -> float:
    """Return about how many points an ordinary density takes, or inf if no integrator applies."""
    if dimensions == 0:
        return 1
    return min(_forecasts(Survey(dimensions, sampling=sampling)).values(), default=inf)


def integrate(target: Target, survey: Survey) -> Integrator:
    """Return the result of the cheapest integrator that converges, or raise the last's refusal."""
    *cheaper, last = cheapest_first(survey)
    for integrator in cheaper:
        outcome = attempt(_run, integrator, target, survey)
        if not (isinstance(outcome, Refusal) and outcome.kind is RefusalKind.NOT_CONVERGED):
            return require(outcome)
    return _run(last, target, survey)


def _run(integrator: type[Integrator], target: Target, survey: Survey) -> Integrator:
    allowance.foresee(integrator.forecast(survey) * target.cost)
    return integrator(target, survey)
