"""A table's cells, as a notebook shows them."""

from collections.abc import Sequence
from html import escape

import numpy as np
import pandas as pd
import xarray as xr

from tableball.expr.kernels import Array
from tableball.text import percent

MAX_ROWS, MAX_COLUMNS = 20, 12
SHADE = "rgba(42, 140, 196, {:.2f})"  # translucent, to suit light and dark pages alike
DARKEST = 0.6  # the opacity of the likeliest cell, whose text must stay legible


def cells_as_html(title: str, probabilities: xr.DataArray) -> str:
    """Return a grid that is shaded by probability. Of several variables, the last runs across.

    A large table keeps its likeliest rows and columns, in their order.
    """
    dims = probabilities.dims
    down, across = (dims[:-1], dims[-1]) if len(dims) > 1 else (dims, None)
    shape = probabilities.shape[: len(down)]
    grid = probabilities.values.reshape(np.prod(shape, dtype=int), -1)
    rows, columns = _likeliest(grid.sum(1), MAX_ROWS), _likeliest(grid.sum(0), MAX_COLUMNS)
    shown = grid[np.ix_(rows, columns)]

    if across is None:
        head = f"<tr>{_headings([*down, 'probability'])}</tr>"
    else:
        head = (
            f'<tr><th colspan="{len(down)}"></th><th colspan="{len(columns)}" '
            f'style="text-align: center">{escape(str(across))}</th></tr>'
            f"<tr>{_headings([*down, *probabilities.indexes[across][columns]])}</tr>"
        )
    body, shades = "", DARKEST * shown / grid.max()
    for row, values, opacities in zip(rows, shown, shades, strict=True):
        places = zip(down, np.unravel_index(row, shape), strict=True)
        labels = [probabilities.indexes[dim][place] for dim, place in places]
        cells = "".join(
            f'<td style="background-color: {SHADE.format(opacity)}">{escape(percent(value))}</td>'
            for value, opacity in zip(values, opacities, strict=True)
        )
        body += f"<tr>{_headings(labels)}{cells}</tr>"
    note = f"The {shown.size:,} cells shown hold {escape(percent(shown.sum()))}."
    # The classes keep MathJax off labels that hold a dollar sign.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>'
        f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
        f"{note if shown.size < grid.size else ''}</div>"
    )


def _likeliest(totals: Array, most: int) -> Array:
    return np.sort(np.argsort(-totals, kind="stable")[:most])


def _headings(labels: Sequence[object]) -> str:
    return "".join(f"<th>{escape(_text(label))}</th>" for label in labels)


def _text(label: object) -> str:
    return (
        f"{label.left:.6g} to {label.right:.6g}" if isinstance(label, pd.Interval) else str(label)
    )
