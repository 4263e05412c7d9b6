"""Renders a mesh from the views of the chairs paper, with Mitsuba 3 on the CPU."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from unpoolx.data.meshes.surface import GAMMA, Surface
from unpoolx.errors import import_extra

VERSION = 1  # of the pictures, in the names of cached ones
ANGLES = [(turn * 360 / 31, rise) for rise in (20.0, 30.0) for turn in range(31)]  # in degrees
DISTANCE = 4  # of the camera, in radii of the sphere round the object
RAYS = 9  # a pixel. The mask is the share of them that hit the object.


def render_views(surfaces: Sequence[Surface], size: int) -> np.ndarray:
    """The image on black and its mask from each of `ANGLES`: uint8, views x size x size x 4."""
    mi = import_extra("mitsuba", "render", "Rendering a mesh")
    mi.set_variant("scalar_rgb")
    shapes = {f"surface{k}": _shape(mi, each) for k, each in enumerate(_centred(surfaces))}
    # A lamp at the camera leaves no shadow in sight, and needs no random rays.
    lamp = {"type": "point", "intensity": {"type": "rgb", "value": math.pi * DISTANCE**2}}
    integrator = {"type": "direct", "bsdf_samples": 0}
    scene = mi.load_dict({"type": "scene", "lamp": lamp, "integrator": integrator, **shapes})
    settings, views = mi.traverse(scene), []
    for azimuth, elevation in np.radians(ANGLES):
        level = math.cos(elevation)
        towards = (level * math.sin(azimuth), math.sin(elevation), level * math.cos(azimuth))
        settings["lamp.position"] = place = [DISTANCE * each for each in towards]
        settings.update()
        views.append(np.array(mi.render(scene, sensor=_camera(mi, place, size))))
    light, mask = np.split(np.stack(views), [3], axis=-1)
    colour = (light / np.maximum(mask, 1e-6)).clip(0, 1) ** (1 / GAMMA)
    return (255 * np.concatenate([colour * mask, mask], -1)).round().astype(np.uint8)


def _centred(surfaces: Sequence[Surface]) -> Iterator[Surface]:
    """In the unit sphere, which just fills the picture."""
    vertices = np.concatenate([each.vertices for each in surfaces])
    centre = (vertices.min(0) + vertices.max(0)) / 2
    radius = np.linalg.norm(vertices - centre, axis=1).max()
    return (each._replace(vertices=(each.vertices - centre) / radius) for each in surfaces)


def _shape(mi: Any, surface: Surface) -> Any:
    vertices, faces, colour, uv = surface
    colour = np.ascontiguousarray(colour, np.float32)
    if uv is not None:
        reflectance = {"type": "bitmap", "bitmap": mi.Bitmap(colour), "raw": True}
    elif colour.ndim == 2:
        reflectance = {"type": "mesh_attribute", "name": "vertex_colour"}
    else:
        reflectance = {"type": "rgb", "value": colour.tolist()}
    matte = {"type": "diffuse", "reflectance": reflectance}
    properties = mi.Properties()
    properties["bsdf"] = mi.load_dict({"type": "twosided", "material": matte})
    mesh = mi.Mesh("", len(vertices), len(faces), properties, has_vertex_texcoords=uv is not None)
    buffers = mi.traverse(mesh)
    buffers["vertex_positions"] = vertices.astype(np.float32).ravel()
    buffers["faces"] = faces.astype(np.uint32).ravel()
    if uv is not None:
        buffers["vertex_texcoords"] = uv.astype(np.float32).ravel()
    buffers.update()
    if colour.ndim == 2:
        mesh.add_attribute("vertex_colour", 3, colour.ravel())
    return mesh


def _camera(mi: Any, place: list[float], size: int) -> Any:
    film = {"width": size, "height": size, "pixel_format": "rgba", "filter": {"type": "box"}}
    return mi.load_dict(
        {
            "type": "perspective",
            "fov": 2 * math.degrees(math.asin(1 / DISTANCE)),
            "to_world": mi.ScalarTransform4f().look_at(place, [0, 0, 0], [0, 1, 0]),
            "film": {"type": "hdrfilm", **film},
            "sampler": {"type": "stratified", "sample_count": RAYS, "jitter": False},
        }
    )
