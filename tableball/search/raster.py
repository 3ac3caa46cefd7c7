"""Read a GeoTIFF prior, and move it onto the map without gaining or losing probability."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyproj
import rasterio
import shapely
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.transform import Affine
from rasterio.warp import Resampling, reproject

from tableball.expr.kernels import Array
from tableball.search.grid import MAX_CELLS, Bounds, Grid, Projection
from tableball.search.layers import Image
from tableball.search.plan import blaming

MAX_REFINED_PIXELS = 4_000_000


@dataclass(frozen=True)
class Raster:
    """A prior in its file's own pixels."""

    values: Array
    is_density: bool
    crs: rasterio.CRS
    transform: Affine

    def _project(self, columns: Array, rows: Array, crs: object) -> Array:
        transformer = pyproj.Transformer.from_crs(self.crs.to_wkt(), crs, always_xy=True)
        a, b, c, d, e, f = self.transform[:6]
        x, y = a * columns + b * rows + c, d * columns + e * rows + f
        points = np.stack(transformer.transform(x, y), axis=-1)
        if not np.isfinite(points).all():
            raise ValueError("its corners are not places on Earth; is its coordinate system right?")
        return points

    def middle(self) -> Array:
        """Return the longitude and latitude of the middle."""
        rows, columns = np.array(self.values.shape) / 2
        return self._project(columns, rows, "EPSG:4326")

    def _outline(self, projection: Projection) -> shapely.Polygon:
        rows, columns = self.values.shape
        frame = shapely.box(0, 0, columns, rows).segmentize(max(rows, columns) / 50)
        x, y = shapely.get_coordinates(frame).T
        outline = shapely.Polygon(self._project(x, y, projection.crs))
        middle = shapely.Point(projection.to_metres(self.middle()))
        if not (outline.is_valid and outline.contains(middle)):
            raise ValueError("it wraps round the Earth; crop it to the search area")
        return outline

    def bounds(self, projection: Projection) -> Bounds:
        """Return the rectangle that holds it."""
        return self._outline(projection).bounds

    def _mass(self, projection: Projection) -> Array:
        mass = self.values / self.values.max()
        if self.is_density:  # pixels in degrees, or in Mercator's metres, differ in true area
            rows, columns = np.indices(np.add(mass.shape, 1), sparse=True)
            corners = self._project(columns, rows, projection.crs)
            one, other = corners[1:, 1:] - corners[:-1, :-1], corners[1:, :-1] - corners[:-1, 1:]
            mass *= abs(one[..., 0] * other[..., 1] - one[..., 1] * other[..., 0])
        return mass / mass.sum()

    def onto(self, grid: Grid, projection: Projection) -> Image:
        """Return the probabilities in pixels that nest in the map's cells."""
        outline, sheet = self._outline(projection), shapely.box(*grid.bounds)
        if not grid.meets(outline.bounds):
            return Image(Grid.covering(grid.bounds, grid.step), np.zeros(grid.shape))
        bounds = outline.envelope.intersection(sheet).bounds
        pixel = np.sqrt(outline.area / self.values.size)
        fine = Grid.covering(bounds, grid.step)
        while fine.step > pixel / 64 and 4 * fine.rows * fine.columns <= MAX_REFINED_PIXELS:
            fine = Grid.covering(bounds, fine.step / 2)

        mass = np.zeros(fine.shape)
        reproject(
            self._mass(projection),
            mass,
            src_crs=self.crs,
            src_transform=self.transform,
            dst_crs=projection.crs.to_wkt(),
            dst_transform=fine.transform,
            resampling=Resampling.sum,
            warp_mem_limit=1024,  # MB, for one piece: GDAL misplaces mass along the seams
        )
        if sheet.buffer(0.01).contains(outline):
            if abs(mass.sum() - 1) > 1e-3:
                raise ValueError(f"{mass.sum():.1%} of it survives reprojection; convert it to UTM")
            mass /= mass.sum()
        return Image(fine, mass)


def read_raster(path: Path, values: str, nodata: str | None) -> Raster:
    """Read and check a GeoTIFF of one band."""
    with blaming(path), warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        try:
            pixels, crs, transform = _band(path)
        except RasterioError as error:
            raise ValueError(
                "this is not a GeoTIFF, or it is cut short; export it again"
            ) from error

        unknown = np.isnan(pixels)
        known = pixels[~unknown]
        if (bad := known[(known < 0) | np.isinf(known)]).size:
            raise ValueError(
                f"it holds {bad[0]:g}; if that means no data, the file must declare it"
            )
        if not known.any():
            raise ValueError("it holds no value above zero, so it puts the target nowhere")
        if unknown.any() and nodata is None:
            raise ValueError(
                f'{unknown.sum():,} pixels have no data; give the scenario nodata = "zero" if '
                'the target cannot be there, or nodata = "mean" if they are only unknown'
            )
        pixels[unknown] = known.mean() if nodata == "mean" else 0
    return Raster(pixels, values == "density", crs, transform)


def _band(path: Path) -> tuple[Array, rasterio.CRS, Affine]:
    # Some of GDAL's other formats can point to further files, or to the network.
    with rasterio.open(path.resolve(), driver="GTiff") as file:
        if not file.crs or not (file.crs.is_geographic or file.crs.is_projected):
            raise ValueError("it has no coordinate system; export it from a GIS with one")
        if file.transform.is_identity or file.transform.is_degenerate:
            raise ValueError(
                "it has no geotransform, to say where its pixels lie; "
                "georeference it in a GIS, and export it again"
            )
        if file.count != 1:
            raise ValueError(
                f"it has {file.count} bands, and a prior has one; export just that one"
            )
        if file.width * file.height > MAX_CELLS:
            raise ValueError(
                f"it has {file.width:,} by {file.height:,} pixels, "
                f"and the limit is {MAX_CELLS:,}; crop it or coarsen it"
            )
        stored = file.read(1, masked=True, out_dtype=float).filled(np.nan)
        return stored * file.scales[0] + file.offsets[0], file.crs, file.transform
