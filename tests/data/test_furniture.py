import io
import math
import tarfile
import zipfile

import numpy as np
import pytest
import trimesh
from PIL import Image

from unpoolx import data
from unpoolx.data.download import Archive
from unpoolx.data.meshes import read_mesh, rendering
from unpoolx.data.sets import furniture
from unpoolx.errors import UserError

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)
SQUARE = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
POSTER = f"mtllib poster.mtl\nusemtl print\n{SQUARE}f 1/1 2/2 3/3 4/4\n"


@pytest.fixture
def root(tmp_path):
    """An upright square that faces the first camera, in four colours."""
    (tmp_path / "maps").mkdir()
    picture = Image.fromarray(np.uint8([[RED, GREEN], [BLUE, WHITE]]))
    picture.resize((32, 32), Image.Resampling.NEAREST).save(tmp_path / "maps" / "four é.png")
    (tmp_path / "poster.mtl").write_text("newmtl print\r\nmap_Kd maps\\four é.png\r\n", "utf-8")
    (tmp_path / "poster.obj").write_text(POSTER)
    return tmp_path


def opened(root, **keys):
    return data.create("furniture", root=root and str(root), size=16, **keys)


def quarters(planes):
    colours = [planes[:3, row, column] for row in (5, 10) for column in (5, 10)]
    return [tuple(255 * int(value > 128) for value in colour) for colour in colours]


def test_a_sphere_covers_the_disc_and_is_as_bright_as_lamberts_law_says(tmp_path):
    ball = trimesh.creation.icosphere(4, radius=7).apply_translation([5, 0, -3])
    ball.visual.vertex_colors = (200, 51, 0)  # linear, in glTF
    ball.export(tmp_path / "ball.glb")
    views = rendering.render_views(read_mesh(tmp_path / "ball.glb"), 16)
    assert views.shape == (62, 16, 16, 4)
    assert views[..., 3].mean((1, 2)) / 255 == pytest.approx(math.pi / 4, abs=0.01)
    nearer = (4 / 3) ** (2 / 2.2)  # the lamp is set for the centre, 4 radii away
    assert views[:, 8, 8, 1:3].mean(0) == pytest.approx([255 * 0.2 ** (1 / 2.2) * nearer, 0], abs=2)


@pytest.mark.parametrize("form", ["obj", "glb", "gltf"])
def test_a_texture_is_the_right_way_round_in_every_format(root, tmp_path_factory, form):
    if form != "obj":
        texture = Image.open(root / "maps" / "four é.png")
        mesh = trimesh.load_mesh(io.StringIO(POSTER), "obj", process=False)
        mesh.visual.material = trimesh.visual.material.PBRMaterial(baseColorTexture=texture)
        mesh.export((root := tmp_path_factory.mktemp(form)) / f"poster.{form}")
    train = opened(root).split("train")
    assert quarters(train.planes(train.nearest(0, 0, 20))) == [RED, GREEN, BLUE, WHITE]
    assert quarters(train.planes(train.nearest(0, 180, 20))) == [GREEN, RED, WHITE, BLUE]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("poster.mtl", "newmtl", "\ufeffnewmtl"),
        ("poster.mtl", "map_Kd", "map_Kd -s 1 1 1 -clamp off"),
        ("poster.mtl", "\nmap", "\nKd 0.5\nnewmtl unused\nmap_Kd gone.png\nnewmtl print\nmap"),
        ("poster.obj", "mtllib poster.mtl", "# no mtllib\nmtllib\tC:\\Users\\me\\POSTER.MTL"),
        ("poster.obj", "f 1/1 2/2 3/3 4/4", "f -4/-4 -3/-3 \\\n -2/-2 -1/-1\nv 9 9 9\nvt 5 5"),
    ],
)
def test_an_obj_file_as_tools_save_it_reads_as_the_clean_one(root, file, old, new):
    clean = read_mesh(root / "poster.obj")
    (root / file).write_text((root / file).read_text("utf-8").replace(old, new), "utf-8")
    np.testing.assert_equal(read_mesh(root / "poster.obj"), clean)


@pytest.mark.parametrize("plane", ["{} {} 0", "0 {} {}", "{1} 7 {0}"])
@pytest.mark.parametrize(("face", "area"), [("1 2 3 4 5 6 7 8", 9 - 2), ("1 2 3 7", 3)])
def test_a_concave_polygon_keeps_its_gap(tmp_path, plane, face, area):
    letter_u = [(0, 3), (0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3)]
    lines = [f"v {plane.format(*corner)} 255 0 0" for corner in letter_u]
    (tmp_path / "u.obj").write_text("\n".join([*lines, "f 1 2", f"f {face}"]))
    (surface,) = read_mesh(tmp_path / "u.obj")
    assert trimesh.Trimesh(surface.vertices, surface.faces).area == pytest.approx(area)
    assert (surface.colour == [1, 0, 0]).all()


def test_the_papers_views_are_rendered_once_and_again_after_an_edit(root, monkeypatch):
    source = opened(root)
    assert [len(source.split(name)) for name in source.splits] == [46, 8, 8]
    assert {view.elevation for view in source.list_views()} == {20, 30}
    with monkeypatch.context() as patch:
        patch.setattr(rendering, "render_views", None)
        assert quarters(opened(root).split("train").planes(0))[0] == RED
    Image.new("RGB", (4, 4), BLUE).save(root / "maps" / "four é.png")
    assert quarters(opened(root).split("train").planes(0)) == [BLUE] * 4


def test_a_mesh_added_later_does_not_renumber_a_runs_objects(root):
    arguments = opened(root).arguments
    (root / "another.obj").write_text(POSTER)
    (root / "._another.obj").write_bytes(b"\0\5\26\7")
    assert opened(root).class_names == ["another", "poster"]
    assert data.create("furniture", **arguments).class_names == ["poster"]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("poster.mtl", None, "poster.obj needs poster.mtl"),
        ("maps/four é.png", None, "poster.obj needs maps.*png, which is not there"),
        ("maps/four é.png", "no picture", "poster.obj needs maps.*png, which is damaged"),
        ("poster.mtl", "", "poster.obj needs the material print"),
        ("poster.obj", POSTER[:-10], "poster.obj is cut short at 'f 1/1 2/'"),
        ("poster.obj", POSTER.replace("4/4", "4/5"), "poster.obj is damaged at"),
        ("z.gltf", '{"extensionsRequired": ["KHR_texture_basisu"]}', "z.gltf uses KHR_texture_b"),
        ("poster.obj", "", "poster.obj has no faces"),
        ("poster.obj", SQUARE, "poster.obj has no faces"),
        ("poster.obj", f"{SQUARE}f 1 2 9", "poster.obj is damaged"),
        ("poster.obj", f"v nan 0 0\n{SQUARE}f 1 2 3", "poster.obj has a coordinate that is not"),
        ("poster.obj", "v 1 1 1\nv 1 1 1\nv 1 1 1\nf 1 2 3", "poster.obj has no size"),
        ("z.glb", "glTF", "z.glb or a file that it names is damaged"),
        ("poster.glb", "", "poster.glb and .*poster.obj are both poster"),
        ("z.sh3f", "PK", "z.sh3f is damaged"),
    ],
)
def test_a_damaged_mesh_is_named_before_anything_is_rendered(root, cache, file, content, message):
    (root / "first.obj").write_text(f"{SQUARE}f 1 2 3")
    if content is None:
        (root / file).unlink()
    else:
        (root / file).write_text(content)
    with pytest.raises(UserError, match=message):
        opened(root).split("train")
    assert not list(cache.rglob("*.npy"))


def test_an_interrupted_write_leaves_nothing_in_the_cache(root, cache, monkeypatch):
    def save_half(file, views):
        file.write(b"\x93NUMPY")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "save", save_half)
    with pytest.raises(KeyboardInterrupt):
        opened(root).split("train")
    assert not [path for path in cache.rglob("*") if path.is_file()]


def debian_package(library):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:xz") as tar:
        member = tarfile.TarInfo("./usr/share/sweethome3d/furniture/Ours.sh3f")
        member.size = len(library)
        tar.addfile(member, io.BytesIO(library))
    members = {
        "debian-binary": b"2.0\n",
        "control.tar.xz": b"odd",
        "data.tar.xz": packed.getvalue(),
    }
    parts = (
        f"{name:48}{len(content):<10}`\n".encode() + content + b"\n" * (len(content) % 2)
        for name, content in members.items()
    )
    return b"!<arch>\n" + b"".join(parts)


def test_the_download_gives_the_catalogues_chairs_upright_and_with_credit(server, monkeypatch):
    lines = ["license=CC0"]
    for k, name in enumerate(["Armchair", "Wheelchair", "Table", "Table lamp"]):
        entry = {"name": name, "model": f"/ours/m{k}.obj", "creator": r"Caf\u00e9"}
        entry |= {"width": 2, "height": 6, "depth": 3, "modelRotation": "1 0 0 0 0 1 0 -1 0"}
        lines += [f"{key}#{k}={value}" for key, value in entry.items()]
    with zipfile.ZipFile(library := io.BytesIO(), "w") as archive:
        archive.writestr("PluginFurnitureCatalog.properties", "\r\n".join(lines))
        archive.writestr("ours/m0.obj", "v 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 2 3")
    url = server.offer("furniture.deb", debian_package(library.getvalue()))
    monkeypatch.setattr(furniture, "ARCHIVE", Archive(url))
    source = opened(None)
    assert source.credits() == {"Ours/m0": "Café; CC0"}
    (surface,) = source.pieces["Ours/m0"].surfaces()
    assert surface.vertices.tolist() == [[2, 0, 0], [0, 0, -3], [0, 6, 0]]
    assert opened(None, kind="tables").class_names == ["Ours/m2"]
