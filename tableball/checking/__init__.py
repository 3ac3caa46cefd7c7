"""Hold draws, or a solved posterior, against a reference."""

from tableball.checking.report import Report
from tableball.checking.verdict import check

__all__ = ["Report", "check"]
