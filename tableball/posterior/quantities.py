"""What a caller asks a posterior about: a variable by its name, or an expression of variables."""

from typing import Any, NamedTuple

from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr
from tableball.graph.naming import UNNAMED, inherited_coords, is_named
from tableball.graph.reading import Reading
from tableball.graph.snapshot import Snapshot
from tableball.marginals.marginal import Marginal, Origin
from tableball.marginals.rules import Marginals
from tableball.planning.plan import Plan

NO_DRAWS = "a Posterior holds no draws: pass post.sample(), which returns them as a DataTree"
# ArviZ's plots look these up by name.
GROUPS_OF_DRAWS = (
    *("posterior", "posterior_predictive", "prior", "prior_predictive", "predictions"),
    *("sample_stats", "log_likelihood", "log_prior", "observed_data", "constant_data"),
)


class Quantity(NamedTuple):
    """An expression in the solver's terms, with the names and labels that the caller knows."""

    name: str
    expr: Expr
    coords: dict[str, Array]
    labels: tuple[object, ...] | None


def known_name(snapshot: Snapshot, name: str) -> str:
    """Return the name of a free variable or a Deterministic, and raise `KeyError` for any other."""
    if isinstance(name, str) and (name in snapshot.free or name in snapshot.deterministics):
        return name
    names = [*snapshot.free, *snapshot.deterministics]
    if name in GROUPS_OF_DRAWS:
        raise KeyError(f"there is no group {name!r}, since {NO_DRAWS}")
    message = f"{name!r} is not a free variable or a Deterministic; those are {names}"
    if "[" in str(name):
        message += ". For one element, use sel, or index the result, as in .mean()[0]"
    raise KeyError(message)


def name_of(key: Any) -> str:
    """Return what to call a variable or an expression."""
    return getattr(key, "name", key) or UNNAMED


def quantity_of(reading: Reading, plan: Plan, key: Any) -> Quantity:
    """Look up a name or a named variable, or read an expression."""
    snapshot, name = reading.snapshot, name_of(key)
    if hasattr(key, "owner") and not is_named(snapshot, key):
        expr = plan.cut.apply(reading.expression(key))
        return Quantity(name, expr, inherited_coords(reading, key, expr.shape), None)
    expr = plan.cut.apply(reading.value_of(known_name(snapshot, name)))
    return Quantity(name, expr, snapshot.coords_of(name, expr.shape), snapshot.labels_of(name))


def marginal_of(marginals: Marginals, quantity: Quantity, origin: Origin | None = None) -> Marginal:
    """Return a quantity's marginal, or raise `NoExactSolution`."""
    name, expr, coords, labels = quantity
    route = "importance" if marginals.solution.is_sampled(expr.variables) else "exact"
    return Marginal(name, marginals(expr), expr.range, coords, labels, route, origin)
