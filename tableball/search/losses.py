"""Notes on what was dropped from the sorties, and on what was counted on trust."""

from collections.abc import Mapping

import shapely

from tableball.search.grid import Bounds
from tableball.search.plan import Plan, Sortie
from tableball.search.platforms import FOOT
from tableball.search.tracks import Track
from tableball.search.units import length

MATTERS = 0.02  # a drop that changes the chance of success by this share of it gets a note
MOSTLY = 0.5  # and so does one that is this share of a track, whatever it changes
NAMED = 5  # sorties in one note
ADVICE = {
    "gaps": "if the logger is just slow, raise max_gap_s or max_gap_m",
    "driving": "if it was searching at that speed, set its platform, or raise max_speed_kmh",
    "standing_still": "lower jitter_m if it searched that spot, or raise it for a poor receiver",
    "jitter": "lower jitter_m if its turns were really so tight, or raise it for a poor receiver",
    "duplicates": "the same sensor has the same walk elsewhere in the plan",
    "off_map": "check the place, or set a larger [map]",
}


def assumptions(sortie: Sortie, track: Track, unit: str) -> list[str]:
    """Return a note for each thing that was assumed about a sortie's track."""
    notes = []
    if track.untimed_m:
        notes.append(
            f"has {length(track.untimed_m, unit)} with no usable times. That is taken as "
            "searching, so make sure that it was not driven, or drawn on the map."
        )
    if track.straight_m:
        notes.append(
            f"has {length(track.straight_m, unit)} in long legs with no fix, which are taken as "
            "straight and searched. If the receiver was off, set max_gap_m."
        )
    if track.fast_m:
        notes.append(
            f"has {length(track.fast_m, unit)} at over {FOOT.max_speed_kmh} km/h, which is not "
            "plainly a drive to a walk, and is taken as searching. Set its platform."
        )
    if track.outliers:
        fixes = "1 outlying fix" if track.outliers == 1 else f"{track.outliers:,} outlying fixes"
        notes.append(f"is measured without {fixes}, at 0, 0 or far off its track.")
    return [f"Sortie {sortie.name!r} {note}" for note in notes]


def repeats(names: list[str]) -> list[str]:
    """Return a note on the sorties, if any, that have the very same fixes at different times."""
    if not names:
        return []
    return [
        f"{_some(list(dict.fromkeys(names)))}: the very same fixes occur at different times, and "
        "count as separate passes. If one is a copy with a shifted clock, remove it."
    ]


def guesses(plan: Plan) -> list[str]:
    """Return a note for each figure that the plan leaves to a guess."""
    notes, effort = [], plan.next
    unspaced = [own.name for own in plan.sortie if own.searchers > 1 and own.spacing_m is None]
    teams = [_some(unspaced)] if unspaced else []
    if effort.searchers > 1 and effort.spacing_m is None:
        teams.append("[next]")
    if teams:
        notes.append(
            f"{' and '.join(teams)}: with no spacing_m, the searchers are taken to be one sweep "
            "width apart."
        )
    unsaid = {"sweep_width_m", "speed_kmh"} - effort.model_fields_set
    usual = [f"{key} = {value:g}" for key in sorted(unsaid) if (value := getattr(effort, key))]
    if usual and effort.platform != "foot":
        notes.append(
            f"[next] has {' and '.join(usual)}, a rough guess for platform = "
            f'"{effort.platform}". Give your own.'
        )
    return notes


def drops(
    tracks: Mapping[str, Track], forgone: Mapping[tuple[str, str], float], pos: float
) -> list[str]:
    """Return a note for each drop that matters, or that is most of a track.

    `forgone` is what each sortie's drop for each reason would add to `pos`, had it counted.
    """
    notes, small = [], {}
    for name, track in tracks.items():
        whole = max(track.recorded_m - track.dropped_m["outliers"], 1)
        for reason, advice in ADVICE.items():
            share, gain = track.dropped_m[reason] / whole, forgone.get((name, reason), 0)
            lost = f"{share:.0%}" if share >= 0.01 else "under 1%"
            note = f"Sortie {name!r} lost {lost} of its track to {_words(reason)}: {advice}."
            if gain > max(MATTERS * pos, 1e-9):
                notes.append(f"{note} Counting it {_would_raise(pos, gain)}.")
                continue
            if share > MOSTLY and reason not in ("standing_still", "jitter"):
                notes.append(note)
            if gain > 0:
                small[name, reason] = gain
    if (gain := sum(small.values())) > max(MATTERS * pos, 1e-9):
        reasons = dict.fromkeys(_words(why) for _, why in sorted(small, key=lambda k: -small[k]))
        notes.append(
            f"Small drops ({', '.join(reasons)}) add up: counting them all "
            f"{_would_raise(pos, gain, 'at most ')}."
        )
    return notes


def beyond_the_map(
    tracks: Mapping[str, Track],
    areas: Mapping[str, shapely.Geometry],
    bounds: Bounds,
    off_map: float,
    pos: float,
) -> list[str]:
    """Return a note if searching off the map could matter. There is no map to measure it on."""
    sheet = shapely.box(*bounds)
    names = [name for name, track in tracks.items() if track.dropped_m["off_map"] >= 1]
    names += [name for name, area in areas.items() if area.difference(sheet).area > area.area / 1e3]
    if not names or off_map <= max(MATTERS * pos, 1e-4):
        return []
    return [
        f"{_some(names)} went off the map, where {_percent(off_map)} of the prior lies and no "
        "searching counts: set a larger [map]."
    ]


def _some(names: list[str]) -> str:
    more = f" and {len(names) - NAMED} more" if names[NAMED:] else ""
    return f"Sortie{'s' if names[1:] else ''} {', '.join(map(repr, names[:NAMED]))}{more}"


def _would_raise(pos: float, gain: float, bound: str = "") -> str:
    higher = _percent(min(pos + gain, 1))
    return f"would raise the chance of success from {_percent(pos)} to {bound}{higher}"


def _percent(probability: float) -> str:
    return f"{round(100 * probability, 6):.3g}%"


def _words(reason: str) -> str:
    return reason.replace("_", " ")
