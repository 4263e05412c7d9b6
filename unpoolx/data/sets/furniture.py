"""Meshes, rendered at the views of the chairs paper: Sweet Home 3D's furniture, or the user's."""

import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from unpoolx.checks import check_choice
from unpoolx.data.download import Archive, cache_folder, obtain
from unpoolx.data.fingerprints import digest
from unpoolx.data.meshes import READERS, read_mesh, rendering
from unpoolx.data.meshes.surface import File, Surface
from unpoolx.data.roots import Layout, absolute, is_litter
from unpoolx.data.views import Models, ModelSource, View
from unpoolx.errors import UserError
from unpoolx.files import replacing
from unpoolx.registry import register

LAYOUT = Layout(
    "furniture", ("**/*.sh3f",), "NAME.obj, NAME.gltf or NAME.glb, or Sweet Home 3D's NAME.sh3f"
)
ARCHIVE = Archive(
    "https://deb.debian.org/debian/pool/main/s/sweethome3d-furniture/"
    "sweethome3d-furniture_1.8-1_all.deb",
    "57054de59b06428385d01875f9343175",
)
# By the catalogue's name, which leaves out a wheelchair, an ottoman and a table lamp.
KINDS = {"chairs": r"\b(arm)?chair\b(?! ottoman)", "tables": r"\btable$"}
# Sweet Home 3D's libraries lack a texture or a material of these.
INCOMPLETE = (
    "Scopia/bar_chair",
    "Scopia/tubular_chair",
    "Scopia/saloon_table",
    "BlendSwap-CC-0/technicalTable1",
    "BlendSwap-CC-0/technicalTable2",
)
MAX_FILES = 100_000  # under data.root, so that a root like / is refused quickly


class Piece(NamedTuple):
    file: Path  # the mesh, or the library that holds it
    entry: dict[str, str] | None = None  # in that library's catalogue

    @property
    def mesh(self) -> File:
        return zipfile.Path(self.file, self.entry["model"].lstrip("/")) if self.entry else self.file

    def surfaces(self) -> list[Surface]:
        """A catalogue turns its meshes upright, and gives them their proportions."""
        surfaces = read_mesh(self.mesh)
        if not self.entry:
            return surfaces
        turn = np.array(self.entry.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), float)
        turn = turn.reshape(3, 3).T
        extent = np.ptp(np.concatenate([each.vertices for each in surfaces]) @ turn, axis=0)
        stretch = [float(self.entry[side]) for side in ("width", "height", "depth")]
        turn = turn * stretch / np.where(extent > 0, extent, 1)
        return [each._replace(vertices=each.vertices @ turn) for each in surfaces]


def catalogue(library: Path) -> Iterator[dict[str, str]]:
    try:
        text = zipfile.Path(library, "PluginFurnitureCatalog.properties").read_text("latin-1")
    except (zipfile.BadZipFile, KeyError, OSError) as error:
        raise UserError(f"{library} is damaged, or is no furniture library: {error}") from error
    entries: dict[str, dict[str, str]] = defaultdict(dict)
    for key, number, value in re.findall(r"^(\w+)#?(\d*)=(.*)$", text, re.MULTILINE):
        entries[number][key] = value.encode("latin-1").decode("unicode_escape").strip()
    licence = {"license": " ".join(entries.pop("", {}).get("license", "").split())}
    return (licence | entry for entry in entries.values())


@register("data", "furniture")
class Furniture(ModelSource):
    """`kind` chooses among a library's pieces. Meshes that lie in the folder are all taken."""

    note = "The images are rendered from meshes."

    def __init__(
        self,
        root: str | None = None,
        size: int = 128,
        hold_out: int = 8,
        models: Models = None,
        kind: str = "chairs",
    ) -> None:
        super().__init__(root, size, hold_out, models)
        check_choice("data.kind", kind, KINDS)
        self.kind = kind

    @cached_property
    def pieces(self) -> dict[str, Piece]:
        folder = absolute(self.root) if self.root else obtain(None, "furniture", LAYOUT, [ARCHIVE])
        if not folder.is_dir():
            raise LAYOUT.error(f"{folder} is not a folder.")
        walk = os.walk(folder, followlinks=True)
        every = (Path(place, name) for place, _, names in walk for name in names)
        files = list(islice(every, MAX_FILES + 1))
        if len(files) > MAX_FILES:
            raise LAYOUT.error(f"{folder} has more than {MAX_FILES:,} files.")
        found: dict[str, Piece] = {}
        for name, piece in self._pieces(folder, sorted(files)):
            if found.setdefault(name, piece) is not piece:
                raise UserError(f"{found[name].mesh} and {piece.mesh} are both {name}. Keep one.")
        if not found:
            raise LAYOUT.error(f"Found no meshes in {folder}.")
        return {name: found[name] for name in self.choose(found, folder)}

    def _pieces(self, folder: Path, files: list[Path]) -> Iterator[tuple[str, Piece]]:
        for file in files:
            relative, suffix = file.relative_to(folder), file.suffix.lower()
            if any(is_litter(Path(part)) for part in relative.parts):
                continue
            if suffix in READERS:
                yield relative.with_suffix("").as_posix(), Piece(file)
            for entry in catalogue(file) if suffix == ".sh3f" else ():
                name = f"{file.stem}/{Path(entry['model']).stem}"
                if re.search(KINDS[self.kind], entry["name"].lower()) and name not in INCOMPLETE:
                    yield name, Piece(file, entry)

    @cached_property
    def class_names(self) -> list[str]:  # type: ignore[override]
        return list(self.pieces)

    def credits(self) -> dict[str, str]:
        return {
            name: f"{piece.entry.get('creator', 'unnamed')}; {piece.entry['license']}"
            for name, piece in self.pieces.items()
            if piece.entry
        }

    def list_views(self) -> list[View]:
        """Reads every mesh, and so names a damaged one, before it renders any."""
        files = [self._cached(piece.surfaces()) for piece in self.pieces.values()]
        pairs = zip(self.pieces.values(), files, strict=True)
        lacking = [(piece, file) for piece, file in pairs if not file.exists()]
        for piece, file in tqdm(lacking, "Rendering", unit=" meshes", disable=not lacking):
            views = rendering.render_views(piece.surfaces(), self.size)
            with replacing(file) as out:
                np.save(out, views.transpose(0, 3, 1, 2))
        return [
            View(label, *angles, str(file))
            for label, file in enumerate(files)
            for angles in rendering.ANGLES
        ]

    def _cached(self, surfaces: list[Surface]) -> Path:
        """Named for what it shows, so an edited mesh or texture is rendered again."""
        arrays = (part for each in surfaces for part in each if part is not None)
        name = digest("".join(map(digest, arrays)).encode())
        return cache_folder() / "rendered" / f"v{rendering.VERSION}_{self.size}px_{name}.npy"

    def load(self, view: View) -> np.ndarray:
        place = rendering.ANGLES.index((view.azimuth, view.elevation))
        try:
            return np.array(np.load(view.path, mmap_mode="r")[place], order="C")
        except (ValueError, EOFError) as error:
            raise UserError(f"{view.path} is damaged. Delete it, to render it again.") from error
