"""``tableball search``."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from tableball.cli.status import INSTALL_SEARCH, BadInput, Status
from tableball.text import percent

if TYPE_CHECKING:
    from tableball.search import Result


def search_plan(path: Path, out: Path) -> Status:
    """Run a plan, write its output, and print the main figures."""
    try:
        from tableball.search import PlanError, run, write
    except ModuleNotFoundError as error:
        raise BadInput(
            f"the search planner needs {error.name}, which comes with an extra: {INSTALL_SEARCH}"
        ) from error

    try:
        with Console(stderr=True).status("Planning"):
            result = run(path)
            files = write(result, out)
    except PlanError as error:
        raise BadInput(str(error)) from error
    print(*_report(result), sep="\n")
    print(f"\nWrote {', '.join(file.name for file in files)} in {out}", flush=True)
    for note in result.notes:
        print(f"tableball: note: {note}", file=sys.stderr)
    return Status.AGREE


def _report(result: "Result") -> list[str]:
    """Return the lines to print. Names are quoted, so that no control code reaches the terminal."""
    from tableball.search.units import length, speed
    from tableball.search.words import dropped, headline, outlook

    lines = [
        headline(result),
        f"Chance that the target is off the map: {percent(result.off_map)}",
        "",
    ]
    lines += [f"Scenario {name!r}: {percent(p)}" for name, p in result.scenario_weights.items()]
    for name, belief in result.sensors.items():
        summary = belief.summary()
        lines.append(f"Sensor {name!r}: works with probability {percent(summary['works'])}")
        if factor := summary.get("sweep_width_factor"):
            lines[-1] += (
                f"; sweep width {factor['mean']:.2f} ± {factor['sd']:.2f} times that stated"
            )
    unit = result.plan.length_unit
    for name, pos in result.sortie_pos.items():
        lines.append(f"Sortie {name!r}: POS {percent(pos)}")
        if track := result.tracks.get(name):
            travelled = track.recorded_m - track.dropped_m["outliers"]
            lines[-1] += f"; {length(track.searched_m, unit)} of {length(travelled, unit)} count"
            if drops := dropped([track], unit):
                lines[-1] += f"; dropped: {', '.join(drops.values())}"

    pace = speed(result.plan.next.speed_kmh, result.plan.speed_unit)
    sweep = length(result.next_width_m, unit)
    where = "ranking.csv" if result.segments else "hours.tif"
    return [
        *lines,
        "",
        *outlook(result, name_width=80),
        f"That is at {pace} with a sweep of {sweep} for the whole team.",
        f"next.gpx, next.kml and next.geojson outline where to search, and {where} has the hours.",
    ]
