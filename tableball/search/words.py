"""The words that the map, the terminal and the files have in common."""

from tableball.search import units
from tableball.search.assignments import Assignment
from tableball.search.planner import Result
from tableball.search.positions import position
from tableball.search.tracks import REASONS, Track
from tableball.text import percent

ASSIGNMENTS_SHOWN = 5
LEAST_DROP_M = 0.5  # less than this is rounding


def headline(result: Result) -> str:
    """Say how good the search has been."""
    return f"Chance that the search so far would have succeeded: {percent(result.cumulative_pos)}"


def outlook(result: Result, name_width: int) -> list[str]:
    """List the places that the map numbers, and the best of the next assignments."""
    places, unit = result.places, result.plan.length_unit
    lines = [f"Likeliest squares, {units.length(places[0].side_m, unit)} a side"] if places else []
    for number, place in enumerate(places, start=1):
        where = position(*result.projection.to_degrees(place.centre))
        lines.append(f"  {number}   {where}   {percent(place.probability)}")
    hours = result.plan.next.hours
    lines += ["", f"Chance in the next {hours:g} hours: {percent(result.next_pos)}"]
    for own in result.assignments[:ASSIGNMENTS_SHOWN]:
        lines.append(f"  {short(own.name, name_width)}: {_hours(own.hours)}, {percent(own.pos)}")
    if rest := result.assignments[ASSIGNMENTS_SHOWN:]:
        lines.append(f"  and {len(rest)} more")
    return lines


def task(assignment: Assignment, unit: str) -> str:
    """Say what an assignment asks for, and what it may bring."""
    area = units.area(assignment.shape.area, unit)
    return f"{_hours(assignment.hours)} over {area}, POS {percent(assignment.pos)}"


def dropped(tracks: list[Track], unit: str) -> dict[str, str]:
    """Say how much some tracks lost, for each reason for which they lost anything."""
    words = {}
    # The way to a fix at 0, 0 and back is thousands of kilometres that nobody travelled.
    if fixes := sum(track.outliers for track in tracks):
        words["outliers"] = f"{fixes:,} outlying {'fix' if fixes == 1 else 'fixes'}"
    for reason in REASONS:
        metres = sum(track.dropped_m[reason] for track in tracks)
        if reason != "outliers" and metres >= LEAST_DROP_M:
            words[reason] = f"{reason.replace('_', ' ')} {units.length(metres, unit)}"
    return words


def short(name: str, width: int) -> str:
    """Fit a name on one line, with no control codes."""
    name = printable(name)
    return name if len(name) <= width else name[: width - 1] + "…"


def printable(text: str) -> str:
    """Put a space for each control code."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _hours(hours: float) -> str:
    return f"{hours:,.1f} h" if hours >= 0.05 else "under 0.1 h"
