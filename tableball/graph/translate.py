"""Translate PyTensor graphs into expressions."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.scalar import ScalarType
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable, RNGConsumerOp
from pytensor.xtensor.basic import xtensor_from_tensor
from pytensor.xtensor.type import XTensorType

from tableball import limits
from tableball.errors import BudgetExceeded, NoExactSolution
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Shape, Variable, constant, node
from tableball.expr.ranges import ANYTHING
from tableball.graph.deferring import arguments_for, folded
from tableball.graph.dtypes import in_dtype
from tableball.graph.linear_scans import as_recurrence
from tableball.graph.opaque import perform, perform_each, trial_shapes
from tableball.graph.operations import translate_operation


class Stray(Variable):
    """A random value that the model does not name. Only its shape may be used."""


class Translator:
    """Reads graphs, and remembers what it has read.

    Parameters
    ----------
    data : dict
        The value to use for each shared variable. One that is missing is added when first met.
    known : mapping
        The expression that stands for a graph variable, such as a free or observed variable.
    """

    def __init__(self, data: dict[Any, Array], known: Mapping[Any, Any] | None = None) -> None:
        self.data = data
        self.known: dict[Any, Any] = dict(known or {})

    def __call__(self, output: Any) -> Any:
        """Return the expression for a graph variable, or None if it is not numeric."""
        expr = self.unfolded(output)
        return expr and folded(expr)

    def unfolded(self, output: Any) -> Any:
        """Return the expression with some constants still deferred, for a log to be taken of it."""
        if output in self.known:
            return self.known[output]
        if isinstance(output, Constant):
            return self.known.setdefault(output, self._leaf(output))
        stack = [output]
        while stack:  # a chain of hundreds of variables is too deep to recurse
            current = stack.pop()
            if current in self.known:
                continue
            owner = current.owner
            if _has_named_dims(current):
                self.known[current] = self._lowered(current)
            elif owner is None or not is_numeric(current):
                self.known[current] = self._leaf(current)
            elif is_random(owner):
                self.known[current] = Stray(str(owner.op), self.shape_of(current), ANYTHING)
            elif (branch := self._branch_taken(current)) is not None:
                self.known[current] = self(branch)
            elif waiting := [arg for arg in owner.inputs if arg not in self.known]:
                stack += [current, *waiting]
            else:
                args = arguments_for(owner, [self.known[arg] for arg in owner.inputs])
                results = self._apply(owner, args)
                for variable, result in zip(owner.outputs, results, strict=False):
                    if result is not None and len(result.shape) != getattr(variable, "ndim", 0):
                        raise NoExactSolution(f"the operation {owner.op} is not supported")
                    self.known.setdefault(variable, result and in_dtype(result, variable))
        return self.known[output]

    def _branch_taken(self, output: Any) -> Any:
        """Return the branch of an `ifelse` that the data choose. The other need not be valid."""
        op, inputs = output.owner.op, output.owner.inputs
        if not isinstance(op, IfElse) or (condition := self(inputs[0])).variables:
            return None
        return inputs[1 + output.index + (0 if condition.data else op.n_outs)]

    def shape_of(self, variable: Any) -> Shape:
        """Return the shape of an operation's result, without carrying it out."""
        if None not in variable.type.shape:
            return tuple(variable.type.shape)
        if isinstance(variable.type, XTensorType):
            return self._lowered(variable).shape
        owner = variable.owner
        if isinstance(owner.op, RandomVariable) and owner.op.ndim_supp == 0:
            size = self(owner.op.size_param(owner))
            if size is None:
                return np.broadcast_shapes(*(self(p).shape for p in owner.op.dist_params(owner)))
            return self._lengths(variable, [size])
        shapes = [
            None
            if self(arg) is None
            else tuple(pt.constant(n, dtype="int64") for n in self(arg).shape)
            for arg in owner.inputs
        ]
        lengths = owner.op.infer_shape(owner, shapes)[variable.index]
        return self._lengths(variable, [self(pt.as_tensor(length)) for length in lengths])

    @staticmethod
    def _lengths(variable: Any, lengths: Sequence[Expr]) -> Shape:
        if any(length.variables for length in lengths):
            raise NoExactSolution(f"the shape of {variable} depends on a random variable")
        return tuple(int(n) for length in lengths for n in length.data.flat)

    def _leaf(self, variable: Any) -> Expr | None:
        if not is_numeric(variable):
            if not hasattr(variable.type, "dtype"):
                return None  # a random generator, or an absent size
            raise NoExactSolution(f"{variable} has the unsupported type {variable.type}")
        if isinstance(variable, Constant):
            return constant(np.array(variable.data, dtype=float))
        if not isinstance(variable, SharedVariable):
            raise NoExactSolution(f"{variable} is neither data nor a variable of the model")
        if variable not in self.data:
            self.data[variable] = variable.get_value()
        return constant(self.data[variable])

    def _lowered(self, variable: Any) -> Expr:
        """Read a graph of `pymc.dims` variables, by having PyTensor turn names into axes."""
        ends = [
            v
            for v in ancestors([variable], self.known)
            if is_numeric(v) and (v in self.known or not v.owner)
        ]
        plain = {
            v: pt.tensor(dtype=v.dtype, shape=v.type.shape)
            for v in ends
            if not isinstance(v, Constant) and hasattr(v.type, "shape")
        }
        swaps = {
            v: xtensor_from_tensor(t, v.dims) if isinstance(v.type, XTensorType) else t
            for v, t in plain.items()
        }
        graph = clone_replace(variable.values, swaps)
        graph = rewrite_graph(graph, include=("lower_xtensor",), clone=False)
        if stuck := [v.owner.op for v in ancestors([graph]) if _has_named_dims(v)]:
            raise NoExactSolution(f"the operation {stuck[0]} of pymc.dims is not supported")
        return Translator(self.data, {tensor: self(v) for v, tensor in plain.items()})(graph)

    def _apply(self, owner: Apply, args: list[Any]) -> Sequence[Any]:
        if (result := translate_operation(owner.op, owner, args)) is not None:
            return result if isinstance(result, list) else [result]
        if isinstance(owner.op, OpFromGraph):
            return self._inline(owner.op, args)
        if isinstance(owner.op, Scan):
            return self._unroll(owner, args)
        return [self._opaque(output, args) for output in owner.outputs]

    def _inline(self, op: Any, args: Iterable[Any]) -> list[Any]:
        inner = Translator(self.data, dict(zip(op.inner_inputs, args, strict=True)))
        return [inner(output) for output in op.inner_outputs]

    def _unroll(self, owner: Apply, args: list[Any]) -> list[Any]:
        """Write a loop out step by step, so that it can be inspected like the rest."""
        op, info = owner.op, owner.op.info
        if info.as_while or info.n_mit_mot or args[0].variables:
            raise NoExactSolution("a scan has no fixed number of steps, or is a gradient of one")
        steps = int(args[0].data)
        if steps > limits.MAX_SCAN_OP_STEPS:
            raise BudgetExceeded(
                f"a scan has {steps:,} steps, and the limit is {limits.MAX_SCAN_OP_STEPS:,}"
            )
        whole = as_recurrence(op, args, lambda graph, known: Translator(self.data, known)(graph))
        if whole is not None:
            return [whole]
        taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
        histories = [
            [layout.take(buffer, i) for i in range(-min(lags))]
            for buffer, lags in zip(
                op.outer_mitsot(args) + op.outer_sitsot(args), taps, strict=True
            )
        ]
        histories += [[] for _ in range(info.n_nit_sot)]
        carried = op.outer_untraced_sit_sot(args)
        for step in range(steps):
            now = [layout.take(sequence, step) for sequence in op.outer_seqs(args)]
            now += [past[lag] for past, lags in zip(histories, taps, strict=False) for lag in lags]
            results = self._inline(op, [*now, *carried, *op.outer_non_seqs(args)])
            for history, result in zip(histories, results, strict=False):
                history.append(result)
            carried = results[len(histories) :]
        # With no steps, PyTensor leaves a result that has no start empty along every axis.
        stacks = [
            layout.stack(history) if history else constant(np.empty((0,) * output.ndim))
            for history, output in zip(histories, owner.outputs, strict=False)
        ]
        return [*stacks, *carried]

    def _opaque(self, output: Any, args: list[Any]) -> Expr:
        """Run an unknown operation point by point. That costs speed, and never correctness."""
        if any(arg is None for arg in args):
            raise NoExactSolution(f"the operation {output.owner.op} is not supported")
        args = [*map(folded, args)]
        if not any(arg.variables for arg in args):
            return constant(perform(output, [arg.data for arg in args]))
        try:
            shape = self.shape_of(output)
        except NoExactSolution:
            raise
        except Exception:
            shape = _shape_by_trial(output, args)
        return node("call", args, shape, partial(perform_each, output, shape))


def _shape_by_trial(output: Any, args: list[Expr]) -> Shape:
    """Return the shape of a result whose operation cannot say."""
    op = output.owner.op
    # PyTensor's array operations can, unless their values decide it, as for `unique`.
    if not type(op).__module__.startswith("pytensor.tensor."):
        try:
            shapes = trial_shapes(output, args)
        except (ValueError, IndexError) as failure:
            raise NoExactSolution(f"{op} failed at trial values with {failure!r}") from failure
        if len(shapes) == 1:
            return shapes.pop()
    raise NoExactSolution(f"the shape of {op} depends on a random variable")


def is_numeric(variable: Any) -> bool:
    """Say whether a graph variable is a real scalar or a dense array."""
    return (
        type(variable.type) in (pt.TensorType, XTensorType, ScalarType)
        and "complex" not in variable.type.dtype
    )


def _has_named_dims(variable: Any) -> bool:
    computed = variable.owner is not None and not isinstance(variable.owner.op, TypeCastingOp)
    return computed and isinstance(variable.type, XTensorType)


def is_random(owner: Apply) -> bool:
    """Say whether an operation draws random numbers."""
    return isinstance(owner.op, RNGConsumerOp | SymbolicRandomVariable)
