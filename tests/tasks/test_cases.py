"""Scores by case, against MONAI and hand-worked cases."""

import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
import torch
from scipy import ndimage

from unpoolx.data.formats.rasters import read_spacing
from unpoolx.data.source import VOID
from unpoolx.tasks import cases
from unpoolx.tasks.cases import Distances


def by_monai(truth, prediction, spacing, tolerance):
    from monai.metrics import compute_hausdorff_distance, compute_surface_dice  # slow to import

    masks = [torch.tensor(each)[None, None] for each in (prediction, truth)]
    keys = {"include_background": True, "spacing": spacing}
    hd95 = compute_hausdorff_distance(*masks, percentile=95, **keys)
    return hd95.item(), compute_surface_dice(*masks, [tolerance], **keys).item()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(12))
def test_distances_are_monais(torchscript, seed):
    random = np.random.default_rng(seed)
    shape = (9, 14, 17)[seed % 2 :]
    truth, prediction = (ndimage.gaussian_filter(random.normal(size=shape), 2) > 0.02 for _ in "ab")
    spacing = random.uniform(0.4, 3, len(shape)).tolist() if seed % 3 else None
    found = cases.surface_distances(truth, prediction, spacing, 1.5)
    assert found == pytest.approx(by_monai(truth, prediction, spacing, 1.5), rel=1e-5)


def test_a_stray_blob_decides_hd95():
    truth, prediction = np.zeros((2, 32, 32), bool)
    truth[4:20, 4:20] = prediction[4:20, 5:21] = prediction[27:29, 27:30] = True
    found = cases.surface_distances(truth, prediction, None, 1)
    assert found == pytest.approx((np.hypot(8, 9), 120 / 126))


def test_void_is_cut_out_and_a_missed_class_is_counted():
    truth = np.array([[0, 1, 1, VOID, 2, 0]], np.uint8)
    first = cases.case_distances(truth, np.array([[0, 1, 1, 3, 0, 0]], np.uint8), None, 0)
    assert first.keys() == {0, 1, 2} and (first[1], first[2]) == ((0, 1), (None, 0))
    scores = {"classes": [{}, {}, {}, {}]}
    cases.add_distances(scores, [first, {2: Distances(4, 0.5)}], background=0)
    assert scores["classes"][2:] == [
        {"hd95": 4, "surface_dice": 0.25, "missed": 1},
        {"hd95": None, "surface_dice": None, "missed": 0},
    ]
    assert (scores["hd95"], scores["surface_dice"], scores["missed"]) == (2, 0.625, 1)


def test_dice_sums_a_stacks_counts_and_punishes_a_false_class():
    right_true_predicted = [(1, 1, 1), (0, 3, 0), (0, 0, 5), (0, 0, 0)]
    counts = torch.tensor([[[9, each] for each in image] for image in right_true_predicted])
    scores = {"classes": [{}, {}]}
    cases.add_case_dice(scores, counts, [[0, 1], [2], [3]], background=0)
    assert scores["case_dice"] == pytest.approx((2 / 5 + 0) / 2) and scores["cases"] == 3


PAGES = np.zeros((2, 5, 6), np.uint8)
OME = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3}


@pytest.mark.parametrize(
    ("options", "spacing"),
    [
        ({"resolution": (300, 300)}, None),
        ({"imagej": True, "metadata": {"axes": "ZYX"}}, None),
        (
            {"imagej": True, "resolution": (2, 4), "metadata": {"unit": "um", "spacing": 3}},
            (3, 0.25, 0.5),
        ),
        ({"ome": True, "metadata": OME}, (3, 0.25, 0.5)),
        ({"ome": True, "metadata": OME | {"PhysicalSizeZUnit": "mm"}}, (3000, 0.25, 0.5)),
        ({"ome": True, "metadata": OME | {"PhysicalSizeZUnit": "pixel"}}, None),
        ({"ome": True, "metadata": {"axes": "ZYX"}}, None),
        ({"extratags": [(33550, "d", 3, (10, 20, 0))]}, (1, 20, 10)),
    ],
)
def test_a_tiffs_spacing(tmp_path, options, spacing):
    tifffile.imwrite(tmp_path / "a.tif", PAGES, **options)
    assert read_spacing(tmp_path / "a.tif") == pytest.approx(spacing)


@pytest.mark.parametrize(("crs", "spacing"), [("EPSG:32633", (1, 0.25, 0.5)), ("EPSG:4326", None)])
def test_a_maps_spacing_is_a_length(tmp_path, crs, spacing):
    place = {"crs": crs, "transform": rasterio.Affine(0.5, 0, 10, 0, -0.25, 50)}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 6, 5, 2, dtype="uint8", **place) as file:
        file.write(PAGES)
    assert read_spacing(tmp_path / "a.tif") == spacing


def test_a_volumes_spacing(tmp_path):
    nibabel.save(nibabel.Nifti1Image(PAGES.T, np.diag([0.5, 0.25, 3, 1])), tmp_path / "a.nii.gz")
    assert read_spacing(tmp_path / "a.nii.gz") == (3, 0.25, 0.5)
