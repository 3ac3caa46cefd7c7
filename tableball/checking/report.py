"""The result of a check, as a table and as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

from tableball.checking.events import JointFault
from tableball.checking.findings import Finding, number
from tableball.checking.mixing import INDEPENDENT_TIME, count_moves
from tableball.checking.references import Reference
from tableball.checking.scalars import Judgement

VERDICTS = ("fail", "inconclusive", "pass")  # worst first
MAX_REPORT_ROWS = 12
MAX_SENTENCES = 6


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """A verdict and its grounds. It is true only if it passed, so ``assert report`` is safe.

    Attributes
    ----------
    table : DataFrame
        One row for each scalar, and for each combination that is wrong. It names a `statistic`,
        the one most at fault if the row fails, with its `exact` and `sampled` values and their
        `gap` in standard errors. `ess` is the effective sample size, `detectable` the shift in
        sds that would have failed nine times in ten, and `message` says what is wrong. If the
        reference is a trusted run, or was found by importance sampling, the column `exact` is
        named `reference`.
    subject : str
        What was compared with what.
    notes : tuple of str
        How small an error could have been detected, and what was not checked.
    judgements : tuple
        The details behind each scalar's row, which `plot_check` draws.
    """

    table: pd.DataFrame
    subject: str
    notes: tuple[str, ...] = ()
    judgements: tuple[Judgement, ...] = ()

    @property
    def verdict(self) -> str:
        """The worst verdict in the table: "fail", "inconclusive" or "pass"."""
        return min(self.table["verdict"], key=VERDICTS.index)

    @property
    def passed(self) -> bool:
        """Whether the verdict is "pass"."""
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        table = self._formatted().to_string()
        return "\n".join([f"{self.verdict.upper()}: {self.subject}", table, *self._sentences()])

    def _repr_html_(self) -> str:
        colour = {"fail": "#d55e00", "inconclusive": "#b07800", "pass": "#009e73"}[self.verdict]
        heading = f'<strong style="color: {colour}">{self.verdict.upper()}</strong>'
        sentences = "".join(f"<p>{escape(sentence)}</p>" for sentence in self._sentences())
        # The classes keep MathJax off names that hold a dollar sign.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{heading}: {escape(self.subject)}</p>'
            f"{self._formatted().to_html(border=0)}{sentences}</div>"
        )

    def _worst_first(self) -> pd.DataFrame:
        severity = self.table["verdict"].map(VERDICTS.index)
        size = self.table["gap" if "gap" in self.table else "error"].abs()
        return self.table.iloc[np.lexsort([-size, severity])]

    def _formatted(self) -> pd.DataFrame:
        rows = (
            self.table
            if len(self.table) <= MAX_REPORT_ROWS
            else self._worst_first()[:MAX_REPORT_ROWS]
        )
        shown = rows.drop(columns=["message", "detectable"], errors="ignore")
        first, second = shown.columns[1:3]
        # Show enough digits to see a difference, but not down to rounding error.
        scales = np.maximum(10 * (rows[first] - rows[second]).abs(), 1e-4 * rows[first].abs())
        for column in (first, second):
            shown[column] = list(map(number, rows[column], scales))
        for column, spec in {"gap": "+.1f", "ess": ",.0f", "error": ".1e"}.items():
            if column in shown:
                shown[column] = ["" if np.isnan(x) else format(x, spec) for x in rows[column]]
        return shown.rename(columns={"gap": "gap (se)"})

    def _sentences(self) -> list[str]:
        messages = self._worst_first()["message"]
        faults = [f"{name}: {message}." for name, message in messages.items() if message]
        lines = faults[:MAX_SENTENCES]
        if len(self.table) > MAX_REPORT_ROWS or len(faults) > MAX_SENTENCES:
            counts = self.table["verdict"].value_counts()
            tally = ", ".join(f"{counts[each]:,} {each}" for each in VERDICTS if each in counts)
            lines.append(f"The worst are shown. Report.table has every row: {tally}.")
        return [*lines, *self.notes]


def report_on_draws(
    judgements: Sequence[Judgement],
    joint_faults: Sequence[JointFault],
    unchecked: Sequence[str],
    gaps: Sequence[str],
    truth: Reference,
    tolerance: float = 0.0,
) -> Report:
    """Assemble the report of `check`, which left out some variables and some kinds of fault."""
    rows = [
        (each.element.name, *each.finding, each.mixing.ess, each.detectable, each.verdict)
        for each in judgements
    ]
    rows += [(name, *finding, np.nan, np.nan, verdict) for name, verdict, finding in joint_faults]
    table = pd.DataFrame(rows, columns=["name", *Finding._fields, "ess", "detectable", "verdict"])
    table = table.set_index("name").rename_axis(None)
    table["message"] = table.pop("message")

    notes = []
    moving = [each for each in judgements if each.mixing.moves]
    if truth.doubt:
        notes.append(
            f"The trusted run has not converged: {truth.doubt}. "
            "Give a longer or a better run, or the model itself."
        )
    elif moving and (shift := max(each.detectable for each in moving)) < 1:
        scope = "any variable" if len(moving) == len(judgements) else "any variable that moves"
        notes.append(f"This run would probably have caught a shift of {shift:.2g} sd in {scope}.")
    else:
        notes.append("This run could have missed even a shift of 1 sd.")
    if tolerance:
        notes.append(
            f"A location off by up to {tolerance:g} sd, or a spread by {100 * tolerance:g}%, "
            "is no fault."
        )
    if unchecked:
        notes.append(f"Not checked: {_listed(unchecked)}.")
    if not (table["verdict"] == "fail").any():
        gaps = [*gaps, *_resting_chains(judgements), *_constants(judgements, truth)]
        notes += [f"Not checked: {gap}." for gap in gaps]
    elif not tolerance and _rests_on_independence(table, judgements):
        notes.append(
            "These draws look independent. If they were shuffled, this alarm may be false."
        )

    chains, length = judgements[0].element.draws.shape
    if truth.route != "exact":
        table = table.rename(columns={"exact": "reference"})
    if truth.route == "run" and not truth.doubt:
        least = min(each.element.exact_size for each in judgements)
        notes.append(f"The trusted run's own noise, that of {least:,.0f} draws, is allowed for.")
    if truth.route == "importance":
        notes.append(f"The reference's own error, {truth.numerical_error:.1g} sd, is allowed for.")
    subject = f"{chains} × {length:,} draws against {truth.description}"
    return Report(table, subject, tuple(notes), tuple(judgements))


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_REPORT_ROWS} more" if len(names) > MAX_REPORT_ROWS else ""
    return ", ".join(names[:MAX_REPORT_ROWS]) + more


def _resting_chains(judgements: Sequence[Judgement]) -> list[str]:
    """Name the scalars that passed though a chain never moved, as it need not if moves are rare."""
    names = [
        each.element.name
        for each in judgements
        if each.verdict == "pass"
        and each.element.top_mass < 1
        and not count_moves(each.element.draws).all()
    ]
    gap = f"whether a chain that never moves is frozen or only unlucky, in {_listed(names)}"
    return [gap] if names else []


def _constants(judgements: Sequence[Judgement], truth: Reference) -> list[str]:
    """Name the scalars that have one value throughout a trusted run."""
    names = [each.element.name for each in judgements if each.element.sd == 0]
    gap = f"whether the trusted run is frozen or rightly constant, in {_listed(names)}"
    return [gap] if names and truth.route == "run" else []


def _rests_on_independence(table: pd.DataFrame, judgements: Sequence[Judgement]) -> bool:
    """Whether autocorrelation that shuffling had hidden could be behind every failure."""
    certain = np.isinf(table["gap"]).any()
    return not certain and all(
        each.mixing.moves and each.mixing.time < INDEPENDENT_TIME for each in judgements
    )
