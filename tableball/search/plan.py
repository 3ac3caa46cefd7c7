"""A plan's keys, and the checks that need no other file."""

import difflib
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
    PlainValidator,
    PrivateAttr,
    ValidationInfo,
    model_validator,
)

from tableball.search import units
from tableball.search.platforms import PLATFORMS, Platform, PlatformName
from tableball.search.positions import read_degrees

BACKSLASHES = 'write paths with forward slashes, as in "tracks/team1.gpx", even on Windows'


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


def _area(value: Any, info: ValidationInfo) -> Path | list[str]:
    """Read a file's name, or else the names of segments."""
    assert info.context is not None
    names = value if isinstance(value, list) else [value]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError("this should be a file name or a segment's name, in quotes")
    if isinstance(value, str):
        is_file = (info.context["plan"].parent / value).is_file()
        if (
            is_file
            or not info.context["segmented"]
            or "\\" in value
            or not tidy(value).isprintable()
        ):
            return _beside_plan(Path(value), info)
    if not info.context["segmented"]:
        raise ValueError('a list of segments needs segments = "FILE" at the top of the plan')
    return [tidy(name) for name in names]


def _charted(axis: Literal["lat", "lon"]) -> BeforeValidator:
    return BeforeValidator(lambda own: read_degrees(own, axis) if isinstance(own, str) else own)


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
        raise ValueError("these are under 50 m, so they look like kilometres: write rings_km")
    return radii


File = Annotated[Path, Field(strict=False), AfterValidator(_beside_plan)]
Name = Annotated[str, Field(min_length=1)]
Label = Annotated[str, AfterValidator(tidy)]  # the name of something in another file
Names = Annotated[list[Label], Field(min_length=1)]
Latitude = Annotated[float, AfterValidator(_latitude), _charted("lat")]
Longitude = Annotated[float, Field(ge=-180, le=180), _charted("lon")]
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
    def _in_own_units(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        known, converted = units.spellings(cls.model_fields), {}
        for typed, value in table.items():
            if typed not in known:
                close = difflib.get_close_matches(typed, known)
                choices = known if close and "_" in typed else cls.model_fields
                raise ValueError(f"unknown key {typed!r}{suggestion(typed, choices)}")
            key, factor = known[typed]
            if key in converted:
                both = " and ".join(own for own in table if known.get(own, [own])[0] == key)
                raise ValueError(f"{both} are the same key; remove one")
            converted[key] = units.scaled(value, factor)
        return converted

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if not self.KINDS:
            return self
        kinds = [(needed.split(), optional.split()) for needed, optional in self.KINDS]
        given = self.model_fields_set & {key for a, b in kinds for key in a + b}
        for needed, optional in kinds:
            if given >= set(needed) and (needed or given <= set(optional)):
                if extra := given.difference(needed, optional):
                    raise ValueError(
                        f"{min(extra)} does not go with {' + '.join(needed)}; remove it"
                    )
                return self
        raise ValueError("give " + ", or ".join(" + ".join(a or b[:1]) for a, b in kinds))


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


CLEANING = "max_speed_kmh max_gap_s max_gap_m jitter_m"


class Sortie(_Table):
    """A search that found nothing."""

    KINDS = [
        ("track sweep_width_m", f"searchers spacing_m {CLEANING}"),
        ("track swath_m pod", CLEANING),
        ("area pod", ""),
        ("area coverage", "law"),
    ]

    name: Name
    sensor: str | None = None
    features: Names | None = None
    track: File | None = None
    sweep_width_m: Metres | None = None
    swath_m: Metres | None = None
    searchers: Headcount = 1
    spacing_m: Metres | None = None
    platform: PlatformName | None = None
    max_speed_kmh: Positive | None = None
    max_gap_s: Positive | None = None
    max_gap_m: Metres | None = None
    jitter_m: Annotated[float, Field(ge=0)] | None = None
    area: Annotated[Path | list[str] | None, PlainValidator(_area)] = None
    pod: Probability | None = None
    coverage: Annotated[float, Field(ge=0)] | None = None
    law: Literal["exponential", "inverse cube", "definite range"] = "exponential"

    @property
    def wander_m(self) -> float:
        """The `jitter_m` that is given, or else the platform's."""
        usual = PLATFORMS[self.platform or "foot"].jitter_m
        return usual if self.jitter_m is None else self.jitter_m

    @model_validator(mode="after")
    def _picks_from_a_file(self) -> Self:
        if self.features and isinstance(self.area, list):
            raise ValueError(
                f"area: {self.area[0]!r} is no such file, so features cannot pick from it"
            )
        return self


class Sensor(_Table):
    """A doubt that is shared by every sortie that names it."""

    name: Name
    works: Probability = 1
    sweep_width_cv: Annotated[float, Field(ge=0.01, le=1)] | None = None


def _usual(effort: dict[str, Any]) -> Platform:
    return PLATFORMS[effort["platform"]]


class Effort(_Table):
    """The effort that is available next. It has either a sweep width or a swath."""

    KINDS = [("swath_m pod", ""), ("", "sweep_width_m searchers spacing_m")]

    hours: Positive = 8
    platform: PlatformName = "foot"
    searchers: Headcount = 1
    spacing_m: Metres | None = None
    swath_m: Metres | None = None
    pod: Annotated[float, Field(gt=0, le=1)] | None = None
    sweep_width_m: Metres | None = Field(
        default_factory=lambda own: None if own["swath_m"] else _usual(own).sweep_width_m
    )
    speed_kmh: Positive = Field(default_factory=lambda own: _usual(own).speed_kmh)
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
    _typed: list[str] = PrivateAttr([])  # every key, as it was written

    @property
    def length_unit(self) -> str:
        """The unit in which most lengths were given: "m", "km", "nm" or "ft"."""
        return units.commonest(self._typed, units.METRES)

    @property
    def speed_unit(self) -> str:
        """The unit of most speeds, "kmh" or "kt". With none given, nautical miles mean knots."""
        return units.commonest(
            self._typed, ["kt", "kmh"] if self.length_unit == "nm" else units.KMH
        )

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
