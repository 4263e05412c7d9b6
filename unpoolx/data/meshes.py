"""Reads OBJ and glTF files with trimesh, and refuses what trimesh would pass over in silence."""

import io
import logging
import posixpath
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from unpoolx.errors import UserError, import_extra

SUFFIXES = (".obj", ".gltf", ".glb")
GAMMA = 2.2
PLAIN_GREY = 0.4  # of a surface with no colour of its own
TEXTURE_SIDE = 512  # larger ones are shrunk, as a view has no room for their detail

File = Path | zipfile.Path


class Surface(NamedTuple):
    """The triangles of one material. Colours are linear RGB."""

    vertices: np.ndarray  # V x 3, with y up
    faces: np.ndarray  # F x 3
    colour: np.ndarray  # one (3), one for each vertex (V x 3), or a texture (H x W x 3)
    uv: np.ndarray | None = None  # V x 2, from the texture's top left corner


class _Neighbours:
    """trimesh's resolver: gives it the materials, textures and buffers that a mesh names."""

    def __init__(self, mesh: File) -> None:
        self.mesh = mesh
        self.missing: list[str] = []

    def get(self, name: str) -> bytes:
        is_obj = self.mesh.name.lower().endswith(".obj")
        relative = name.replace("\\", "/") if is_obj else unquote(name)
        folder: Any = self.mesh.parent
        file = folder / posixpath.normpath(relative)
        if not file.is_file():
            self.missing.append(name)
        return file.read_bytes()

    __getitem__ = get


def read_mesh(file: File) -> list[Surface]:
    trimesh = import_extra("trimesh", "render", "Reading a mesh")
    neighbours, kind = _Neighbours(file), file.name.rpartition(".")[2].lower()
    try:
        with _raising_logged_errors():
            content = io.BytesIO(file.read_bytes())
            scene = trimesh.load_scene(content, kind, neighbours, process=False)
        parts = [part for part in scene.dump() if len(getattr(part, "faces", ()))]
        surfaces = [_surface(part) for part in parts]
        problem = _flaw(surfaces)
    except Exception as error:  # each parser fails in its own way
        problem = f"is damaged ({error!r:.200})"
    if neighbours.missing:
        problem = f"needs {neighbours.missing[0]}, which is not there"
    if problem:
        raise UserError(f"The mesh {file} {problem}. Restore it, or leave it out of data.models.")
    return surfaces


@contextmanager
def _raising_logged_errors() -> Iterator[None]:
    """trimesh only logs a texture that it cannot decode, and goes on without it."""
    logger, handler = logging.getLogger("trimesh"), BufferingHandler(2**31)
    before = logger.level, logger.propagate
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]
    for record in handler.buffer:
        if record.exc_info:
            raise ValueError(record.getMessage())


def _flaw(surfaces: list[Surface]) -> str | None:
    if not surfaces:
        return "has no faces"
    if any(each.faces.min() < 0 or each.faces.max() >= len(each.vertices) for each in surfaces):
        return "has a face whose vertex is missing"
    vertices = np.concatenate([each.vertices for each in surfaces])
    if not np.isfinite(vertices).all():
        return "has a coordinate that is not a number"
    return None if np.ptp(vertices, axis=0).any() else "has no size"


def _linear(colours: Any) -> np.ndarray:
    return (np.asarray(colours, np.float32)[..., :3] / 255) ** GAMMA


def _surface(part: Any) -> Surface:
    shape, visual = (np.asarray(part.vertices), np.asarray(part.faces)), part.visual
    if visual.kind != "texture":
        plain = np.full(3, PLAIN_GREY)
        return Surface(*shape, _linear(visual.vertex_colors) if visual.defined else plain)
    material = visual.material
    if hasattr(material, "baseColorFactor"):  # glTF's, which is linear and tints the texture
        factor, texture = material.baseColorFactor, material.baseColorTexture
        colour = tint = np.ones(3) if factor is None else factor[:3] / 255
    else:
        colour, tint, texture = _linear(material.diffuse), np.ones(3), material.image
    if texture is None or visual.uv is None:
        return Surface(*shape, colour)
    texture = texture.convert("RGB")
    texture.thumbnail((TEXTURE_SIDE, TEXTURE_SIDE))
    return Surface(*shape, _linear(texture) * tint, visual.uv * (1, -1) + (0, 1))
