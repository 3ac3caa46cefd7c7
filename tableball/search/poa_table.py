"""Read a CSV file that gives each segment its probability of area."""

import csv
import re
from collections.abc import Collection
from pathlib import Path

from tableball.search.plan import blaming, suggestion, tidy

ROUNDING = 0.02  # how far past 100% rounded figures may add up


def read_poa(path: Path, segments: Collection[str]) -> dict[str, float]:
    """Return the probability of each segment that is listed. What is left is off the map."""
    with blaming(path, csv.Error):
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = file.readlines()
        top, delimiter, name_at, poa_at, in_percent = _header(lines)
        reader = csv.reader(lines[top + 1 :], delimiter=delimiter, skipinitialspace=True)
        poa: dict[str, float] = {}
        for row in reader:
            name, text = (tidy(row[i]) if i < len(row) else "" for i in (name_at, poa_at))
            if not (name or text) or (name.lower() == "total" and name not in segments):
                continue
            with blaming(f"{path}, line {top + 1 + reader.line_num}"):
                if len(row) > poa_at + 1 and text == "0" and row[poa_at + 1].strip().isdecimal():
                    raise ValueError("this looks like a decimal comma; write 0.4, not 0,4")
                if name not in segments:
                    raise ValueError(f"no segment is named {name!r}{suggestion(name, segments)}")
                if name in poa:
                    raise ValueError(f"{name!r} is listed twice; keep one row")
                poa[name] = _probability(text, in_percent)
        if not poa:
            raise ValueError("it lists no segment below its header")
        total = sum(poa.values())
        if not 0 < total <= 1 + ROUNDING:
            raise ValueError(
                f"the poa column adds up to {total:.0%}; it must be over 0 and at most 100%"
            )
    return {name: share / max(total, 1) for name, share in poa.items()}


def _header(lines: list[str]) -> tuple[int, str, int, int, bool]:
    """Find the header: its line, its delimiter, our two columns, and whether it says percent."""
    for number, line in enumerate(lines):
        for delimiter in ",;\t":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            words = [re.sub(r"[\s()%]", "", cell).lower() for cell in cells]
            if words.count("segment") == words.count("poa") == 1:
                poa_at = words.index("poa")
                return number, delimiter, words.index("segment"), poa_at, "%" in cells[poa_at]
    raise ValueError("it needs a header with one column named segment and one named poa")


def _probability(text: str, in_percent: bool) -> float:
    try:
        # No probability has thousands, so a comma can only be a decimal one.
        number = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        raise ValueError(f"the poa {text!r} is not a number; write 0.4 or 40%") from None
    share = number / 100 if in_percent or text.endswith("%") else number
    if not 0 <= share <= 1:
        raise ValueError(f"the poa {text} is not a probability; write 0.4 or 40%")
    return share
