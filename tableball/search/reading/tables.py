"""Read a table as a spreadsheet saves it: any separator, and anything above the header."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd

from tableball.expr.kernels import Array
from tableball.search.plan import PlanError
from tableball.search.reading.text import read_text

SEPARATORS = ",;\t| "
HEADER_WITHIN = 200  # lines
# Words in a heading that do not change what the column is.
FILLER = {"dd", "decimal", "deg", "degree", "degrees", "gmt", "gps", "utc", "wgs", "wgs84", "84"}
FILLER |= {"position", "point", "local"}
AXES = {"lat", "latitude", "lon", "long", "longitude"}
TOTALS = ("total", "totals", "sum", "grand total", "mean", "average")


@cache
def spelling(heading: str) -> str:
    """Reduce a heading to its bare name: "Latitude (deg)" and "GPS_latitude" give "latitude".

    Something's latitude or longitude, such as "ship_lat", gives "*lat" or "*lon".
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", heading))
    bare = re.sub(r"[(\[].*?[)\]]", "", spaced.casefold())
    words = re.findall(r"[^\W_]+", bare)
    words = [word for word in words if word not in FILLER] or words
    return f"*{words[-1][:3]}" if words[1:] and words[-1] in AXES else "".join(words)


@dataclass(frozen=True)
class Table:
    """The cells below a header, as text, indexed by the number of their line in the file."""

    path: Path
    separator: str
    headings: list[str]
    cells: pd.DataFrame

    def column(self, *spellings: str, any_one: bool = False) -> pd.Series | None:
        """Return the column with the first of these names that there is, under its own heading.

        Two that share the name and differ are refused, unless `any_one` of them will do.
        """
        for name in spellings:
            found = [n for n, heading in enumerate(self.headings) if spelling(heading) == name]
            differ = any(not self.cells[n].equals(self.cells[found[0]]) for n in found[1:])
            if differ and not any_one:
                one, other = (self.headings[n] for n in found[:2])
                raise ValueError(f"it has both {one!r} and {other!r}; rename or remove one")
            if found:
                return self.cells[found[0]].rename(self.headings[found[0]])
        return None

    def fault(self, line: object, cause: object) -> PlanError:
        """Return an error that blames one line."""
        return PlanError(f"{self.path}, line {line}: {cause}")


def read_table(path: Path, *needed: Sequence[str]) -> Table:
    """Read the table whose header has each needed column, under any of its spellings."""
    text = read_text(path)
    if not text.strip():
        raise ValueError("it is empty; export or copy it again")
    lines = io.StringIO(text).readlines()
    for top, separator in product(range(min(len(lines), HEADER_WITHIN)), SEPARATORS):
        headings = next(csv.reader([lines[top]], delimiter=separator, skipinitialspace=True))
        names = set(map(spelling, headings))
        # Prose has spaces too, so a header that is split at them must line up with the next row.
        ragged = separator == " " and len("".join(lines[top + 1 : top + 2]).split()) != len(
            headings
        )
        if all(names.intersection(spellings) for spellings in needed) and not ragged:
            break
    else:
        columns = " and one named ".join(spellings[0] for spellings in needed)
        raise ValueError(f"it needs a header with one column named {columns}")

    reader = csv.reader(islice(lines, top + 1, None), delimiter=separator, skipinitialspace=True)
    width, rows, last = len(headings), {}, 0
    for row in reader:
        line, last = top + 2 + last, reader.line_num
        cells = [cell.strip() for cell in row]
        if separator == "," and any(re.fullmatch(r"\d+ ?%?", cell) for cell in cells[width:]):
            raise PlanError(
                f"{path}, line {line}: it has more cells than the header, which looks like a "
                "decimal comma; write 0.4, not 0,4"
            )
        if top + 1 + last == len(lines) > line and lines[-1].strip() and '"' not in lines[-1]:
            raise PlanError(f"{path}, line {line}: a quotation mark is never closed")
        if any(cells):
            rows[line] = (cells + [""] * width)[:width]
    frame = pd.DataFrame(list(rows.values()), list(rows), range(width), dtype=str)
    return Table(path, separator, [heading.strip() for heading in headings], frame)


def numbers(texts: pd.Series) -> Array:
    """Read numbers that have no thousands, so that a comma is a decimal one. The rest are NaN."""
    plain = texts.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
    values = pd.to_numeric(plain, errors="coerce").to_numpy(float)
    return np.where(np.isfinite(values), values, np.nan)
