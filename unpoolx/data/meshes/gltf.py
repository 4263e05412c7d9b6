"""glTF through trimesh. What trimesh would pass over in silence is refused."""

import codecs
import io
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import Any
from urllib.parse import unquote

import numpy as np

from unpoolx.data.meshes.surface import PLAIN_GREY, Damaged, File, Surface, beside, texture_of
from unpoolx.errors import import_extra

# trimesh reads these, or they leave the shape and the base colour alone.
HARMLESS = ("KHR_materials_", "KHR_lights_", "EXT_texture_webp")
TRIANGLE_FAN = 6


def read(file: File) -> list[Surface]:
    trimesh = import_extra("trimesh", "render", "Reading a glTF file")
    content, kind = file.read_bytes().removeprefix(codecs.BOM_UTF8), file.name.rpartition(".")[2]
    try:
        # A binary file's first chunk is the JSON, after its length.
        length = int.from_bytes(content[12:16], "little")
        tree = json.loads(content[20 : 20 + length] if content[:4] == b"glTF" else content)
        _refuse_unread_features(tree)
        named = (each for key in ("buffers", "images") for each in tree.get(key, ()))
        uris = (each["uri"] for each in named if not each.get("uri", "data:").startswith("data:"))
        files = {uri: beside(file, unquote(uri)).read_bytes() for uri in uris}
        with _raising_logged_errors():
            scene = trimesh.load_scene(io.BytesIO(content), kind.lower(), files, process=False)
        placed = (scene.graph[node] for node in scene.graph.nodes_geometry)
        parts = [(scene.geometry[name], matrix) for matrix, name in placed]
        return [_surface(*part) for part in parts if len(getattr(part[0], "faces", ()))]
    except Damaged:
        raise
    except Exception as error:  # the parser fails in many ways
        raise Damaged(f"or a file that it names is damaged ({error!r:.200})") from error


def _refuse_unread_features(tree: dict[str, Any]) -> None:
    unread = [name for name in tree.get("extensionsRequired", ()) if not name.startswith(HARMLESS)]
    for material in tree.get("materials", ()):
        texture = material.get("pbrMetallicRoughness", {}).get("baseColorTexture", {})
        unread += texture.get("extensions", ())
        unread += ["a second UV map"] * texture.get("texCoord", 0)
    modes = [each.get("mode") for mesh in tree.get("meshes", ()) for each in mesh["primitives"]]
    for feature in unread + ["triangle fans"] * (TRIANGLE_FAN in modes):
        raise Damaged(f"uses {feature}, which unpoolx does not read")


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


def _fractions(colours: np.ndarray) -> np.ndarray:
    """glTF's colours are linear already, but for its textures'."""
    return colours[..., :3] / (np.iinfo(colours.dtype).max if colours.dtype.kind == "u" else 1)


def _surface(part: Any, matrix: np.ndarray) -> Surface:
    shape = np.asarray(part.vertices) @ matrix[:3, :3].T + matrix[:3, 3], np.asarray(part.faces)
    visual = part.visual
    if visual.kind != "texture":
        return Surface(*shape, _fractions(visual.vertex_colors) if visual.defined else PLAIN_GREY)
    factor, texture = visual.material.baseColorFactor, visual.material.baseColorTexture
    tint = np.ones(3) if factor is None else _fractions(factor)
    painted = _fractions(visual.vertex_attributes.get("color", np.ones(3)))
    if texture is None or visual.uv is None:
        return Surface(*shape, tint * painted)
    if painted.min() < 1:
        raise Damaged("uses vertex colours on a texture, which unpoolx does not read")
    return Surface(*shape, texture_of(texture) * tint, visual.uv * (1, -1) + (0, 1))
