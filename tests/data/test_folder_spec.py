"""The spec is written out, edited and given back; and it accounts for every file and value."""

import json

import numpy as np
import pytest
import yaml

from tests.data.mask_folders import (
    advice,
    again,
    assert_masks,
    create,
    lay_out,
    palette,
    photo,
    put,
    rgb,
    stop,
    truth,
    with_alpha,
)
from tests.data.test_folder_patterns import binary
from tests.data.test_folder_polygons import coco, yolo
from unpoolx.commands.main import run_command

PLAIN = {"images/{n}.png": photo, "masks/{n}.png": truth}
CLEAR = with_alpha("red")


def written(root, edit=lambda spec: None, *keys):
    file = root.parent / "spec.yaml"
    outputs = [f"spec_out={file}", f"sheet={root.parent}/sheet.png"]
    run_command("check-data", [f"data.root={root}", *outputs, *keys])
    edit(spec := yaml.safe_load(file.read_text("utf-8")))
    file.write_text(yaml.safe_dump(spec))
    return str(file)


@pytest.mark.parametrize("form", ["ids", "palette", "colours", "coco", "yolo"])
def test_a_written_spec_reads_as_the_suggestion_did(tmp_path, form):
    root = lay_out(tmp_path / "data", {"images/{n}.png": photo, "overlays/{n}.png": photo})
    paint = {"ids": np.asarray, "palette": palette, "colours": rgb}.get(form)
    if paint:
        lay_out(root, {"masks/{n}.png": lambda n: paint(truth(n))})
    elif form == "coco":
        coco(root / "labels.json", name="images/{n}.png")
    for n in range(5 * (form == "yolo")):
        yolo(root / f"labels/{n}.txt", n)
    suggested, given = create(root), create(root, spec=written(root))
    assert_masks(given, map(truth, range(5)))
    assert given.listing() == suggested.listing()
    assert given.description() == suggested.description() and str(root) not in given.description()


@pytest.mark.parametrize(
    ("keys", "forms", "ids"),
    [
        ("images=a masks=b", {"a/{n}.png": photo, "b/{n}.png": truth}, [0, 1, 2]),
        ("classes=[a,b,c] ignore=[b]", PLAIN, [0, 255, 1]),
        ("encoding=binary", PLAIN, [0, 1, 1]),
        ("encoding=colour", PLAIN | {"masks/{n}.png": lambda n: palette(truth(n))}, [0, 1, 2]),
        ("encoding=alpha", PLAIN | {"masks/{n}.png": lambda n: CLEAR(truth(n, 2))}, [0, 1, 1]),
        ("snap=true", {"images/{n}.png": photo, "masks/{n}.jpg": binary}, [0, 1, 1]),
        ("channels=1", PLAIN | {"images/{n}.png": lambda n: photo(n)[..., :2]}, [0, 1, 2]),
        ("skip_unpaired=true", PLAIN | {"images/1{n}.png": photo}, [0, 1, 2]),
        ("val_fraction=0.4 test_fraction=0.2 split_seed=3", PLAIN, [0, 1, 2]),
        ("folds=2 group=([0-2]|[34])", PLAIN, [0, 1, 2]),
    ],
)
def test_a_written_spec_stands_for_the_keys(tmp_path, keys, forms, ids):
    root, keys = lay_out(tmp_path / "data", forms), [f"data.{key}" for key in keys.split()]
    by_keys = create(root, **advice(" ".join(keys), "data."))
    by_spec = create(root, spec=written(root, lambda spec: None, *keys))
    assert_masks(by_spec, [np.array(ids)[truth(n)] for n in range(5)])
    assert (by_spec.listing(), by_spec.bands) == (by_keys.listing(), by_keys.bands)
    assert by_spec.description() == by_keys.description()


def test_an_edited_spec_is_followed_by_training_and_scoring(tmp_path):
    def edit(spec):
        spec["classes"] = [{"name": "no", "values": [2]}, {"name": "${x}", "values": [0]}]
        spec["ignore"], spec["splits"]["val_fraction"] = [1], 0.5
        spec["unused"] = [{"files": "*/4.png", "why": "blurred"}]

    root, run = lay_out(tmp_path / "data", PLAIN), tmp_path / "run"
    file = written(root, edit)
    source = create(root, spec=file)
    for copy in source, again(source):
        assert_masks(copy, [np.array([1, 255, 0])[truth(n)] for n in range(4)])
    assert len(create(root, spec=file, val_fraction=0.25).split("val")) == 1

    model = ["model=segnet_basic", "model.width=0.0625", "trainer.workers=0", "trainer.max_steps=1"]
    keys = ["data=folder", f"data.root={root}", f"data.spec={file}", "trainer.batch_size=2"]
    run_command("train", [*model, *keys, "trainer.batch_norm_batches=1", f"run_dir={run}"])
    (tmp_path / "spec.yaml").unlink()
    run_command("eval", [f"checkpoint={run}", "split=val", "workers=0", f"out={tmp_path}/e.json"])
    scores = json.loads((tmp_path / "e.json").read_text())
    assert scores["images"] == 2 and [each["name"] for each in scores["classes"]] == ["no", "${x}"]
    run_command("train", [f"resume={run}", "trainer.max_steps=2"])
    assert json.loads((run / "splits.json").read_text()) == source.listing()
    assert create(root, spec=str(run / "data_spec.yaml")).listing() == source.listing()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mask: {}", "Did you mean 'masks'"),
        ("masks: {snap: 1}", "snap must be bool"),
        ("masks: {format: png}", "format must be raster or"),
        ("classes: [{name: no}]", "name must be str"),
        ("classes: [{values: [0]}]", "lacks its name"),
        ("classes: [{name: a, values: [0]}, {name: b, values: [0]}]", "value 0 twice"),
        ("classes: [{name: a, values: [0]}, {name: b, values: [1]}]", "unknown value 2"),
        ("classes: [{name: a, colour: red}]", "colour red"),
        ("splits: {from: lists, lists: {val: [gone.txt]}}", "gone.txt cannot be read"),
        ("{images: {files: images/*.png}, masks: {files: masks/*.png}}", "for: extra/logo.png"),
        ("version: 2", "version must be 1"),
        ("[", "is not YAML"),
    ],
)
def test_faults_in_a_spec_are_named(tmp_path, text, cause):
    put(lay_out(tmp_path, PLAIN) / "extra/logo.png", photo(9))
    (tmp_path / "spec.yaml").write_text(text)
    assert cause in stop(tmp_path, spec=str(tmp_path / "spec.yaml"))


def test_a_key_overrules_the_spec_and_a_list_may_be_dropped(tmp_path):
    root = lay_out(tmp_path / "data", PLAIN)
    (root / "train.txt").write_text("0\n1\n")
    (root / "val.txt").write_text("2\n")
    file = written(root, lambda spec: spec["splits"].update({"from": "none", "lists": {}}))
    assert_masks(create(root, spec=file), map(truth, range(5)))
    assert create(root, spec=file, classes=["a", "b", "c"]).class_names == ["a", "b", "c"]


def test_an_edited_spec_is_not_replaced(tmp_path, refusal):
    root = lay_out(tmp_path / "data", PLAIN)
    file = written(root, lambda spec: spec.update(ignore=[7]))
    assert "left as it is" in refusal("check-data", f"data.root={root}", f"spec_out={file}")
    assert create(root, spec=file).spec.ignore == [7]


def test_a_checkpoint_names_no_image(tmp_path):
    forms = {"images/secret{n}.png": photo, "masks/secret{n}.png": truth}
    arguments = create(lay_out(tmp_path, forms), test_fraction=0.2).arguments
    assert "secret" not in json.dumps(arguments | {"root": None})


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{n}.png", "object_masks/{n}.png"),
        ("images/{kind}/{n}.png", "masks/{kind}/{n}.png"),
        ("{kind}_{n}.jpg", "{kind}_{n}_mask.png"),
    ],
)
def test_a_word_sets_no_pair_aside(tmp_path, image, mask):
    for kind, numbers in ("vis", [0, 1]), ("nir", [2, 3, 4]):
        lay_out(tmp_path, {image: photo, mask: truth}, numbers, kind=kind)
    assert_masks(create(tmp_path), map(truth, range(5)))
