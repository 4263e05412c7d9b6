"""CrackForest and the Drosophila sections: generated trees in their layouts, and the real sets."""

import hashlib
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from unpoolx import data
from unpoolx.data.download import Archive
from unpoolx.data.sets import crackforest, drosophila_vnc
from unpoolx.errors import UserError

SPLITS = ("train", "val", "test")


def cracks(root):
    """Each photo is as bright as its number. The last ones have no label."""
    for folder in ("image", "groundTruth"):
        (root / folder).mkdir(parents=True)
    for number in range(1, 121):
        Image.new("L", (4, 1), number).save(root / f"image/{number:03}.jpg", quality=100)
    for number in range(1, 119):
        label = {"Segmentation": np.uint8([[1, 2, 3, 4]]), "Boundaries": np.zeros((1, 4))}
        savemat(root / f"groundTruth/{number:03}.mat", {"groundTruth": label})
    return sorted(root.glob("groundTruth/*"))


def sections(root):
    for folder in ("stack1/raw", "stack1/labels", "stack2/raw"):
        (root / folder).mkdir(parents=True)
    label = Image.fromarray(np.uint8([[0, 32, 64, 96, 128, 159, 191, 223, 255]]))
    for number in range(20):
        Image.new("L", (9, 1), number).save(root / f"stack1/raw/{number:02}.tif")
        label.save(root / f"stack1/labels/labels{number:08}.png")
    return sorted(root.glob("stack1/labels/*"))


def numbers(source):
    splits = map(source.split, SPLITS)
    return [[int(split.image(k)[0, 0, 0]) for k in range(len(split))] for split in splits]


def classes(source, split):
    return [source.class_names[k] for k in source.split(split).mask(0)[0]]


def test_crackforest(tmp_path):
    cracks(tmp_path)
    source = data.create("crackforest", root=str(tmp_path))
    train, val, test = numbers(source)
    assert (val, test) == (list(range(3, 119, 5)), list(range(5, 119, 5)))
    assert sorted([*train, *val, *test, 42]) == list(range(1, 119))
    source = pickle.loads(pickle.dumps(source))
    assert classes(source, "train") == classes(source, "val") == ["road", "crack"] * 2

    (tmp_path / "groundTruth/005.mat").write_bytes(b"MATLAB")
    with pytest.raises(UserError, match=r"005\.mat is damaged"):
        source.split("test").mask(0)
    (tmp_path / "image/008.jpg").unlink()
    with pytest.raises(UserError, match=r"008\.jpg is missing"):
        data.create("crackforest", root=str(tmp_path)).split("val")


def test_drosophila_vnc(tmp_path):
    labels = sections(tmp_path)
    source = data.create("drosophila_vnc", root=str(tmp_path))
    assert numbers(source) == [list(range(14)), [14, 15], [16, 17, 18, 19]]
    others = ["glia", "mitochondrion", "synapse", "intracellular"]
    assert classes(source, "train") == ["membrane"] * 5 + others

    Image.new("L", (9, 1), 7).save(labels[14])
    with pytest.raises(UserError, match=r"value 7, but this set's labels are \[0, 32,"):
        source.split("val").mask(0)


def test_patches_cover_each_section_once_and_are_grouped_by_their_place(tmp_path):
    labels = sections(tmp_path)
    pixels = np.arange(64, dtype=np.uint8).reshape(8, 8)
    for number in range(16, 20):
        Image.fromarray(pixels + 64 * (number - 16)).save(tmp_path / f"stack1/raw/{number}.tif")
        Image.fromarray(np.where(pixels == 21, 191, 255).astype(np.uint8)).save(labels[number])
    source = data.create("drosophila_vnc", root=str(tmp_path), patches=True)
    test = source.split("test")
    patches = [test.image(k)[0] for k in range(len(test))]
    assert sorted(np.stack(patches).ravel()) == list(range(256))

    corners = [int(patch[0, 0]) % 64 for patch in patches]
    assert len(set(zip(corners, source.image_groups("test"), strict=True))) == 16
    assert len(set(source.image_groups("test"))) == 16
    assert patches[25].tolist() == [[84, 85], [92, 93]]  # second row, third column, section 17
    assert (test.image_name(25), test.mask(25).tolist()) == ("17.tif#6", [[0, 3], [0, 0]])
    assert len(source.split("train")) == len(source.image_groups("train")) == 14


@pytest.mark.parametrize(("module", "make"), [(crackforest, cracks), (drosophila_vnc, sections)])
def test_a_download_is_checked(module, make, tmp_path, server, monkeypatch):
    name, labels = module.__name__.rpartition(".")[2], make(tmp_path / "zip/repository-commit")
    packed = Path(shutil.make_archive(str(tmp_path / "set"), "zip", tmp_path / "zip"))
    monkeypatch.setattr(module, "ARCHIVE", Archive(server.offer("set.zip", packed.read_bytes())))
    with pytest.raises(UserError, match="labels differ"):
        data.create(name).split("val")
    digest = hashlib.sha256(b"".join(label.read_bytes() for label in labels))
    monkeypatch.setattr(module, "LABELS_SHA256", digest.hexdigest())
    assert numbers(data.create(name)) == numbers(data.create(name, root=str(tmp_path / "zip")))


def test_real_crackforest(real_data):
    crackforest.check_download(real_data / "crackforest")
    source = data.create("crackforest", root=str(real_data / "crackforest"))
    for split in map(source.split, SPLITS):
        for k in range(len(split)):
            grey, is_crack = split.image(k).float().mean(0), split.mask(k) == 1
            assert grey[is_crack].mean() < grey[~is_crack].mean()


def test_real_sections_agree_with_the_masks_of_single_structures(real_data):
    stack = real_data / "drosophila_vnc/stack1"
    drosophila_vnc.check_download(stack)
    source = data.create("drosophila_vnc", root=str(stack.parent))
    for name, folder in {"mitochondrion": "mitochondria", "synapse": "synapses"}.items():
        ours = source.split("test").mask(0).numpy() == source.class_names.index(name)
        theirs = np.array(Image.open(stack / folder / "16.png").convert("L")) > 127
        assert (ours & theirs).sum() > 0.9 * (ours | theirs).sum()
