"""Read and write a latitude or a longitude as it is written on a chart."""

import math
import re
from typing import Literal

HEMISPHERES = {"lat": "NS", "lon": "EW"}
EXAMPLES = {"lat": '46.5 or "46°30.0\'N"', "lon": '-8.25 or "008°15.0\'W"'}
# What keyboards and word processors put in place of each mark.
LOOKALIKES = {"°": "º˚⁰", "'": "′’‘´`ʹʼ", '"': "″”“ʺ", "-": "−–‑", ".": ","}
MARKS = str.maketrans({other: mark for mark, others in LOOKALIKES.items() for other in others})
POSITION = re.compile(
    r"""(?P<before>[NSEW])?\s*(?P<sign>[-+])?\s*
    (?P<degrees>\d{1,3}(?:\.\d+)?)
    (?:
        (?:\s*[°:-]\s*|\s+) (?P<minutes>\d{1,2}(?:\.\d+)?)
        (?: (?:\s*[':-]\s*|\s+) (?P<seconds>\d{1,2}(?:\.\d+)?) \s*"? | \s*'? )
        | \s*°?
    )
    \s*(?P<after>[NSEW])?""",
    re.VERBOSE | re.ASCII,
)


def read_degrees(text: str, axis: Literal["lat", "lon"]) -> float:
    """Return the signed degrees in text such as ``46°30.0'N``, ``N 46 30 15`` or ``-46,5``."""
    plain = " ".join(text.translate(MARKS).upper().replace("''", '"').split())
    plain = re.sub(r"""([°'"])(\.\d+)""", r"\2\1", plain)  # charts print 30.5' as 30'.5
    plain = re.sub(r"^(\d{2,3})(\d\d\.\d+ ?[NSEW])$", r"\1 \2", plain)  # NMEA's 4630.0N
    plain = re.sub("NORTH|SOUTH|EAST|WEST", lambda word: word[0][0], plain)
    match = POSITION.fullmatch(plain)
    if not match or (match["before"] and match["after"]):
        raise ValueError(f"{text!r} is not a position; write it as {EXAMPLES[axis]}")

    letter = match["before"] or match["after"]
    parts = [part for part in match.group("degrees", "minutes", "seconds") if part]
    if letter and letter not in HEMISPHERES[axis]:
        wanted = " or ".join(HEMISPHERES[axis])
        raise ValueError(f"{text!r} should have {wanted}, not {letter}; are lat and lon swapped?")
    if letter and match["sign"]:
        raise ValueError(f"{text!r} has both a sign and a letter; keep one of them")
    if any("." in part for part in parts[:-1]):
        raise ValueError(f"in {text!r}, only the last number may have decimals")
    if any(float(part) >= 60 for part in parts[1:]):
        raise ValueError(f"in {text!r}, minutes and seconds should be less than 60")
    degrees = sum(float(part) / 60**place for place, part in enumerate(parts))
    return -degrees if match["sign"] == "-" or letter in ("S", "W") else degrees


def chart(degrees: float, axis: Literal["lat", "lon"], decimals: int = 3) -> str:
    """Write degrees and minutes, as in ``46°30.000'N``. A thousandth of a minute is under 2 m."""
    # Rounding comes first, so that 59.9996' carries into the degrees.
    minutes = round(math.remainder(degrees, 360) * 60, decimals)
    whole, rest = divmod(abs(minutes), 60)
    width = 3 + decimals if decimals else 2
    digits = 2 if axis == "lat" else 3
    return f"{whole:0{digits}.0f}°{rest:0{width}.{decimals}f}'{HEMISPHERES[axis][minutes < 0]}"


def position(lon: float, lat: float) -> str:
    """Write a place as on a chart, latitude first."""
    return f"{chart(lat, 'lat')} {chart(lon, 'lon')}"


def decimal_position(lon: float, lat: float) -> str:
    """Write a place in decimal degrees, so that a mistyped number can be recognised."""
    lon, lat = round(math.remainder(lon, 360), 4), round(float(lat), 4)
    return f"{abs(lat):g}°{HEMISPHERES['lat'][lat < 0]} {abs(lon):g}°{HEMISPHERES['lon'][lon < 0]}"
