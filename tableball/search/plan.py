"""The plan file: its keys, and the checks that need no other file."""

import difflib
import re
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

BACKSLASHES = 'write paths with forward slashes, as in "tracks/team1.gpx", even on Windows'
SYNTAX = 'write each key once, on its own line, as in lat = -33.86 or name = "team 1"'


class PlanError(ValueError):
    """A plan, or a file that it names, cannot be used. The message names the file and the cause."""


@contextmanager
def blaming(source: object, *errors: type[Exception]) -> Iterator[None]:
    """Turn a complaint about some input into a `PlanError` that says where it lies."""
    caught: tuple[type[Exception], ...] = (OSError, ValueError, *errors)
    try:
        yield
    except PlanError:
        raise
    except UnicodeDecodeError as error:
        raise PlanError(f"{source}: this is not UTF-8 text; save it as UTF-8") from error
    except caught as error:
        raise PlanError(f"{source}: {getattr(error, 'strerror', None) or error}") from error


def suggestion(name: str, choices: Iterable[str]) -> str:
    """Return the end of a message about an unknown name."""
    choices = list(choices)
    if close := difflib.get_close_matches(name, choices, n=1):
        return f"; did you mean {close[0]!r}?"
    return f"; the choices are {', '.join(map(repr, choices[:20]))}" if choices else ""


def tidy(name: str) -> str:
    """Spell a name in one way, so that two that look the same are equal."""
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ").strip()


def repeated(names: Iterable[str]) -> list[str]:
    """Return the names that occur more than once."""
    return [name for name, count in Counter(names).items() if count > 1]


def _beside_plan(path: Path, info: ValidationInfo) -> Path:
    assert info.context is not None
    name, path = str(path), info.context["plan"].parent / path
    if not path.is_file():
        # Between double quotes, TOML reads the \t of "tracks\team1.gpx" as a tab.
        if not name.isprintable() or "\\" in path.as_posix():
            raise ValueError(f"{name!r}: no such file; {BACKSLASHES}")
        raise ValueError(f"{path} is a folder" if path.is_dir() else f"{path}: no such file")
    info.context["inputs"].append(path)
    return path


def _latitude(degrees: float) -> float:
    if abs(degrees) > 90:
        raise ValueError(f"{degrees} is beyond ±90; are lat and lon swapped?")
    return degrees


def _moment(value: Any) -> datetime:
    """Read a date and time, in quotes or not. With no zone it is UTC."""
    try:
        moment = datetime.fromisoformat(str(value).strip().removesuffix("UTC").strip())
    except ValueError:
        raise ValueError(f"write a time such as 2024-05-31T14:00:00Z, not {value!r}") from None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _rings(radii: list[float]) -> list[float]:
    if len(radii) != 4 or any(outer < 1.01 * inner for inner, outer in pairwise(radii)):
        raise ValueError("give four rising distances, for 25, 50, 75 and 95%")
    if radii[-1] < 50:
        raise ValueError("these look like kilometres: give the distances in metres")
    return radii


File = Annotated[Path, Field(strict=False), AfterValidator(_beside_plan)]
Name = Annotated[str, Field(min_length=1)]
Label = Annotated[str, AfterValidator(tidy)]  # the name of something in another file
Names = Annotated[list[Label], Field(min_length=1)]
Latitude = Annotated[float, AfterValidator(_latitude)]
Longitude = Annotated[float, Field(ge=-180, le=180)]
Moment = Annotated[datetime, BeforeValidator(_moment)]
Metres = Annotated[float, Field(ge=0.1, le=1e7)]
Positive = Annotated[float, Field(ge=1e-6, le=1e6)]
Probability = Annotated[float, Field(ge=0, le=1)]
Headcount = Annotated[int, Field(ge=1, le=10_000)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    # Where a table comes in several kinds: the keys that each needs, then those that it may have.
    KINDS: ClassVar[list[tuple[str, str]]] = []

    @model_validator(mode="before")
    @classmethod
    def _knows_every_key(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}{suggestion(key, cls.model_fields)}")
        return table

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if not self.KINDS:
            return self
        kinds = [(needed.split(), optional.split()) for needed, optional in self.KINDS]
        given = self.model_fields_set & {key for a, b in kinds for key in a + b}
        for needed, optional in kinds:
            if given >= set(needed):
                if extra := given.difference(needed, optional):
                    raise ValueError(
                        f"{min(extra)} does not go with {' + '.join(needed)}; remove it"
                    )
                return self
        raise ValueError("give " + ", or ".join(" + ".join(needed) for needed, _ in kinds))


class Scenario(_Table):
    """One account of where the target is."""

    KINDS = [
        ("lat lon rings_m", ""),
        ("lat lon sigma_m", ""),
        ("lat lon radius_m", ""),
        ("points", "sigma_m time"),
        ("line sigma_m", "features"),
        ("polygons", "features"),
        ("raster", "values nodata"),
        ("table", ""),
    ]

    name: Name
    weight: Annotated[float, Field(ge=0, le=1e6)] = 1
    lat: Latitude | None = None
    lon: Longitude | None = None
    rings_m: Annotated[list[Metres], AfterValidator(_rings)] | None = None
    sigma_m: Metres | None = None
    radius_m: Metres | None = None
    points: File | None = None
    time: Moment | None = None
    line: File | None = None
    polygons: File | None = None
    features: Names | None = None
    raster: File | None = None
    values: Literal["mass", "density"] = "mass"
    nodata: Literal["zero", "mean"] | None = None
    table: File | None = None


class Sortie(_Table):
    """A search that found nothing."""

    KINDS = [
        ("track sweep_width_m", "searchers max_speed_kmh max_gap_s max_gap_m jitter_m"),
        ("area pod", ""),
        ("area coverage", "law"),
    ]

    name: Name
    sensor: str | None = None
    features: Names | None = None
    track: File | None = None
    sweep_width_m: Metres | None = None
    searchers: Headcount = 1
    max_speed_kmh: Positive = 15
    max_gap_s: Positive | None = None
    max_gap_m: Metres | None = None
    jitter_m: Annotated[float, Field(ge=0)] = 15
    area: File | None = None
    pod: Probability | None = None
    coverage: Annotated[float, Field(ge=0)] | None = None
    law: Literal["exponential", "inverse cube", "definite range"] = "exponential"


class Sensor(_Table):
    """A doubt that is shared by every sortie that names it."""

    name: Name
    works: Probability = 1
    sweep_width_cv: Annotated[float, Field(ge=0.01, le=1)] | None = None


class Effort(_Table):
    """The effort that is available next."""

    hours: Positive = 8
    sweep_width_m: Metres = 20
    searchers: Headcount = 1
    speed_kmh: Positive = 2
    sensor: str | None = None
    pace: dict[Label, Positive] = {}


class Extent(_Table):
    """The map, where it is not left to the scenarios."""

    lat: Latitude
    lon: Longitude
    width_m: Metres
    height_m: Metres


class Plan(_Table):
    """A whole plan file. ``docs/search.md`` describes each key."""

    cell_m: Metres
    title: str | None = None
    segments: File | None = None
    map: Extent | None = None
    scenario: Annotated[list[Scenario], Field(min_length=1)]
    sensor: list[Sensor] = []
    sortie: list[Sortie] = []
    next: Effort = Effort()

    @model_validator(mode="after")
    def _hangs_together(self) -> Self:
        for kind in ("scenario", "sensor", "sortie"):
            if twice := repeated(table.name for table in getattr(self, kind)):
                raise ValueError(f"two [[{kind}]] tables are named {twice[0]!r}; rename one")
        if not any(scenario.weight for scenario in self.scenario):
            raise ValueError("every scenario has weight 0; raise one")
        if self.segments is None and (self.next.pace or any(s.table for s in self.scenario)):
            raise ValueError('`table` and `pace` need segments = "FILE" at the top of the plan')

        sensors = {sensor.name: sensor for sensor in self.sensor}
        for name in [*(sortie.sensor for sortie in self.sortie), self.next.sensor]:
            if name is not None and name not in sensors:
                raise ValueError(f"no [[sensor]] is named {name!r}{suggestion(name, sensors)}")
        for sortie in self.sortie:
            if (
                sortie.law != "exponential"
                and sortie.sensor
                and sensors[sortie.sensor].sweep_width_cv
            ):
                raise ValueError(
                    f"sortie {sortie.name!r}: an uncertain sweep width needs the exponential law"
                )
        return self


def read_plan(path: Path) -> tuple[Plan, list[Path]]:
    """Read and check a plan. Return it, and every file that it is made from."""
    with blaming(path):
        tables = _tables(path.read_text(encoding="utf-8-sig"))
    inputs = [path]
    try:
        return Plan.model_validate(tables, context={"plan": path, "inputs": inputs}), inputs
    except ValidationError as error:
        lines = [f"{path}: {_in_words(problem, tables)}" for problem in error.errors()]
        raise PlanError("\n".join(lines)) from None


def _tables(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1 if number else -1].strip()
        advice = BACKSLASHES if "\\" in line else SYNTAX
        raise ValueError(f"this is not valid TOML: {error} in {line[:80]!r}; {advice}") from None


def _in_words(problem: Any, tables: Any) -> str:
    """Say where a problem lies as the plan's author would: by a table's name, not its index."""
    place: list[str] = []
    for step in problem["loc"]:
        tables = tables[step] if isinstance(step, int) else tables.get(step)
        if isinstance(step, str):
            place.append(step)
        elif isinstance(tables, dict):
            place[-1] += f" {tables.get('name', step + 1)!r}"
    if problem["type"] == "missing":
        cause = "this key is required"
    elif problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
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
