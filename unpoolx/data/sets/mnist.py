"""MNIST (LeCun, Cortes and Burges), from its four IDX files, gzipped or not.

torchvision's reader would unpack them into the root, which may be read-only.
"""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

from unpoolx.checks import check_whole
from unpoolx.data.download import Archive, obtain
from unpoolx.data.labelled import ImageSource, LabelledImages
from unpoolx.data.roots import Layout
from unpoolx.data.shared import SharedBytes
from unpoolx.errors import UserError
from unpoolx.registry import register

LAYOUT = Layout(
    "MNIST",
    markers=("train-images?idx3-ubyte*", "t10k-images?idx3-ubyte*"),
    description="{train,t10k}-images-idx3-ubyte[.gz]\n{train,t10k}-labels-idx1-ubyte[.gz]",
)
MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist"  # torchvision's
ARCHIVES = [
    Archive(f"{MIRROR}/train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
    Archive(f"{MIRROR}/train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
    Archive(f"{MIRROR}/t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
    Archive(f"{MIRROR}/t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
]
CLASSES = 10
MAX_BYTES = 1 << 30  # of one file, unpacked: 20 times MNIST's largest


def read_idx(folder: Path, stem: str, axes: int) -> np.ndarray:
    """The bytes of the IDX file for `stem`, such as "t10k-labels"."""
    # Some unpackers turn the last hyphen into a dot, and browsers may unpack without renaming.
    paths = [path for path in sorted(folder.glob(f"{stem}?idx{axes}-ubyte*")) if path.is_file()]
    if not paths:
        raise LAYOUT.error(f"{folder} has no {stem}-idx{axes}-ubyte file.")
    path = paths[0]
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            if stream.read(4) != bytes([0, 0, 8, axes]):
                raise ValueError("it does not start as an IDX file does")
            shape = np.frombuffer(stream.read(4 * axes), ">u4", axes).tolist()
            if not 0 < math.prod(shape) <= MAX_BYTES:
                raise ValueError(f"it claims the shape {shape}")
            content = stream.read(math.prod(shape) + 1)
        if len(content) != math.prod(shape):
            raise ValueError(f"its length does not fit its shape {shape}")
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}. Download it again.") from None
    return np.frombuffer(content, np.uint8).reshape(shape)


class MnistSplit(LabelledImages):
    def __init__(self, images: np.ndarray, labels: np.ndarray) -> None:
        super().__init__(labels, None)
        self.images = SharedBytes(images.shape)
        self.images.array[:] = images

    def load(self, index: int) -> np.ndarray:
        return self.images.array[index, None].copy()


@register("data", "mnist")
class Mnist(ImageSource[MnistSplit]):
    """Validation is the last `val_images` of the training file, and training is the rest."""

    channels = 1

    def __init__(self, root: str | None = None, val_images: int = 5000) -> None:
        check_whole("data.val_images", val_images, 1, 59_999)
        self.root, self.val_images = root, val_images
        self.class_names = [str(digit) for digit in range(CLASSES)]

    def open_split(self, name: str) -> MnistSplit:
        folder = obtain(self.root, "mnist", LAYOUT, ARCHIVES)
        prefix = "t10k" if name == "test" else "train"
        images = read_idx(folder, f"{prefix}-images", 3)
        labels = read_idx(folder, f"{prefix}-labels", 1)
        if len(images) != len(labels) or labels.max() >= CLASSES:
            raise UserError(
                f"The {prefix} files in {folder} have {len(images)} images, and {len(labels)} "
                f"labels up to {labels.max()}. MNIST has one label from 0 to 9 for each image. "
                "Download it again."
            )
        if name == "test":
            return MnistSplit(images, labels)
        if self.val_images >= len(images):
            raise UserError(
                f"data.val_images={self.val_images} leaves none of the {len(images)} images to "
                "train on. Lower it."
            )
        part = slice(-self.val_images) if name == "train" else slice(-self.val_images, None)
        return MnistSplit(images[part], labels[part])
