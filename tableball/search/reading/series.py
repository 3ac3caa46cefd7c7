"""Gather separate fixes into tracks: tell whose each is, and put them in order."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tableball.expr.kernels import Array
from tableball.search.plan import tidy
from tableball.search.reading.shapes import Feature, Kind, feature, on_earth
from tableball.search.reading.times import without_strays

DISORDER = 0.25  # if more of the steps than this go back in time, the rows are not in order
SERIAL = r"[\s#_(-]*\d[\d:.]*\)?$"  # the end of "Team A 017", or of "Team A 08:15"
FEWEST_IN_SERIES = 5  # on average; a stem that fewer fixes share is a coincidence
MOST_OWNERS = 50  # a column with more values than this is a measurement
UNTANGLED = 2 / 3  # of its length or less is left of a track that hopped between two receivers
RETRACED = 1.01  # a split that lengthens a track by more than rounding covers some ground twice


def series(
    kind: Kind, rows: Array, labels: Sequence[Sequence[Any]], name: str = ""
) -> list[Feature]:
    """Split fixes by some columns of labels, and name each series by the first, or else `name`."""
    usable = np.ones(len(rows), dtype=bool)
    if kind == "point":  # a marker that has no time or no place is no part of a track
        usable = np.isfinite(rows[:, 2]) & on_earth(rows[:, 0], rows[:, 1])
    named = [own for column in labels if (own := _owners(column, usable)) is not None]
    rows, owners = rows[usable], list[list[str]]()
    for column in named:
        if not _is_about_fixes(column, rows, owners):
            owners.append(column)
    return [
        feature(kind, key[0] or name, _in_order(own)) for key, own in _split(rows, owners).items()
    ]


def owner_column(
    rows: Array,
    labels: Sequence[Sequence[Any]],
    columns: Mapping[str, Sequence[Any]],
    notes: list[str],
) -> list[Sequence[Any]]:
    """Return the one of `columns`, if any, that tells whose each fix is where `labels` do not.

    Whatever its heading, splitting by such a column makes the tracks far shorter. Splitting by any
    other only makes several copies of the same ground, which are longer.
    """

    def length(split: Sequence[Sequence[Any]]) -> float:
        return _length(own.parts[0] for own in series("track", rows, split))

    most = min(len(rows) / FEWEST_IN_SERIES, MOST_OWNERS)
    few = [name for name, own in columns.items() if 1 < len(set(map(str, own))) <= most]
    lengths = {name: length([*labels, columns[name]]) for name in few}
    if not few or min(lengths.values()) >= UNTANGLED * length(labels):
        return []
    best = min(few, key=lengths.__getitem__)
    notes.append(f"{best!r} is taken to say whose each fix is")
    return [columns[best]]


def _split(rows: Array, owners: list[list[str]]) -> dict[tuple[str, ...], Array]:
    groups: dict[tuple[str, ...], list[int]] = {}
    for row, key in enumerate(zip(*owners, [""] * len(rows), strict=True)):
        groups.setdefault(key, []).append(row)
    return {key: rows[own] for key, own in groups.items()}


def _length(tracks: Iterable[Array]) -> float:
    """Return the degrees along some tracks, in the order of time and without fixes at 0, 0."""
    placed = (own[own[:, :2].any(axis=1)] for own in tracks)
    steps = (np.diff(own[own[:, 2].argsort(kind="stable"), :2], axis=0) for own in placed)
    return sum(np.hypot(*own.T).sum() for own in steps)


def _is_about_fixes(column: list[str], rows: Array, owners: list[list[str]]) -> bool:
    """Say whether labels count or describe the fixes of tracks that `owners` already tell apart.

    To split a track by remarks would cover its ground twice. So would two receivers side by side,
    but both of those have names, and they do not take turns on one steady clock.
    """
    whole, parts = (list(_split(rows, own).values()) for own in (owners, [*owners, column]))
    if len(parts) == len(whole):
        return False
    if sum(len(own) == 1 for own in parts) > len(rows) / 2:
        return True
    ticks = np.concatenate([np.diff(np.sort(own[:, 2])) for own in whole])
    low, high = np.quantile(ticks, [0.25, 0.75]).round(3)
    one_receiver = 0 < low == high or column.count("") > len(column) / 2
    return one_receiver and _length(parts) > RETRACED * _length(whole)


def _owners(column: Sequence[Any], usable: Array) -> list[str] | None:
    """Return whose each fix is, or None if the labels are the names of single fixes."""
    labels = pd.Series(["" if own is None else tidy(str(own)) for own in column], dtype=str)[usable]
    if not labels.str.casefold().duplicated(keep=False).mean() > 0.5:
        labels = labels.str.replace(SERIAL, "", regex=True)
        if labels.nunique() * FEWEST_IN_SERIES > len(labels):
            return None
    return (
        labels.groupby(labels.str.casefold()).transform("first").tolist() if any(labels) else None
    )


def _in_order(rows: Array) -> Array:
    """Sort by time, unless the rows look like one recording after another, which must not mix."""
    times = pd.Series(without_strays(rows[:, 2])).ffill().bfill().to_numpy()
    steps = np.diff(times)
    if (steps < 0).sum() <= DISORDER * (steps != 0).sum():
        return rows
    # Newest first is the usual disorder, and fixes that share a time are then reversed too.
    return rows[::-1][np.argsort(times[::-1], kind="stable")]
