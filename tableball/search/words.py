"""The words that the map and the terminal have in common."""

from tableball.search.planner import Result
from tableball.text import percent

SEGMENTS_SHOWN = 5


def headline(result: Result) -> str:
    """Say how good the search has been."""
    return f"Chance that the search so far would have succeeded: {percent(result.cumulative_pos)}"


def outlook(result: Result, name_width: int) -> list[str]:
    """List the places that the map numbers, and the segments to search next."""
    places = result.places
    lines = [f"Likeliest {places[0].side_m:,g} m squares (lat, lon)"] if places else []
    for number, place in enumerate(places, start=1):
        lon, lat = result.projection.to_degrees(place.centre)
        lines.append(f"  {number}   {lat:.5f}, {lon:.5f}   {percent(place.probability)}")
    hours = result.plan.next.hours
    lines += ["", f"Chance in the next {hours:g} hours: {percent(result.next_pos)}"]
    if result.segments:
        chosen = result.ranking.query("hours > 0")
        for row in chosen[:SEGMENTS_SHOWN].itertuples():
            lines.append(f"  {short(row.name, name_width)}: {row.hours:.1f} h")
        if len(chosen) > SEGMENTS_SHOWN:
            lines.append(f"  and {len(chosen) - SEGMENTS_SHOWN} more")
    return lines


def short(name: str, width: int) -> str:
    """Fit a name on one line, with no control codes."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= width else name[: width - 1] + "…"
