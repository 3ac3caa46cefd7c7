"""The ``tableball`` command."""

from tableball.cli.arguments import main

__all__ = ["main"]
