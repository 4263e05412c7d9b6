"""What stays on one side of a split without being asked for, and the user's own splits."""

import re

import numpy as np
import pytest
from PIL import Image

from tests.data.mask_folders import advice, again, create, lay_out, photo, put, stop, truth
from tests.data.test_folder_polygons import yolo

WORDS = "ash beech cork dill elm fig gum hop ivy jute kale lime mint nut oak pea rye sloe".split()  # noqa: SIM905


def scene(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6), np.uint8)
    return np.array(Image.fromarray(coarse).resize((66, 50), Image.BICUBIC))


def pair(root, name, image, suffix="png"):
    put(root / f"images/{name}.{suffix}", image)
    put(root / f"masks/{name}.png", (image > 128).astype(np.uint8))


def sides(source, group_of):
    return [set(map(group_of, names)) for names in source.listing().values()]


@pytest.mark.parametrize(
    "form",
    [
        "Patient {g}/visit{k}/scan",
        "visit{k}/sub-0{g}",
        "{kind}/P{g}/{k}",
        "{kind}/{k}_case{g}_x",
        "{word}/{k}",
        "{g}{letter}",
        "{arm}{g}/{k}",
        "{cohort}{g}/{k}",
        "S2_scene{g}_x{k}_y0",
        "T1_PatientID_{g}_z{k}_a",
        "case{k}_patient{g}",
        "slice{k}_vol{g}",
    ],
)
def test_a_patient_stays_on_one_side(tmp_path, form):
    owner = {}
    for g, k in np.ndindex(6, 3):
        words = {"kind": ("benign", "malignant")[g % 2], "word": WORDS[g], "letter": "xyz"[k]}
        words |= {"arm": ("patient", "control")[g % 2], "cohort": ("patient", "healthy")[g % 2]}
        pair(tmp_path, name := form.format(g=g, k=k, **words), scene(3 * g + k))
        owner[f"images/{name}.png"] = g
    for seed in range(3):
        train, val = sides(create(tmp_path, split_seed=seed), owner.get)
        assert len(train | val) == 6 and not train & val
    assert len(create(tmp_path, **advice(stop(tmp_path, folds=7), "false"), folds=7).splits) == 2


def test_a_file_format_is_no_group(tmp_path):
    for n, name in enumerate(WORDS[:10]):
        put(tmp_path / name / f"image.{('png', 'tif')[n % 2]}", scene(n))
        put(tmp_path / name / "mask.png", scene(n) > 128)
    assert [len(names) for names in create(tmp_path).listing().values()] == [8, 2]


def test_a_few_folders_are_kinds(tmp_path):
    for n in range(12):
        pair(tmp_path, f"{('bus', 'car', 'train')[n % 3]}/{WORDS[n]}", scene(n))
    source = create(tmp_path)
    assert [len(names) for names in source.listing().values()] == [10, 2]
    assert again(source).listing() == source.listing()


@pytest.mark.parametrize(("shift", "suffix"), [(0, "png"), (0, "jpg"), (1, "png")])
def test_copies_stay_on_one_side(tmp_path, shift, suffix):
    for n in range(9):
        pair(tmp_path, WORDS[n], scene(n)[:48, :64])
        pair(tmp_path, WORDS[n + 9], scene(n)[shift : 48 + shift, shift : 64 + shift], suffix)
    for seed in range(3):
        source = create(tmp_path, split_seed=seed)
        train, val = sides(source, lambda name: WORDS.index(name[7:-4]) % 9)
        assert (len(train), len(val)) == (7, 2) and len(set(source.image_groups("val"))) == 2


@pytest.mark.parametrize("options", [{}, {"test_fraction": 0.2}, {"folds": 4, "fold": 1}])
def test_sections_are_held_out_in_runs_with_a_gap(tmp_path, options):
    for z in range(30):
        ends = (scene(z // 6 + k).astype(float) for k in (0, 1))
        pair(tmp_path, f"z{z}", np.average([*ends], 0, [6 - z % 6, z % 6]).astype(np.uint8))
    source = create(tmp_path, **options)
    train, *held = sides(source, lambda name: int(re.search(r"\d+", name)[0]))
    for part in held:
        assert len(part) >= 6 and part == set(range(min(part), max(part) + 1))
        assert not train & {min(part) - 1, max(part) + 1}
    assert again(source).listing() == source.listing()


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{name}.png,{g}"),
        ("Study 3;;\n\nage;patient id;file\n", "4{g};P {g};C:\\scans\\{name}.png"),
        ("image\tsite\tgroup\n", "{name}\tnorth\t{g}"),
    ],
)
def test_groups_from_a_table(tmp_path, header, row):
    for n, name in enumerate(WORDS):
        pair(tmp_path, name, scene(n))
    rows = [row.format(name=name, g=n % 6) for n, name in enumerate(WORDS)]
    (tmp_path / "groups.csv").write_text(header + "\n".join(rows))
    train, val = sides(create(tmp_path, group="groups.csv"), lambda x: WORDS.index(x[7:-4]) % 6)
    assert (len(train), len(val)) == (5, 1)
    (tmp_path / "groups.csv").write_text(header + "\n".join(rows[:-1]))
    assert "sloe.png" in stop(tmp_path, group="groups.csv")


def test_a_table_of_groups_as_pandas_writes_it(tmp_path):
    for n, name in enumerate(WORDS):
        pair(tmp_path, name, scene(n))
    rows = [f"{name},{n % 6}{'.0' * (n < 6)}" for n, name in enumerate(WORDS)]
    (table := tmp_path / "groups.csv").write_text("\n".join(rows))
    assert len(set(create(tmp_path, group="groups.csv").image_groups("train"))) == 5
    table.write_text("\n".join(["ash,NaN", *rows[1:]]))
    assert "ash.png" in stop(tmp_path, group="groups.csv")
    table.write_text("\n".join(WORDS))
    assert "one of their groups" in stop(tmp_path, group="groups.csv")


def test_shares_are_of_the_whole_set(tmp_path):
    lay_out(tmp_path, {"images/{n}.png": photo, "masks/{n}.png": truth}, range(20))
    source = create(tmp_path, val_fraction=0.25, test_fraction=0.25)
    assert [len(names) for names in source.listing().values()] == [10, 5, 5]
    assert "nothing to train on" in stop(tmp_path, val_fraction=0.5, test_fraction=0.5)


@pytest.mark.parametrize("name", ["val.txt", "test.txt", "val.csv"])
def test_a_list_that_names_no_file_stops(tmp_path, name):
    lay_out(tmp_path, {"images/{n}.png": photo, "masks/{n}.png": truth})
    (tmp_path / name).write_text("img_1.png\nimg_2.png\n")
    assert f"{name} lists 'img_2.png', which is not there" in stop(tmp_path)


@pytest.mark.parametrize(
    "paths",
    [
        "train: images/north\nval: images/south\ntest:",
        "path: /content/x\ntrain: [../images/north]\nval: /content/x/images/south",
        "train: first.txt\nval: second.txt",
    ],
)
def test_yolos_own_file_gives_the_splits(tmp_path, paths):
    for file, place, numbers in ("first", "north", [0, 1]), ("second", "south", [2, 3, 4]):
        lay_out(tmp_path, {"images/{p}/{n}.png": photo}, numbers, p=place)
        for n in numbers:
            yolo(tmp_path / f"labels/{place}/{n}.txt", n)
        names = (f"./images/{place}/{n}.png\n" for n in numbers)
        (tmp_path / f"{file}.txt").write_text("".join(names))
    (tmp_path / "data.yaml").write_text(paths + "\nnames: [leaf, stem]")
    assert sides(create(tmp_path), lambda name: name[7:12]) == [{"north"}, {"south"}]


def linked(root, images, mask_of):
    for role in "images", "masks":
        (root / role).mkdir()
    for path in images:
        (root / "images" / path.name).symlink_to(path)
        put(root / f"masks/{path.stem}.png", mask_of(path))
    return root


def test_camvids_neighbouring_frames_are_found(tmp_path, real_data):
    frames = sorted((real_data / "camvid/val").iterdir())[:50]
    linked(tmp_path, frames, lambda f: Image.open(real_data / f"camvid/valannot/{f.stem}.png"))
    listing = create(tmp_path).listing()
    assert listing["val"] == [f"images/{frame.name}" for frame in frames[40:]]
    assert f"images/{frames[39].name}" not in listing["train"] and len(listing["train"]) > 35


def test_the_drosophila_sections_are_found(real_data):
    listing = create(real_data / "drosophila_vnc", images="raw", masks="membranes").listing()
    numbers = [[int(name[-6:-4]) for name in names] for names in listing.values()]
    assert numbers == [[*range(15)], [*range(16, 20)]]


def test_crackforest_has_no_groups(tmp_path, real_data):
    from scipy.io import loadmat

    folder = real_data / "crackforest"
    photos = [folder / f"image/{path.stem}.jpg" for path in (folder / "groundTruth").iterdir()]

    def cracks(path):
        labels = loadmat(folder / f"groundTruth/{path.stem}.mat")["groundTruth"]["Segmentation"]
        return labels[0, 0] % 2 == 0

    listing = create(linked(tmp_path, photos, cracks)).listing()
    assert [len(names) for names in listing.values()] == [94, 24]
    assert listing == create(tmp_path, group=False).listing()


@pytest.mark.parametrize(("form", "copies"), [("img{}_flip", 5), ("flip_img{}", 12)])
def test_a_named_copy_stays_with_its_original(tmp_path, form, copies):
    for n in range(12):
        pair(tmp_path, f"img{n}", scene(n))
    for n in range(copies):
        pair(tmp_path, form.format(n), scene(n)[:, ::-1])
    for seed in range(6):
        train, val = sides(create(tmp_path, split_seed=seed), lambda x: re.search(r"\d+", x)[0])
        assert not train & val


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("split.csv", "Split;Image\ntrain;ash.png\ntrain;beech.png\nvalidation;cork\ntest;dill"),
        (
            "split.csv",
            "image,split,a;b;c;d\nash,train,;;;\nbeech,train,;;;\ncork,val,;;;\ndill,test,;;;",
        ),
        (
            "splits.json",
            '{"train": ["ash", "beech"], "val": ["images/cork.png"], "test": ["dill"]}',
        ),
    ],
)
def test_one_table_of_all_splits_is_followed(tmp_path, name, text):
    for n, word in enumerate(WORDS[:4]):
        pair(tmp_path, word, scene(n))
    (tmp_path / name).write_text(text)
    (tmp_path / "run").mkdir()
    for each in "config.yaml", "splits.json":
        (tmp_path / "run" / each).write_text('{"val": ["ash"]}')
    source = create(tmp_path)
    expected = [{"ash", "beech"}, {"cork"}, {"dill"}]
    assert sides(source, lambda x: x[7:-4]) == sides(again(source), lambda x: x[7:-4]) == expected


def test_a_spec_passes_over_no_list(tmp_path):
    for n, word in enumerate(WORDS[:5]):
        pair(tmp_path, word, scene(n))
    spec = create(tmp_path).spec.to_plain()
    (tmp_path / "val.txt").write_text("ash")
    assert "val.txt lists 'val', and the spec does not follow it" in stop(tmp_path, spec=spec)
    spec["splits"]["lists"] = {"val": ["val.txt"]}
    assert "splits.from to 'lists'" in stop(tmp_path, spec=spec)
    spec["splits"]["from"] = "lists"
    assert create(tmp_path, spec=spec).listing()["val"] == ["images/ash.png"]
