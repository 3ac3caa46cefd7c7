"""Turn a file's bytes into text."""

from pathlib import Path

import chardet

# What editors and spreadsheets write. A few short lines cannot tell one 8-bit code from another.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def read_text(path: Path) -> str:
    """Return the text of a file in UTF-8, UTF-16 or Windows-1252, with plain line ends."""
    content = path.read_bytes()
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=ENCODINGS)
    return path.read_text(found["encoding"] or "utf-8")
