"""Four ways to hold a distribution: a point, a table, a few parameters or a sampler."""

from tableball.forms.base_sampler import Steered
from tableball.forms.discarding import Forecast, OverBudget
from tableball.forms.form import CannotAnswer, Form
from tableball.forms.point import Point
from tableball.forms.public import Draws, Parametric, Sampler, Table
from tableball.montecarlo.estimate import Estimate

__all__ = [
    "CannotAnswer",
    "Draws",
    "Estimate",
    "Forecast",
    "Form",
    "OverBudget",
    "Parametric",
    "Point",
    "Sampler",
    "Steered",
    "Table",
]
