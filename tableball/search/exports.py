"""Shapes on the map as GPX, KML and GeoJSON, for a GPS, Google Earth, CalTopo or a GIS."""

import html
import re
from typing import Any

import antimeridian
import numpy as np
import shapely
from lxml import etree
from lxml.builder import ElementMaker
from scipy.spatial import KDTree

from tableball.expr.kernels import Array
from tableball.search.assignments import Assignment
from tableball.search.grid import Projection
from tableball.search.highlights import Contour
from tableball.search.planner import Result
from tableball.search.reading.shapes import PIECE_M
from tableball.search.words import task

GPX, KML = "http://www.topografix.com/GPX/1/1", "http://www.opengis.net/kml/2.2"
NEXT_COLOUR = "#a21caf"
DECIMALS = 7  # of a degree: about a centimetre
SLIVER_M = 0.05  # anything thinner might cross itself, once rounded to those decimals
GPX_PIECES = 100  # the most that an outline gains from following the Earth's curve
POLAR_DEGREES, POLAR_PIECES = 89, 1000  # nearer a pole, a piece of PIECE_M would bow by metres
# XML 1.0 cannot hold these, even as references.
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def contours_geojson(result: Result, outlines: list[Contour]) -> dict[str, Any]:
    """Return the contours, with the smallest last so that it is drawn on top."""
    features = [
        _feature(
            _in_degrees(shape, result.projection),
            title=f"{level:.0%}",
            level=level,
            probability=probability,
            area_km2=shape.area / 1e6,
        )
        for level, probability, shape in reversed(outlines)
    ]
    return {"type": "FeatureCollection", "features": features}


def next_geojson(result: Result) -> dict[str, Any]:
    """Return the assignments, with the properties that CalTopo gives a shape."""
    style = {
        "class": "Shape",
        "stroke": NEXT_COLOUR,
        "stroke-width": 3,
        "stroke-opacity": 1,
        "fill": NEXT_COLOUR,
        "fill-opacity": 0.1,
    }
    features = [
        _feature(
            _in_degrees(_ground(own), result.projection),
            title=own.name,
            name=own.name,  # where GDAL and most other programs look
            description=task(own, result.plan.length_unit),
            **figures(own),
            **style,
        )
        for own in result.assignments
    ]
    return {"type": "FeatureCollection", "features": features}


def next_kml(result: Result) -> bytes:
    """Return the assignments in KML 2.2, as a placemark each."""
    kml = ElementMaker(namespace=KML, nsmap={None: KML})

    def ring(outline: shapely.LinearRing) -> Any:
        corners = (f"{lon:.{DECIMALS}f},{lat:.{DECIMALS}f}" for lon, lat in outline.coords)
        return kml.LinearRing(kml.coordinates(" ".join(corners)))

    def placemark(own: Assignment) -> Any:
        name = _xml_text(own.name)
        polygons = [
            kml.Polygon(
                kml.tessellate("1"),
                kml.outerBoundaryIs(ring(part.exterior)),
                *(kml.innerBoundaryIs(ring(hole)) for hole in part.interiors),
            )
            for part in shapely.get_parts(_in_degrees(_ground(own), result.projection))
        ]
        data = [kml.Data(kml.value(f"{value:.9g}"), name=k) for k, value in figures(own).items()]
        return kml.Placemark(
            kml.name(name),
            # A description is HTML, so it is escaped for that as well as for XML.
            kml.description(html.escape(f"{name}: {task(own, result.plan.length_unit)}")),
            kml.styleUrl("#next"),
            kml.ExtendedData(*data),
            polygons[0] if len(polygons) == 1 else kml.MultiGeometry(*polygons),
        )

    blue_green_red = bytes.fromhex(NEXT_COLOUR[1:])[::-1].hex()
    style = kml.Style(
        kml.LineStyle(kml.color("ff" + blue_green_red), kml.width("3")),
        kml.PolyStyle(kml.color("1a" + blue_green_red)),
        kml.BalloonStyle(kml.text("$[description]")),  # the usual balloon puts the name in HTML
        id="next",
    )
    placemarks = map(placemark, result.assignments)
    return _xml(kml.kml(kml.Document(kml.name("Search next"), style, *placemarks)))


def next_gpx(result: Result) -> bytes:
    """Return the assignments in GPX 1.1, as a track each, with a closed segment for each part."""
    gpx = ElementMaker(namespace=GPX, nsmap={None: GPX})

    def segment(outline: Array) -> Any:
        places = result.projection.to_degrees(outline).round(DECIMALS)
        places[places[:, 0] >= 180, 0] -= 360  # GPX allows -180, but not 180
        return gpx.trkseg(
            *(
                gpx.trkpt(lat=f"{lat:.{DECIMALS}f}", lon=f"{lon:.{DECIMALS}f}")
                for lon, lat in places
            )
        )

    def track(own: Assignment) -> Any:
        ground = shapely.orient_polygons(_ground(own))
        parts = shapely.get_parts(ground.segmentize(max(PIECE_M, ground.length / GPX_PIECES)))
        return gpx.trk(
            gpx.name(_xml_text(own.name)),
            gpx.desc(task(own, result.plan.length_unit)),
            *(segment(_keyholed(part)) for part in parts),
        )

    return _xml(gpx.gpx(*map(track, result.assignments), version="1.1", creator="tableball"))


def figures(assignment: Assignment) -> dict[str, float]:
    """Return an assignment's numbers, under the names that they have in every file."""
    return {
        "hours": assignment.hours,
        "pos": assignment.pos,
        "area_km2": assignment.shape.area / 1e6,
    }


def _ground(assignment: Assignment) -> shapely.Geometry:
    """Return the shape without the slivers that are left where segments nearly abut."""
    return shapely.set_precision(assignment.shape, SLIVER_M)


def _keyholed(polygon: shapely.Polygon) -> Array:
    """Return one closed line that goes out to each hole, round it, and back the same way.

    GPX has no holes: as a line of its own, a hole would be read as more ground to search.
    """
    line = np.array(polygon.exterior.coords)
    for ring in sorted(polygon.interiors, key=polygon.exterior.distance):
        hole = np.array(ring.coords)[:-1]
        gaps, nearest = KDTree(line).query(hole)
        entry = gaps.argmin()
        fork = nearest[entry]
        line = np.vstack([line[: fork + 1], hole[entry:], hole[: entry + 1], line[fork:]])
    return line


def _in_degrees(shape: shapely.Geometry, projection: Projection) -> shapely.Geometry:
    """Return polygons as RFC 7946 wants them: anticlockwise, and cut at the antimeridian."""
    # An edge that is straight on the map is curved in degrees, and sharply so near a pole.
    polar = abs(projection.centre[1]) > POLAR_DEGREES and shape.length
    piece = min(PIECE_M, shape.length / POLAR_PIECES) if polar else PIECE_M
    outline = shapely.orient_polygons(shape).segmentize(piece)
    degrees = shapely.transform(outline, projection.to_degrees)
    if degrees.bounds[2] - degrees.bounds[0] > 180:
        parts = shapely.get_parts([_cut(part) for part in shapely.get_parts(degrees)])
        degrees = shapely.orient_polygons(shapely.MultiPolygon(parts.tolist()))
    return shapely.transform(degrees, lambda places: places.round(DECIMALS))


def _cut(polygon: shapely.Polygon) -> shapely.Geometry:
    """Cut at the antimeridian ring by ring: given a whole polygon, the library can lose holes."""
    rings = [polygon.exterior, *(hole.reverse() for hole in polygon.interiors)]
    cut = [antimeridian.fix_polygon(shapely.Polygon(ring), fix_winding=False) for ring in rings]
    whole, *holes = shapely.make_valid(cut, method="structure", keep_collapsed=False)
    return whole.difference(shapely.union_all(holes)) if holes else whole


def _feature(shape: shapely.Geometry, **properties: Any) -> dict[str, Any]:
    geometry = shapely.geometry.mapping(shape)
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def _xml_text(name: str) -> str:
    """Spell out what XML cannot hold, so that names that differ still do."""
    return NOT_XML.sub(lambda code: code[0].encode("unicode_escape").decode(), name)


def _xml(root: Any) -> bytes:
    return bytes(etree.tostring(root, encoding="UTF-8", xml_declaration=True, pretty_print=True))
