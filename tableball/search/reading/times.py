"""Read times as seconds since 1970. Loggers write nonsense, which counts as no time: NaN."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tableball.expr.kernels import Array

DAY_S = 86_400
STRAY_S = 180 * DAY_S  # so far from the rest of its track, a fix has the wrong year
MOST_STRAYS = 0.25  # more than this share is another outing, and not a slip of the clock
# Counts since 1970 that fall between 1989 and 2099, so that their size tells their unit.
EPOCH_S = (6e8, 4.1e9)
# A spreadsheet counts days, and has this many in 1970. No track lasts a month.
SPREADSHEET_1970, LONGEST_DAYS = 25_569, 30
DAY_AND_MONTH = r"(?<![\d:./-])(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)(?![\d:])"
CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)? ?([AaPp][Mm]|Z)?"


def iso_seconds(texts: Sequence[str | None]) -> Array:
    """Read ISO 8601 times, as GPX and KML have them. With no zone, they are taken as UTC."""
    return _seconds(texts, "ISO8601")


def any_seconds(values: Sequence[Any], dated: bool = False) -> Array:
    """Read a column of times as a logger or a spreadsheet writes them.

    A date such as 01/06/2026 is refused if the time between rows depends on which is the month,
    or if `dated` says that the date itself matters.
    """
    if pd.api.types.infer_dtype(values) in ("integer", "floating", "mixed-integer-float"):
        return _from_counts(np.array(values, dtype=float))
    texts = pd.Series(["" if value is None else str(value).strip() for value in values], dtype=str)
    half = (texts != "").sum() / 2
    if not half:
        return np.full(len(texts), np.nan)
    texts = texts.str.replace(r"(?<=\d),(?=\d+(?:Z|[+-][\d:]+)?$)", ".", regex=True)
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(float)
    if np.isfinite(numbers).sum() > half:
        return _from_counts(numbers)
    texts = texts.str.replace(r" \(?[A-Z]{2,4}T\)?$| ?\(?UTC\)?$", "", regex=True)  # a zone's name
    if texts.str.fullmatch(CLOCK).sum() > half:
        seconds = _seconds(("1970-01-01 " + texts).where(texts != ""), "mixed")
        known = np.isfinite(seconds)
        seconds[known] = np.unwrap(seconds[known], period=DAY_S)  # past midnight
        return seconds
    seconds = _seconds(texts, "ISO8601")
    return seconds if np.isfinite(seconds).sum() > half else _from_dates(texts, dated)


def without_strays(seconds: Array) -> Array:
    """Forget the times of a few fixes that are dated far from all the others."""
    known = seconds[np.isfinite(seconds)]
    if len(known) < 3 or np.ptp(known) < STRAY_S:
        return seconds
    stray = abs(seconds - np.median(known)) > STRAY_S
    few = stray.sum() <= max(1, MOST_STRAYS * len(known))
    return np.where(stray & few, np.nan, seconds)


def _seconds(texts: Any, form: str) -> Array:
    stamps = pd.to_datetime(texts, format=form, utc=True, errors="coerce", cache=False)
    moments = pd.DatetimeIndex(stamps).tz_localize(None).to_numpy().astype("datetime64[us]")
    return (moments - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _from_counts(numbers: Array) -> Array:
    """Read seconds since 1970, or thousandths of them, or a spreadsheet's days."""
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    low, middle, high = np.nanquantile(numbers, [0.25, 0.5, 0.75])
    readings = [numbers / per_second for per_second in (1, 1e3, 1e6, 1e9)]
    if high - low < LONGEST_DAYS and middle < 1e5 and np.nansum(numbers % 1):
        readings.append(((numbers - SPREADSHEET_1970) * DAY_S).round(3))
    for seconds in readings:
        if EPOCH_S[0] < np.nanmedian(seconds) < EPOCH_S[1]:
            return seconds
    return np.full(len(numbers), np.nan)  # a count from the start, in an unknown unit


def _from_dates(texts: pd.Series, dated: bool) -> Array:
    """Read the dates day first and month first, and keep the reading that fits more rows."""
    parts = texts.str.extract(DAY_AND_MONTH)
    if parts[0].isna().all():
        # The month has a name. With no year, this may be a spreadsheet's minutes and seconds.
        return _seconds(texts.where(texts.str.contains(r"[A-Za-z]{3}|\d{4}")), "mixed")
    one, other = parts[0].str.zfill(2), parts[2].str.zfill(2)
    year = parts[3].where(parts[3].str.len() == 4, "20" + parts[3])
    clock = texts.str.replace(DAY_AND_MONTH, "", n=1, regex=True).str.strip(" ,T")
    clock = clock.str.replace(r"^(\d\d?)\.(\d\d)\.", r"\1:\2:", regex=True)
    day_first, month_first = (
        _seconds((year + "-" + month + "-" + day + " " + clock).where(month <= "12"), "mixed")
        for day, month in [(one, other), (other, one)]
    )
    lead = np.isfinite(day_first).sum() - np.isfinite(month_first).sum()
    if lead or (parts[1].dropna() == ".").all():  # with dots, the day always comes first
        return day_first if lead >= 0 else month_first
    shift = without_strays(day_first) - without_strays(month_first)
    shifts = np.unique(shift[np.isfinite(shift)].round())
    if len(shifts) > 1 or (dated and shifts.any()):
        example = texts[abs(shift) > 0].iloc[0]
        raise ValueError(
            f"{example!r} may have the day or the month first; write dates as 2026-06-30"
        )
    return day_first
