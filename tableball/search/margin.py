"""What goes under the map: its key and its notes. The page grows to hold them all."""

import re
import textwrap
from collections import defaultdict
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from tableball.search.words import printable

ROW = 0.17  # inches
KEY_COLUMNS = (0.45, 4.2, 7.0)  # where each begins, in inches
# In a font of one width, a count of letters says whether a line fits.
NOTE_FONTS = ["DejaVu Sans Mono", "DejaVu Sans"]
NOTE_LETTERS = 155
MANY_NOTES = 20  # beyond this, sorties with the same note share it
ABOUT_A_SORTIE = re.compile(r"""Sortie ('(?:[^'\\]|\\.)*'|"[^"]*") ((?:has|is|lost) .*)""")


class Row(NamedTuple):
    """A line of text, perhaps after a sample of what it stands for on the map."""

    text: str
    style: dict[str, Any] | None = None


class Margin:
    """The key, as columns of rows under their headings, and then the notes."""

    def __init__(self, key: dict[str, list[Row]], notes: list[str]) -> None:
        self.key = {heading: rows for heading, rows in key.items() if rows}
        self.lines = [
            line
            for note in (_shared(notes) if len(notes) > MANY_NOTES else notes)
            for line in textwrap.wrap(
                printable(note),
                NOTE_LETTERS,
                initial_indent="• ",
                subsequent_indent="  ",
                break_on_hyphens=False,
            )
        ]
        self.key_rows = 1.5 + max(map(len, key.values()))

    @property
    def height(self) -> float:
        """In inches."""
        return ROW * (self.key_rows + (len(self.lines) + 1.5 if self.lines else 0))

    def draw(self, page: Axes, top: float) -> None:
        """Draw on axes that count inches from the page's top left corner."""

        def put(x: float, row: float, text: str, **font: Any) -> None:
            y = top + row * ROW
            page.text(x, y, text, fontsize=8, parse_math=False, va="center_baseline", **font)

        for x, (heading, rows) in zip(KEY_COLUMNS, self.key.items(), strict=False):
            put(x, 0, heading, weight="bold")
            for n, (text, style) in enumerate(rows, start=1):
                put(x + 0.4, n, text)
                if style:
                    page.plot([x, x + 0.15, x + 0.3], [top + n * ROW] * 3, markevery=[1], **style)
        if self.lines:
            put(KEY_COLUMNS[0], self.key_rows, "Notes", weight="bold")
        for n, line in enumerate(self.lines, start=1):
            put(KEY_COLUMNS[0], self.key_rows + n, line, family=NOTE_FONTS)


def _shared(notes: list[str]) -> list[str]:
    """Write once each note that several sorties have, with all their names."""
    names: dict[str, list[str]] = defaultdict(list)
    others = []
    for note in notes:
        if match := ABOUT_A_SORTIE.fullmatch(note):
            names[match[2]].append(match[1])
        else:
            others.append(note)
    return others + [
        f"{'Each of the sorties' if own[1:] else 'Sortie'} {', '.join(own)} {words}"
        for words, own in names.items()
    ]
