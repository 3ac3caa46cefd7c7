"""Plan a search for a target that does not move: from GPS tracks to where to look next.

This package needs the ``search`` extra: in a clone, ``pip install '.[search]'``.
"""

try:
    from tableball.search.output import write
    from tableball.search.plan import PlanError
    from tableball.search.planner import Result, run
except ModuleNotFoundError as error:
    error.add_note("The search planner needs an extra: in a clone, pip install '.[search]'")
    raise

__all__ = ["PlanError", "Result", "run", "write"]
