"""Which elements of the variables each element of an expression depends on."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from tableball import limits
from tableball.errors import BudgetExceeded
from tableball.expr.arrays import kron, selection
from tableball.expr.kernels import POINTWISE, REDUCTIONS, Array
from tableball.expr.layout import positions
from tableball.expr.nodes import Expr, Variable, fold


def element_map(step: Expr, position: int) -> Any:
    """Return the matrix that takes one argument's elements to those of the result.

    It is the operation itself where that is linear, and otherwise shows which feeds which.
    """
    arg = step.args[position]
    if step.op == "linear":
        return step.data
    if step.op == "gather":
        return selection(step.data, arg.size)
    if step.op in POINTWISE:
        return selection(np.broadcast_to(positions(arg.shape), step.shape), arg.size)
    if step.op in REDUCTIONS:
        target = np.broadcast_to(np.expand_dims(positions(step.shape), step.data), arg.shape)
        return selection(target, step.size).T
    if step.op == "lookup" and position == 1:
        return selection(np.repeat(np.arange(arg.size), step.size // arg.size), arg.size)
    if step.op == "matmul" or (step.op == "solve" and position == 1):
        return _matmul_map(step, position)
    if step.size * arg.size > limits.MAX_LINKS:
        raise BudgetExceeded(f"a {step.op} ties {arg.size:,} elements to {step.size:,} others")
    if step.op == "cumsum":
        within = kron(np.tri(arg.shape[step.data]), prod(arg.shape[step.data + 1 :]))
        return sparse.kron(sparse.eye_array(prod(arg.shape[: step.data])), within)
    return np.ones((step.size, arg.size))


def _matmul_map(step: Expr, position: int) -> Any:
    """Link each element of a product to its row of the left matrix, or its column of the right.

    A solution depends on its column of the right side in the same way.
    """
    arg = step.args[position]
    one_of_each_line = np.s_[..., :, :1] if position == 0 else np.s_[..., :1, :]

    def line_of_each_element(x: Expr) -> sparse.csr_array:
        lines = positions(positions(x.shape)[one_of_each_line].shape)
        return selection(np.broadcast_to(lines, x.shape), lines.size)

    return line_of_each_element(step) @ line_of_each_element(arg).T


def starts_of(variables: Sequence[Variable]) -> tuple[dict[Variable, int], int]:
    """Return where each variable starts if their elements are listed in turn, and the count."""
    ends = np.cumsum([0] + [variable.size for variable in variables]).tolist()
    return dict(zip(variables, ends, strict=False)), ends[-1]


def incidence(expr: Expr, starts: Mapping[Variable, int], count: int) -> sparse.csr_array:
    """Return a matrix with an entry wherever an element of `expr` depends on a numbered element."""

    def rule(step: Expr, args: list[Any]) -> Any:
        if isinstance(step, Variable) and step in starts:
            return selection(starts[step] + np.arange(step.size), count)
        if all(links is None for links in args):
            return None
        if step.op == "concat":
            pairs = zip(step.args, args, strict=True)
            return sparse.vstack([_or_empty(links, arg.size, count) for arg, links in pairs], "csr")
        if step.op == "lookup" and args[0] is not None:  # pool the rows once, not for each index
            width = step.args[0].size // step.args[0].shape[0]
            pooled = selection(np.arange(step.args[0].size) % width, width).T @ args[0]
            links = sparse.csr_array(pooled)[np.arange(step.size) % width]
            return links if args[1] is None else links + element_map(step, 1) @ args[1]
        if step.op == "recurrence":  # as if each state depended on all, which a late one does
            pooled = sum(links.sum(axis=0) for links in args if links is not None)
            return sparse.csr_array(np.sign(pooled)[None])[np.zeros(step.size, np.intp)]
        first, *others = (_passed_on(step, i, x) for i, x in enumerate(args) if x is not None)
        return sum(others, first).sign() if others else first

    [links] = fold([expr], rule, {})
    links = sparse.csr_array(_or_empty(links, expr.size, count))
    links.sum_duplicates()
    return links


def _passed_on(step: Expr, position: int, links: Any) -> Any:
    """Return the links that an operation's result has through one of its arguments."""
    arg = step.args[position]
    if step.op == "gather":
        return links[step.data.ravel()]
    if step.op not in POINTWISE:
        return sparse.csr_array(abs(sparse.csr_array(element_map(step, position))) @ links).sign()
    if arg.size == step.size:
        return links
    return links[np.broadcast_to(positions(arg.shape), step.shape).ravel()]


def _or_empty(links: Any, rows: int, count: int) -> Any:
    return sparse.csr_array((rows, count)) if links is None else links


def colour(links: sparse.csr_array) -> Array:
    """Give each column a small number, so that no row has entries in two columns of one colour.

    Elements of one colour can then be varied together, and each row still sees only its own.
    This is greedy colouring: each column takes the least colour that no earlier neighbour has.
    """
    colours = np.zeros(links.shape[1], dtype=np.intp)
    crowded = links[np.diff(links.indptr) > 1]
    if crowded.nnz:
        earlier = sparse.tril(crowded.T @ crowded, k=-1, format="csr")
        for column in np.flatnonzero(np.diff(earlier.indptr)):
            neighbours = earlier.indices[earlier.indptr[column] : earlier.indptr[column + 1]]
            taken = set(colours[neighbours])
            colours[column] = min(set(range(len(taken) + 1)) - taken)
    return colours
