"""What a notebook shows of a posterior or of one marginal. It is as quick as a summary."""

from collections.abc import Sequence

import numpy as np

from tableball.errors import Refusal, attempt
from tableball.expr.nodes import Expr
from tableball.marginals.empirical import of_values
from tableball.marginals.marginal import Marginal
from tableball.marginals.rules import Marginals
from tableball.marginals.sketch import sketches
from tableball.marginals.summary import MAX_SHOWN_ELEMENTS, TOO_LARGE, table_html
from tableball.posterior.quantities import Quantity, marginal_of
from tableball.posterior.summaries.draws import Draws
from tableball.posterior.summaries.table import budget_for, summary_table
from tableball.solving.solution import Solution


def quantities_html(solution: Solution, quantities: Sequence[Quantity]) -> str:
    """Return the summary of those that are small. A lone one shows its curves too."""
    shown = [quantity for quantity in quantities if quantity.expr.size <= MAX_SHOWN_ELEMENTS]
    if not shown:
        return TOO_LARGE
    curves = _curves(solution, shown[0]) if len(shown) == 1 else ""
    return table_html(summary_table(solution, shown), curves)


def shown_marginal(solution: Solution, marginal: Marginal, expr: Expr) -> str:
    """Return the curves and the summary of a marginal, which is that of `expr`."""
    quantity = Quantity(marginal.name, expr, marginal.coords, marginal.labels)
    return quantities_html(solution, [quantity])


def _curves(solution: Solution, quantity: Quantity) -> str | Refusal:
    marginals = Marginals(solution.afresh())
    budget = budget_for(solution, [quantity])
    found = budget.attempt(lambda: sketches(marginal_of(marginals, quantity)))
    return attempt(_curves_of_draws, solution, quantity) if found is None else found


def _curves_of_draws(solution: Solution, quantity: Quantity) -> str | Refusal:
    name, expr, coords, labels = quantity
    values = Draws(solution, [expr]).of(expr).sorted
    if not np.isfinite(values).all():
        return Refusal("some of its draws are not finite")
    distribution = of_values(values, np.full(values.shape[1], 1 / values.shape[1]), expr)
    # On the importance route, a sketch smooths the noise away.
    marginal = Marginal(name, distribution, expr.range, coords, labels, "importance")
    return sketches(marginal) + "The curves are from draws."
