"""Loader workers that are not forked, as on macOS and from Python 3.14."""

import pickle
import signal
from multiprocessing.context import set_spawning_popen
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from unpoolx import data
from unpoolx.data import shared

SCRIPT = Path(__file__).with_name("load_with_workers.py")


@pytest.fixture
def camvid(tmp_path):
    generator = np.random.default_rng(0)
    for folder, shape in {"train": (36, 48, 3), "trainannot": (36, 48)}.items():
        (tmp_path / folder).mkdir()
        for number in range(3):
            image = Image.fromarray(generator.integers(12, size=shape, dtype=np.uint8))
            image.resize((480, 360), Image.Resampling.NEAREST).save(
                tmp_path / folder / f"{number}.png"
            )
    return tmp_path


@pytest.mark.parametrize(
    ("method", "end"), [("forkserver", "SIGTERM"), ("forkserver", "SIGKILL"), ("spawn", "SIGTERM")]
)
def test_workers_share_the_set_give_the_same_bits_and_end_with_the_run(start, camvid, method, end):
    process = start(SCRIPT, method, camvid, END=end)
    output, _ = process.communicate(timeout=300)  # a worker that lived on would hold the pipe open
    assert process.returncode == (-signal.SIGKILL if end == "SIGKILL" else 0), output
    assert "workers" in output
    assert ("one more" in output) == (end == "SIGTERM")


@pytest.mark.parametrize("name", ["camvid", "mnist", "coil20", "digits", "toy_chairs"])
def test_a_worker_is_sent_no_images_and_few_files(name, request):
    generated = name in ("digits", "toy_chairs")
    root = None if generated else str(request.getfixturevalue("real_data") / name)
    split, files = data.create(name, root=root).split("train"), []
    for index in range(30):
        split.image(index)
    set_spawning_popen(SimpleNamespace(duplicate_for_child=files.append, DupFd=bool))
    try:
        sent = ForkingPickler.dumps(split)
    finally:
        set_spawning_popen(None)
    assert len(sent) < 2000 + 300 * len(split)  # paths and labels
    assert 1 <= len(files) <= 4


def test_the_cache_keeps_what_fits_and_hands_out_copies(monkeypatch):
    monkeypatch.setattr(shared, "KEPT_BYTES", 7)
    cache, reads = shared.ImageCache(4, (2,)), []

    def read(index):
        reads.append(index)
        return np.full(3 if index == 1 else 2, index, np.uint8)

    for _ in range(3):
        for index in range(4):
            image = cache.get(index, read)
            assert (image == index).all()
            image[:] = 9
        cache = pickle.loads(pickle.dumps(cache))
    assert reads == [0, 1, 2, 3, 1, 3, 1, 3]  # 1 has another shape, and 3 no room
