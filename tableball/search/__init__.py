"""Plan a search for a target that does not move: from GPS tracks to where to look next.

This package needs the ``search`` extra: in a clone, ``pip install '.[search]'``.
"""

from tableball.search.output import write
from tableball.search.plan import PlanError
from tableball.search.planner import Result, run

__all__ = ["PlanError", "Result", "run", "write"]
