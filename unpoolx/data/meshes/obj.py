"""Wavefront OBJ, with the diffuse colours and textures of its MTL files.

trimesh's reader fills in concave polygons, misreads relative indices and drops unknown materials.
"""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from unpoolx.data.meshes.surface import (
    GAMMA,
    PLAIN_GREY,
    Damaged,
    File,
    Surface,
    beside,
    texture_of,
)
from unpoolx.errors import import_extra

NO_MATERIAL = ("", "None", "(null)")  # as Blender writes it
MAP_OPTION = re.compile(r"-(\w+)((?:\s+(?:-?[\d.]+|on|off)(?=\s))+)\s+")

Corner = tuple[int, int]  # the indices of a vertex and of its texture coordinates, or -1 for none


@dataclass
class Material:
    library: File | None = None
    colour: np.ndarray = field(default_factory=PLAIN_GREY.copy)
    texture: str = ""  # its options and then its file's name


def _statements(file: File) -> Iterator[tuple[str, str]]:
    text = file.read_bytes().decode("utf-8-sig", "surrogateescape")
    for line in re.sub(r"\\\r?\n", " ", text).split("\n"):
        keyword, rest = [*line.split(None, 1), "", ""][:2]
        yield keyword.lower(), rest.strip()


def _numbers(text: str) -> list[float]:
    return [float(word) for word in text.partition("#")[0].split()]


def read(file: File) -> list[Surface]:
    vertices: list[list[float]] = []  # each with its colour
    uvs: list[list[float]] = []
    materials: dict[str, Material] = {}
    polygons: dict[tuple[str, bool], list[list[Corner]]] = defaultdict(list)
    name, has_library = "", False
    for keyword, rest in _statements(file):
        try:
            if keyword == "v":
                x, y, z, *more = _numbers(rest)
                vertices.append([x, y, z, *(more[:3] if len(more) > 2 else [np.nan] * 3)])
            elif keyword == "vt":
                uvs.append([*_numbers(rest), 0][:2])
            elif keyword == "f":
                corners = _corners(rest, len(vertices), len(uvs))
                if len(corners) > 2:  # Blender writes loose edges as faces too
                    polygons[name, all(uv >= 0 for _, uv in corners)].append(corners)
            elif keyword == "usemtl":
                name = rest
            elif keyword == "mtllib":
                has_library = True
                for library in re.split(r"(?i)(?<=\.mtl)\s+", rest):
                    materials |= _materials(beside(file, library))
        except (ValueError, IndexError) as error:
            raise Damaged(f"is damaged at '{keyword} {rest:.80}'") from error
    if keyword == "f" and len(corners) < 3:
        raise Damaged(f"is cut short at 'f {rest}'")
    for name, _ in polygons if has_library else ():
        if name not in (*materials, *NO_MATERIAL):
            raise Damaged(f"needs the material {name}, which its MTL files lack")
    arrays = np.array(vertices), np.array(uvs)
    surfaces = (
        _surface(own, *arrays, materials.get(name, Material()), has_uv)
        for (name, has_uv), own in polygons.items()
    )
    return [each for each in surfaces if len(each.faces)]


def _corners(text: str, vertices: int, uvs: int) -> list[Corner]:
    def index(word: str, count: int) -> int:
        number = int(word)  # from 1, or back from the latest
        return range(count)[number - 1 if number > 0 else number or count]

    words = [[*word.split("/"), ""] for word in text.partition("#")[0].split()]
    return [(index(v, vertices), index(uv, uvs) if uv else -1) for v, uv, *_ in words]


def _materials(library: File) -> dict[str, Material]:
    materials, material = {}, Material()
    for keyword, rest in _statements(library):
        if keyword == "newmtl":
            material = materials[rest] = Material(library)
        elif keyword == "kd":
            material.colour = np.broadcast_to(_numbers(rest), 3).clip(0, 1) ** GAMMA
        elif keyword == "map_kd":
            material.texture = rest
    return materials


def _triangles(points: np.ndarray) -> np.ndarray:
    """Of a polygon, which may be concave, as indices of its corners."""
    earcut = import_extra("mapbox_earcut", "render", "Reading an OBJ file")
    spokes = points - points[0]
    products = spokes[:-1].T @ spokes[1:]
    areas = np.abs(products - products.T)  # of its shadow on the plane of each two axes
    flat = np.ascontiguousarray(points[:, divmod(areas.argmax(), 3)])
    return earcut.triangulate_float64(flat, np.array([len(flat)], np.uint32)).astype(int)


def _surface(
    polygons: list[list[Corner]],
    vertices: np.ndarray,
    uvs: np.ndarray,
    material: Material,
    has_uv: bool,
) -> Surface:
    quads = np.array([each for each in polygons if len(each) == 4], int).reshape(-1, 4, 2)
    a, b, c, d = vertices[quads[..., 0], :3].transpose(1, 0, 2)
    folded = (np.cross(b - a, c - a) * np.cross(c - a, d - a)).sum(1) < 0  # take the other diagonal
    quads[folded] = np.roll(quads[folded], 1, axis=1)
    triangles = np.array([each for each in polygons if len(each) == 3], int)
    parts = [triangles, quads[:, [0, 1, 2, 0, 2, 3]]]
    for polygon in (np.array(each) for each in polygons if len(each) > 4):
        parts.append(polygon[_triangles(vertices[polygon[:, 0], :3])])
    vertex, uv = np.concatenate([part.reshape(-1, 2) for part in parts]).T
    points, colours = np.split(vertices[vertex], 2, axis=1)
    faces = np.arange(len(points)).reshape(-1, 3)
    if material.texture and has_uv:
        return Surface(points, faces, *_textured(material, uvs[uv]))
    if not len(colours) or np.isnan(colours).any():
        return Surface(points, faces, material.colour)
    full = 255 if np.nanmax(vertices[:, 3:]) > 1 else 1
    return Surface(points, faces, (colours / full).clip(0, 1) ** GAMMA)


def _textured(material: Material, uv: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    name, options = material.texture, {}
    while option := MAP_OPTION.match(name):
        name, options[option[1]] = name[option.end() :], option[2]
    content = io.BytesIO(beside(material.library, name).read_bytes())
    try:
        scale, offset = ([*_numbers(options.get(k, "")), n, n][:2] for k, n in (("s", 1), ("o", 0)))
        return texture_of(Image.open(content)), (uv * scale + offset) * (1, -1) + (0, 1)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise Damaged(f"needs {name}, which is damaged") from error
