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
    from tableball.search.words import headline, outlook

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
    for name, track in result.tracks.items():
        lines.append(f"Sortie {name!r}: {track.searched_m:,.0f} of {track.recorded_m:,.0f} m count")
        dropped = [
            f"{reason.replace('_', ' ')} {metres:,.0f} m"
            for reason, metres in track.dropped_m.items()
            if metres >= 0.5
        ]
        if dropped:
            lines[-1] += f"; dropped: {', '.join(dropped)}"

    effort = result.plan.next
    where = "ranking.csv" if result.segments else "hours.tif"
    return [
        *lines,
        "",
        *outlook(result, name_width=80),
        f"That is at {effort.speed_kmh:g} km/h with a sweep of {result.next_width_m:,.0f} m for "
        "the whole team.",
        f"map.png outlines where to search, and {where} has the hours.",
    ]
