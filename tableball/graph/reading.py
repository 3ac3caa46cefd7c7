"""Read a snapshot into factors: one log density for each variable and Potential."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.mixture import _HurdleRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.basic import conditional_logp
from pymc.logprob.transforms import SimplexTransform
from pymc.logprob.utils import CheckParameterValue
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor import scalar
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.shape import Shape

from tableball.errors import NoExactSolution, NoPosterior
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Point, Variable, ancestry, constant, replace
from tableball.expr.ranges import Range
from tableball.factors import Factor, Kind
from tableball.graph import supports
from tableball.graph.densities import FAMILIES, Density, family_of
from tableball.graph.forward import draw_forward, draw_widely
from tableball.graph.snapshot import Snapshot
from tableball.graph.translate import Stray, Translator, is_numeric, is_random

# Within a continuous distribution, each of these can put mass on a single value.
_LUMPY = (
    *(pm.Censored, _HurdleRV, pm.distributions.Discrete),
    *(scalar.Clip, scalar.Maximum, scalar.Minimum, scalar.Switch, scalar.Sign),
    *(scalar.Floor, scalar.Ceil, scalar.RoundHalfToEven, scalar.RoundHalfAwayFromZero),
)


@dataclass
class Reading:
    """A model as expressions."""

    snapshot: Snapshot
    translate: Translator
    priors: list[Factor] = field(default_factory=list)
    likelihoods: list[Factor] = field(default_factory=list)
    # Zero-sum variables are solved in fewer coordinates, which these matrices map to their values.
    bases: dict[Variable, Any] = field(default_factory=dict)

    first: "Reading | None" = None  # after an update, the reading of the model as it was solved
    checked: set[frozenset[Any]] = field(
        default_factory=set
    )  # sets of data known to update soundly

    digest: Any = 0.0  # of all the observations so far

    def value_of(self, name: str) -> Expr:
        """Return the expression for a free variable or a Deterministic."""
        graph = self.snapshot.graph_of(name)
        try:
            return _without_strays(self.translate(graph))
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
        return [*toposort(outputs), *ancestry([*exprs, *filter(None, known.values())])]

    def expression(self, graph: Any) -> Expr:
        """Return the expression for a graph of the model's variables."""
        if not hasattr(graph, "owner") or not is_numeric(graph):
            raise TypeError(f"expected an expression of the model's variables, not {graph!r}")
        # After pickling, or pm.observe, the same variable is another object with the same name.
        named = self.snapshot.free | self.snapshot.observed | self.snapshot.containers
        known = self.translate.known
        if graph not in known:
            namesakes = [v for v in ancestors([graph]) if v.name in named and v not in known]
            known = known | {v: self.translate(named[v.name]) for v in namesakes}
        return _without_strays(Translator(dict(self.translate.data), known)(graph))

    def point(self, values: dict[str, Array]) -> Point:
        """Return the point for values of the free variables, each with one batch axis last."""
        point: Point = {}
        for prior in self.priors:
            variable, value = prior.variable, values[prior.name]
            if variable in self.bases:
                value = self.bases[variable].T @ value.reshape(-1, value.shape[-1])
            assert variable is not None
            point[variable] = value.reshape(*variable.shape, -1)
        return point


def read(snapshot: Snapshot) -> Reading:
    """Return the factors of a model.

    Raises
    ------
    NoExactSolution
        If some part of the model cannot be expressed.
    """
    reading = Reading(snapshot, Translator(snapshot.data))
    translate = reading.translate
    for name, rv in snapshot.observed.items():
        with _reading(name):
            translate.known[rv] = _observations(name, translate(snapshot.observations[rv]))
            reading.digest = reading.digest + digest_of(translate.known[rv])
    for name, rv in snapshot.free.items():
        with _reading(name):
            _read_prior(reading, name, rv)
    reading.likelihoods += [likelihood(snapshot, translate, name) for name in snapshot.observed]
    for name, potential in snapshot.potentials.items():
        with _reading(name):
            reading.likelihoods.append(
                Factor(name, _without_strays(translate(potential)), "potential")
            )
    for graph in snapshot.deterministics.values():
        with suppress(NoExactSolution):  # now, while shared variables hold what they held
            translate(graph)
    return reading


def digest_of(observations: Expr) -> Array:
    """Return a few sums that tell data sets apart, whatever their order and batching."""
    values = np.arcsinh(observations.data if observations.op == "constant" else []).ravel()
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
        if density := _density(rv, translate):
            size = None if resized else translate(rv.owner.op.size_param(rv.owner))
            return Factor(name, _log_density(density, value, size), "observed")
        return Factor(name, _derived(snapshot, translate, rv, value, resized)[0], "observed")


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except NoExactSolution as refusal:
        raise NoExactSolution(f"{name} cannot be read: {refusal}") from None


def _observations(name: str, value: Expr) -> Expr:
    if not _without_strays(value).variables and not np.isfinite(value.data).all():
        place = np.argwhere(~np.isfinite(value.data))[0].tolist()
        raise NoPosterior(f"{name}{place or ''} is observed as {value.data[tuple(place)]}")
    return value


def _without_strays(expr: Expr) -> Expr:
    for variable in expr.variables:
        if isinstance(variable, Stray):
            raise NoExactSolution(
                f"it depends on a random {variable.name} that is not a variable of the model, "
                "such as a minibatch or a .dist()"
            )
    return expr


def _density(rv: Any, translate: Translator) -> Density | None:
    family = family_of(rv.owner.op)
    return family and family(*map(translate, rv.owner.op.dist_params(rv.owner)))


def _log_density(density: Density, value: Expr, size: Expr | None = None) -> Expr:
    result = _without_strays(density.log_density(value))
    if size is None:
        return result
    # Data broadcast against an explicit shape count once for each element of that shape.
    return layout.broadcast(result, np.broadcast_shapes(result.shape, tuple(size.data.astype(int))))


def _read_prior(reading: Reading, name: str, rv: Any) -> None:
    snapshot, translate = reading.snapshot, reading.translate
    integer = np.dtype(rv.dtype).kind in "iub"
    chain = supports.chain_of(snapshot.transforms[rv])
    shape = _shape(translate, rv)
    if isinstance(rv.owner.op, pm.ZeroSumNormal) and supports.is_default(rv, chain):
        return _read_zero_sum(reading, name, rv, shape)
    density = _density(rv, translate)
    if isinstance(rv.owner.op, pm.DiracDelta):
        value = translate(rv.owner.op.dist_params(rv.owner)[0])
        if not (integer := value.range.integer):  # it has no density, and is only another name
            translate.known[rv] = layout.broadcast(_without_strays(value), shape)
            return None
    if density and density.simplex and shape[-1] == 1:
        translate.known[rv] = constant(np.ones(shape))
        return None
    default = supports.is_default(rv, chain)
    simplex = density.simplex if density else any(type(link) is SimplexTransform for link in chain)
    bounds = Range(integer=integer)
    if density:
        bounds = Range(constant(density.low).range.low, constant(density.high).range.high, integer)

    def build(bounds: Range) -> tuple[Variable, Expr, list[Expr]]:
        variable = Variable(name, shape, supports.whole(bounds), simplex)
        if density:
            log_density, valid = _log_density(density, variable), list(density.valid)
        else:
            log_density, valid = _derived(snapshot, translate, rv, variable)
        if not (density and default):
            for condition in supports.restrictions(rv, chain, variable, translate):
                log_density = a.require(log_density, layout.reduce("all", condition))
        return variable, log_density, valid

    variable, log_density, valid = build(bounds)
    if not (density and default):  # with a tighter range, more of the density simplifies
        variable, log_density, valid = build(supports.narrowed(variable, log_density))
    translate.known[rv] = variable if variable.size else constant(np.empty(shape))
    if variable.size:
        ops = [type(rv.owner.op)] if density else _inner_ops(snapshot, rv)
        improper = any(issubclass(op, pm.Flat | pm.HalfFlat | pm.ICAR) for op in ops)
        draw = roam = None
        if not improper and _is_normalised(snapshot, translate, rv, ops):
            draw = partial(draw_forward, snapshot, translate, rv, shape) if default else None
            roam = partial(draw_widely, snapshot, translate, rv, shape)
        atoms = not integer and any(issubclass(op, _LUMPY) for op in ops)
        kind: Kind = "improper" if improper else "prior"
        reading.priors.append(
            Factor(
                name,
                log_density,
                kind,
                variable,
                tuple(valid),
                _location_scale(translate, rv),
                atoms,
                draw,
                roam,
            )
        )
    return None


def _location_scale(translate: Translator, rv: Any) -> tuple[Expr, Expr] | None:
    if not isinstance(rv.owner.op, pm.Normal | pm.StudentT | pm.Cauchy | pm.Laplace | pm.Logistic):
        return None
    *_, location, scale = map(translate, rv.owner.op.dist_params(rv.owner))
    return location, scale


def _shape(translate: Translator, rv: Any) -> tuple[int, ...]:
    if isinstance(rv.owner.op, MinibatchRandomVariable):
        return translate(rv.owner.inputs[0]).shape
    return translate.shape_of(rv)


def _read_zero_sum(reading: Reading, name: str, rv: Any, shape: tuple[int, ...]) -> None:
    axes = rv.owner.op.ndim_supp
    sigma = reading.translate(rv.owner.op.dist_params(rv.owner)[0])
    reduced = shape[:-axes] + tuple(length - 1 for length in shape[-axes:])
    variable, basis = Variable(name, reduced, Range()), supports.zero_sum_basis(shape, axes)
    reading.translate.known[rv] = (
        layout.linear(basis, variable, shape) if variable.size else constant(np.zeros(shape))
    )
    if variable.size:
        reading.bases[variable] = basis
        density = FAMILIES[pm.Normal](constant(0.0), sigma)
        reading.priors.append(Factor(name, _log_density(density, variable), "prior", variable))


def _inner_ops(snapshot: Snapshot, rv: Any) -> list[Any]:
    """List the kinds of operation that act on a distribution's own randomness, or make it."""
    stop = {*snapshot.free.values(), *snapshot.observed.values()}
    graphs = [rv, *(v for v in snapshot.behind(*rv.owner.inputs) if v not in stop)]
    random: set[Any] = set()
    for graph in graphs:
        if graph.owner and isinstance(graph.owner.op, CustomSymbolicDistRV):
            graphs += ancestors(graph.owner.op.inner_outputs)
    for owner in toposort(graphs, blockers=stop - {rv}):
        follows = any(v.owner in random and v not in stop for v in owner.inputs)
        if is_random(owner) or (follows and not isinstance(owner.op, Shape)):
            random.add(owner)
    return [type(getattr(o.op, "core_op", getattr(o.op, "scalar_op", o.op))) for o in random]


def _is_normalised(snapshot: Snapshot, translate: Translator, rv: Any, ops: list[Any]) -> bool:
    """Say whether the density is sure to integrate to one, and to be the one that is drawn from."""
    counts = isinstance(rv.owner.op, pm.Binomial | pm.Multinomial)
    if counts and not translate(rv.owner.op.dist_params(rv.owner)[0]).range.integer:
        return False
    coupled = any(v is not rv and v in snapshot.observations for v in rv.owner.outputs)
    return not (hasattr(rv, "dims") or (coupled and rv.owner.op.ndim_supp)) and not any(
        issubclass(op, CustomDistRV | MinibatchRandomVariable)
        or (issubclass(op, CustomSymbolicDistRV) and not op.inline_logprob)
        or not (op.__module__.startswith(("pymc.", "pytensor.", "abc")))
        for op in ops
    )


def _derived(
    snapshot: Snapshot, translate: Translator, rv: Any, value: Expr, resized: bool = False
) -> tuple[Expr, list[Expr]]:
    """Return PyMC's own log density, and the conditions that it sets on the parameters."""
    # PyMC may clone the graph, and would take the clones of the parents for new random variables.
    parents = {
        parent: parent.type()
        for parent in snapshot.behind(*rv.owner.inputs)
        if parent in snapshot.transforms or parent in snapshot.observations
    }
    known = {stand_in: translate(parent) for parent, stand_in in parents.items()}
    # An update gives the data other values, which only the caller's translator knows.
    known |= {v: translate.known[v] for v in translate.data if v in translate.known}
    # Partly missing data make two variables out of one operation.
    outputs = [
        v for v in rv.owner.outputs if v in snapshot.transforms or v in snapshot.observations
    ]
    values = {v: value if v is rv else translate(v) for v in outputs}
    stand_ins = {
        v: v.type()
        if hasattr(v, "dims")
        else pt.tensor(dtype=v.dtype, shape=[n if n == 1 else None for n in x.shape])
        for v, x in values.items()
    }
    known |= {stand_ins[v]: x for v, x in values.items()}
    clones = dict(zip(outputs, clone_replace(outputs, parents), strict=True))
    try:
        if resized:
            rows = value.shape[: len(value.shape) - rv.owner.op.ndim_supp]
            clones[rv] = change_dist_size(clones[rv], rows)
        if len(outputs) == 1:
            graph = pm.logp(clones[rv], stand_ins[rv], warn_rvs=False)
        else:
            graph = conditional_logp({clones[v]: stand_ins[v] for v in outputs})[stand_ins[rv]]
    except (NotImplementedError, RuntimeError) as failure:
        raise NoExactSolution(f"PyMC finds no log density for it ({failure})") from None
    inner = Translator(translate.data, known)
    log_density = inner(graph)
    if len(outputs) > 1 and rv.owner.op.ndim_supp == 0:  # neither part depends on the other
        others = {x: constant(np.zeros(x.shape)) for v, x in values.items() if v is not rv}
        [log_density] = replace([log_density], others)
    checks = [
        inner(condition)
        for v in ancestors([graph])
        if v.owner and isinstance(v.owner.op, CheckParameterValue)
        for condition in v.owner.inputs[1:]
    ]
    return _without_strays(log_density), [c for c in checks if value not in c.variables]
