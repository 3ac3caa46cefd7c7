"""Read a CSV file that gives each segment its probability of area."""

import csv
import re
from collections.abc import Collection
from pathlib import Path

from tableball.search.plan import blaming, suggestion, tidy
from tableball.search.reading.tables import TOTALS, numbers, read_table, spelling

ROUNDING = 0.02  # how far past 100% rounded figures may add up
REST_OF_WORLD = ("row", "restoftheworld", "restofworld", "rowrestoftheworld", "rowrestofworld")


def read_poa(path: Path, segments: Collection[str]) -> dict[str, float]:
    """Return the probability of each segment that is listed. What is left is off the map."""
    with blaming(path, csv.Error):
        table = read_table(path, ["segment"], ["poa"])
        names, texts = table.column("segment"), table.column("poa")
        assert names is not None
        assert texts is not None
        in_percent = bool(re.search(r"%|per ?cent", str(texts.name), re.IGNORECASE))
        in_percent |= (
            abs(numbers(texts[~names.str.lower().isin(TOTALS)]).sum() / 100 - 1) <= ROUNDING
        )
        after = table.cells.get(table.headings.index(str(texts.name)) + 1)
        poa: dict[str, float] = {}
        for line, name, text in zip(names.index, map(tidy, names), map(tidy, texts), strict=True):
            if not (name or text) or (name.lower() in TOTALS and name not in segments):
                continue
            with blaming(f"{path}, line {line}"):
                spilled = table.separator == "," and after is not None and after[line].isdecimal()
                if text == "0" and spilled:
                    raise ValueError("this looks like a decimal comma; write 0.4, not 0,4")
                if name not in segments and spelling(name) not in REST_OF_WORLD:
                    raise ValueError(f"no segment is named {name!r}{suggestion(name, segments)}")
                if name in poa:
                    raise ValueError(f"{name!r} is listed twice; keep one row")
                poa[name] = _probability(text, in_percent)
        if not any(name in segments for name in poa):
            raise ValueError("it lists no segment below its header")
        total = sum(poa.values())
        if not 0 < total <= 1 + ROUNDING:
            raise ValueError(
                f"the poa column adds up to {total:.0%}; it must be over 0 and at most 100%"
            )
        if not any(poa.get(name) for name in segments):
            raise ValueError("it gives every segment 0; raise one")
    return {name: share / max(total, 1) for name, share in poa.items() if name in segments}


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
