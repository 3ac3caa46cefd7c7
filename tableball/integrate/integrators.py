"""The table of integrators, and the choice among them by forecast cost."""

from math import inf

from tableball.errors import Refusal, RefusalKind, attempt, require
from tableball.integrate.contract import Integrator, Survey
from tableball.integrate.lattice import LatticeIntegral
from tableball.integrate.line import LineIntegral, PlaneIntegral
from tableball.integrate.strip import StripIntegral
from tableball.integrate.target import Target

INTEGRATORS: list[type[Integrator]] = [LineIntegral, LatticeIntegral, StripIntegral, PlaneIntegral]


def max_dimensions() -> int:
    """Return the most dimensions that any integrator takes."""
    return max(integrator.dimensions[-1] for integrator in INTEGRATORS)


def cheapest_first(survey: Survey) -> list[type[Integrator]]:
    """List the integrators that apply."""
    forecasts = {
        integrator: integrator.forecast(survey)
        for integrator in INTEGRATORS
        if survey.dimensions in integrator.dimensions
    }
    return sorted((each for each in forecasts if forecasts[each] < inf), key=forecasts.__getitem__)


def forecast_points(dimensions: int) -> float:
    """Return about how many points an ordinary density takes. With no dimensions, that is one."""
    survey = Survey(dimensions)
    return cheapest_first(survey)[0].forecast(survey) if dimensions else 1


def integrate(target: Target, survey: Survey) -> Integrator:
    """Return the result of the cheapest integrator that converges, or raise the last's refusal."""
    *cheaper, last = cheapest_first(survey)
    for integrator in cheaper:
        outcome = attempt(integrator, target.afresh(), survey)
        if not (isinstance(outcome, Refusal) and outcome.kind is RefusalKind.NOT_CONVERGED):
            return require(outcome)
    return last(target.afresh(), survey)
