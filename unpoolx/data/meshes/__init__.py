"""Reads OBJ and glTF files, and renders them."""

import numpy as np

from unpoolx.data.meshes import gltf, obj
from unpoolx.data.meshes.surface import Damaged, File, Surface
from unpoolx.errors import UserError

READERS = {".obj": obj.read, ".gltf": gltf.read, ".glb": gltf.read}


def read_mesh(file: File) -> list[Surface]:
    try:
        surfaces = READERS["." + file.name.rpartition(".")[2].lower()](file)
        _check(surfaces)
    except Damaged as error:
        raise UserError(
            f"The mesh {file} {error}. Mend it, or leave it out of data.models."
        ) from error
    return surfaces


def _check(surfaces: list[Surface]) -> None:
    if not surfaces:
        raise Damaged("has no faces")
    if any(each.faces.min() < 0 or each.faces.max() >= len(each.vertices) for each in surfaces):
        raise Damaged("has a face whose vertex is missing")
    vertices = np.concatenate([each.vertices for each in surfaces])
    if not np.isfinite(vertices).all():
        raise Damaged("has a coordinate that is not a number")
    if not np.ptp(vertices, axis=0).any():
        raise Damaged("has no size")
