"""Read a snapshot into factors: one log density for each variable and Potential."""

from collections.abc import Container, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

import numpy as np
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.shape import Shape, Shape_i

from tableball.errors import NoExactSolution, NoPosterior, reworded
from tableball.expr.guarding import guarded
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, Variable, ancestry
from tableball.factors import Factor
from tableball.graph.conditional_tables import conditional_table, is_index
from tableball.graph.log_densities import (
    derived_density,
    without_strays,
    written_density,
    written_log_density,
)
from tableball.graph.matrices import decomposed, is_random_matrix
from tableball.graph.priors import read_prior
from tableball.graph.snapshot import Snapshot
from tableball.graph.soundness import pymc_can_evaluate
from tableball.graph.translate import Translator, is_numeric


@dataclass
class Reading:
    """A model as expressions."""

    snapshot: Snapshot
    translate: Translator
    priors: list[Factor] = field(default_factory=list)
    likelihoods: list[Factor] = field(default_factory=list)
    # The graphs that are read straight from the ingredients of a random matrix, whatever the data.
    from_ingredients: dict[Any, Expr] = field(default_factory=dict)
    first: "Reading | None" = None  # after an update, the reading of the model as it was solved
    checked: set[frozenset[Any]] = field(default_factory=set)  # data known to update soundly
    digest: Any = 0.0  # of all the observations so far

    def value_of(self, name: str) -> Expr:
        """Return the expression for a free variable or a Deterministic."""
        graph = self.snapshot.graph_of(name)
        if type(known := self.translate.known.get(graph)) is Variable:
            return known
        try:
            with _refusing_failures():
                return without_strays(self.translate(graph))
        except ValueError:  # it needs data that the last update did not bring
            if self.first is None:
                raise
            return self.first.value_of(name)

    def data_groups(self) -> dict[str, dict[str, Array]]:
        """Return the data as InferenceData groups them. An updated posterior keeps none."""
        if self.first is not None:
            return {}
        snapshot = self.snapshot
        observed = {
            name: self.translate(rv).data.astype(rv.dtype) for name, rv in snapshot.observed.items()
        }
        taken = set(ancestors(snapshot.observations.values()))
        constants = {
            name: np.array(snapshot.value_of(v))
            for name, v in snapshot.containers.items()
            if v not in taken
        }
        return {"observed_data": observed, "constant_data": constants}

    def leaves_first(self, exprs: Iterable[Expr]) -> list[Any]:
        """List every graph node and expression held, each after those that it is built from."""
        known = self.translate.known
        snapshot = self.snapshot
        outputs = [*known, *snapshot.free.values(), *snapshot.deterministics.values()]
        outputs += [*snapshot.meanings, *snapshot.meanings.values()]
        return [*toposort(outputs), *ancestry([*exprs, *filter(None, known.values())])]

    def expression(self, graph: Any) -> Expr:
        """Return the expression for a graph of the model's variables."""
        if not hasattr(graph, "owner") or not is_numeric(graph):
            raise TypeError(f"expected an expression of the model's variables, not {graph!r}")
        graph = self._in_terms_of_fit(graph)
        # After pickling, or pm.observe, the same variable is another object with the same name.
        named = self.snapshot.free | self.snapshot.observed | self.snapshot.containers
        known = self.translate.known
        self._check_unobserved(graph)
        if graph not in known:
            used = [v for v in ancestors([graph]) if _is_alike(v, named.get(v.name))]
            namesakes = [v for v in used if v not in known]
            _check_one_model([v for v in used if v.name in self.snapshot.free], known)
            known = known | {v: self.translate(named[v.name]) for v in namesakes}
        with _refusing_failures():
            return without_strays(Translator(dict(self.translate.data), known)(graph))

    def _in_terms_of_fit(self, graph: Any) -> Any:
        """Swap the variables of a Bambi model's backend for what `fit()` means by their names."""
        meanings = self.snapshot.meanings
        if not meanings or graph in self.translate.known:
            return graph
        by_name = {v.name: meaning for v, meaning in meanings.items()}
        ours = {*self.translate.known, *meanings.values()} - meanings.keys()
        used = [v for v in ancestors([graph], ours) if v.name in by_name and v not in ours]
        _check_one_model(used, meanings)
        swaps = {v: by_name[v.name] for v in used if v is not by_name[v.name]}
        return graph_replace(graph, swaps, strict=False) if swaps else graph

    def _check_unobserved(self, graph: Any) -> None:
        """Raise if a graph reads an observed variable, other than through the model's own names."""
        snapshot = self.snapshot
        named = snapshot.free | snapshot.deterministics | snapshot.potentials
        seen, waiting = set(), [graph]
        while waiting:
            v = waiting.pop()
            if v in seen or not v.owner or _is_alike(v, named.get(v.name)):
                continue
            if _is_alike(v, snapshot.observed.get(v.name)):
                raise ValueError(
                    f"the expression uses {v.name}, which is observed, and so could mean either "
                    "its data or a new draw. For the data, use the array itself. For a "
                    f"new draw of {v.name}, ask the posterior that predict() returns"
                )
            seen.add(v)
            waiting += [] if isinstance(v.owner.op, Shape | Shape_i) else v.owner.inputs

    def point(self, values: dict[str, Array]) -> PointDict:
        """Return the point for values of the free variables, each with one batch axis last."""
        point: PointDict = {}
        for prior in self.priors:
            variable, whole = prior.variable, prior.ingredient_of
            value = whole.extract(values[whole.name], point) if whole else values[prior.name]
            if prior.basis is not None:
                value = prior.basis.T @ value.reshape(-1, value.shape[-1])
            assert variable is not None
            point[variable] = value.reshape(*variable.shape, -1)
        return point


def _check_one_model(variables: list[Any], own: Container[Any]) -> None:
    """Raise if a name occurs twice, or if only some of the variables are the model's `own`."""
    if len({v.name for v in variables}) < len(variables) or len({v in own for v in variables}) > 1:
        raise ValueError(
            "the expression mixes variables of different models. To compare them, put "
            "both in one model, or compare draws from each posterior"
        )


def _is_alike(variable: Any, ours: Any) -> bool:
    if ours is None or variable.type != ours.type:
        return False
    return type(getattr(variable.owner, "op", None)) is type(getattr(ours.owner, "op", None))


def read(snapshot: Snapshot) -> Reading:
    """Return the factors of a model.

    Raises
    ------
    NoExactSolution
        If some part of the model cannot be expressed.
    ValueError, IndexError
        If the model is broken for PyMC too, as when its shapes disagree.
    """
    try:
        return _read(snapshot)
    except (ValueError, IndexError) as failure:
        if isinstance(failure, NoPosterior) or not pymc_can_evaluate(snapshot):
            raise
        raise NoExactSolution(f"reading its graph failed with {failure!r}") from failure


def _read(snapshot: Snapshot) -> Reading:
    reading = Reading(snapshot, Translator(snapshot.data))
    translate = reading.translate
    for name, rv in snapshot.observed.items():
        with _reading(name):
            translate.known[rv] = _observations(name, translate(snapshot.observations[rv]))
    reading.digest = digest_of(translate.known[rv] for rv in snapshot.observed.values())
    for name in snapshot.free:
        with _reading(name):
            _add_free_variable(reading, name)
    reading.likelihoods += [likelihood(snapshot, translate, name) for name in snapshot.observed]
    for name, potential in snapshot.potentials.items():
        with _reading(name):
            reading.likelihoods.append(
                Factor(name, guarded(without_strays(translate(potential))), "potential")
            )
    for graph in snapshot.deterministics.values():
        # Translate it now, before a shared variable can change. A query will raise any refusal.
        with suppress(NoExactSolution), _refusing_failures():
            translate(graph)
    return reading


def _add_free_variable(reading: Reading, name: str) -> None:
    """Record the expression for a free variable, and its prior or the priors of its ingredients."""
    snapshot, translate = reading.snapshot, reading.translate
    rv = snapshot.free[name]
    if is_random_matrix(rv):
        matrix = decomposed(snapshot, translate, name)
        translate.known |= matrix.expressions
        reading.from_ingredients |= matrix.expressions
        reading.priors += matrix.priors
        return
    translate.known[rv], prior = read_prior(snapshot, translate, name)
    if prior is not None:
        reading.priors.append(prior)


def digest_of(observations: Iterable[Expr]) -> Array:
    """Return a few sums that tell data sets apart, whatever their order and batching."""
    known = [x.data for x in observations if x.op == "constant"]
    values = np.arcsinh(np.concatenate([[], *known], axis=None))
    return np.array(
        [values.size, np.abs(values).sum(), np.maximum(values, 0).sum(), values @ values]
    )


def likelihood(
    snapshot: Snapshot, translate: Translator, name: str, resized: bool = False
) -> Factor:
    """Return the factor of an observed variable, whose values may have been `resized`."""
    rv = snapshot.observed[name]
    value = _observations(name, translate(rv))
    with _reading(name):
        if (table := conditional_table(rv, translate)) and is_index(value, table.table.shape[-1]):
            return Factor(name, table.log_density(value), "observed")
        if density := written_density(rv, translate):
            size = None if resized else translate(rv.owner.op.size_param(rv.owner))
            return Factor(name, written_log_density(density, value, size), "observed")
        at = derived_density(snapshot, translate, rv, value.shape, resized)
        return Factor(name, at(value).expr, "observed")


@contextmanager
def _refusing_failures() -> Iterator[None]:
    """Turn any failure into a refusal, except those that a broken model causes too."""
    try:
        yield
    except (NoExactSolution, ValueError, IndexError):
        raise
    except Exception as failure:
        raise NoExactSolution(f"its graph failed with {failure!r}") from failure


class _reading(AbstractContextManager[None]):
    """Act as `_refusing_failures` does, and say which variable was being read.

    It is entered for every node of a network, and a class is quicker to enter than a generator.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __exit__(self, kind: object, failure: BaseException | None, traceback: object) -> None:
        if failure is None:
            return
        try:
            with _refusing_failures():
                raise failure
        except NoExactSolution as refusal:
            raise reworded(refusal, f"{self._name} cannot be read: {refusal}") from None
        except (ValueError, IndexError):
            failure.add_note(
                f"This arose in the model's variable {self._name}: do its data and shapes agree?"
            )


def _observations(name: str, value: Expr) -> Expr:
    if without_strays(value).variables or all(map(isfinite, value.range[:2])):
        return value
    if places := np.argwhere(~np.isfinite(value.data)).tolist():
        place = places[0]
        raise NoPosterior(f"{name}{place or ''} is observed as {value.data[tuple(place)]}")
    return value
