"""Four ways to hold a distribution: a point, a table, a few parameters or a sampler."""

from tableball.forms.discarding import Forecast, OverBudget
from tableball.forms.draws import Draws
from tableball.forms.form import CannotAnswer, Form
from tableball.forms.parametric import Parametric
from tableball.forms.point import Point
from tableball.forms.sampler import Sampler, Steered
from tableball.forms.table import Table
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
