"""Read a plan's TOML, and say what is wrong with it in its author's words."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tableball.search import units
from tableball.search.plan import BACKSLASHES, Plan, PlanError, blaming
from tableball.search.platforms import PLATFORMS
from tableball.search.reading.text import read_text

SYNTAX = 'write each key once, on its own line, as in lat = -33.86 or name = "team 1"'
QUOTES = "put a position in double quotes, with '' for seconds, as in lat = \"46°30'15''N\""


def read_plan(path: Path) -> tuple[Plan, list[Path]]:
    """Read and check a plan. Return it, and every file that it is made from."""
    with blaming(path):
        tables = _tables(read_text(path))
    inputs = [path]
    context = {"plan": path, "inputs": inputs, "segmented": "segments" in tables}
    try:
        plan = Plan.model_validate(_with_next_platform(tables), context=context)
    except ValidationError as error:
        problems = [own for own in error.errors() if own["type"] != "default_factory_not_called"]
        lines = [f"{path}: {_in_words(problem, tables)}" for problem in problems]
        raise PlanError("\n".join(lines)) from None
    plan._typed = list(_keys(tables))
    return plan, inputs


def _keys(tables: Any) -> Iterator[str]:
    if isinstance(tables, dict):
        yield from tables
        tables = [own for key, own in tables.items() if key != "pace"]
    for own in tables if isinstance(tables, list) else ():
        yield from _keys(own)


def _with_next_platform(tables: dict[str, Any]) -> dict[str, Any]:
    """Give [next] the platform that every track names, unless it has its own."""
    sorties, effort = tables.get("sortie"), tables.get("next", {})
    if isinstance(sorties, list) and isinstance(effort, dict):
        tracks = [own for own in sorties if isinstance(own, dict) and "track" in own]
        named = {str(own.get("platform")) for own in tracks}
        if len(named) == 1 and named <= set(PLATFORMS):
            return tables | {"next": {"platform": named.pop()} | effort}
    return tables


def _tables(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1 if number else -1].strip()
        advice = BACKSLASHES if "\\" in line else SYNTAX
        advice = QUOTES if re.match(r"(lat|lon)\s*=.*[°'NSEW]", line) else advice
        raise ValueError(f"this is not valid TOML: {error} in {line[:80]!r}; {advice}") from None


def _as_typed(key: str, table: dict[str, Any]) -> tuple[str, float]:
    """Return the spelling of a key that a table uses, and its factor."""
    spellings = units.spellings([key]).items()
    return next(((typed, factor) for typed, (_, factor) in spellings if typed in table), (key, 1))


def _in_words(problem: Any, tables: Any) -> str:
    """Say where a problem lies as the plan's author would: by a table's name, not its index."""
    place: list[str] = []
    factor = 1.0
    for step in problem["loc"]:
        if isinstance(step, str):
            step, factor = _as_typed(step, tables)
            place.append(step)
        tables = tables[step] if isinstance(step, int) else tables.get(step)
        if isinstance(step, int) and isinstance(tables, dict):
            place[-1] += f" {tables.get('name', step + 1)!r}"
    if problem["type"] == "missing":
        cause = "this key is required"
    elif problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
        if isinstance(tables, dict):
            cause = re.sub(r"\w+_(m|kmh)\b(?!')", lambda key: _as_typed(key[0], tables)[0], cause)
    elif problem["type"] in ("greater_than_equal", "less_than_equal") and factor != 1:
        [(side, bound)] = problem["ctx"].items()
        cause = (
            f"should be at {'least' if side == 'ge' else 'most'} {bound / factor:g}, not {tables}"
        )
    elif problem["type"] == "list_type" and isinstance(tables, dict):
        cause = f"write [[{place[-1]}]], with double brackets"
    elif problem["type"] == "model_type":
        cause = f"this should be a table, headed [{place[-1]}]"
    elif problem["type"] in ("float_type", "int_type") and isinstance(tables, str):
        cause = f"this should be a number, with no quotes or units, not {tables!r}"
    elif problem["type"] == "path_type":
        cause = "this should be a file name, in quotes"
    else:
        cause = f"{problem['msg'].removeprefix('Input ')}, not {problem['input']!r}"
    return ": ".join([*place, cause])
