"""The size of a voxel, as a volume, a microscope's TIFF or a map states it."""

import math
from pathlib import Path

from unpoolx.data.formats.nifti import is_volume, open_volume
from unpoolx.data.formats.rasters import is_tiff

Spacing = tuple[float, float, float]  # between pages, rows and columns


def read_spacing(path: Path) -> Spacing | None:
    """A plain TIFF's dots per inch are for printing, and do not count."""
    if is_volume(path):
        columns, rows, pages = (*open_volume(path).header.get_zooms(), 1)[:3]
        return _positive(pages, rows, columns)
    if not is_tiff(path):
        return None
    import tifffile  # slow to import

    with tifffile.TiffFile(path) as file:
        if file.ome_metadata:
            image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
            pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
            width = pixels.get("PhysicalSizeX", 0)
            return _positive(*(pixels.get(f"PhysicalSize{axis}", width) for axis in "ZYX"))
        if (notes := file.imagej_metadata or {}).get("unit"):
            columns, rows = file.pages.first.resolution
            return _positive(notes.get("spacing", 1), 1 / (rows or -1), 1 / (columns or -1))
        columns, rows, *_ = file.pages.first.tags.valueof("ModelPixelScaleTag", (0, 0))
        return _positive(1, rows, columns)


def _positive(pages: float, rows: float, columns: float) -> Spacing | None:
    spacing = float(pages), float(rows), float(columns)
    return spacing if all(0 < each < math.inf for each in spacing) else None
