"""Knows an image again, wherever it has been moved, without keeping its pixels or its name."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from math import inf
from statistics import median
from typing import NamedTuple

import numpy as np
from PIL import Image

LUMA = (0.299, 0.587, 0.114)  # what JPEG keeps best
# Of a perceptual hash's 256. Resaving or resizing changes up to 12; another scene has about 120.
MAX_CHANGED_BITS = 24


class Fingerprint(NamedTuple):
    """Frames of one video look alike too, so a perceptual hash counts only beside the name."""

    name: str  # a digest of it; empty where names do not tell images apart
    pixels: str  # a digest of them
    perceptual: str = ""


def digest(content: bytes | np.ndarray) -> str:
    data = content if isinstance(content, bytes) else np.ascontiguousarray(content).data
    return hashlib.sha256(data).hexdigest()[:12]


def name_digest(name: str) -> str:
    """`name` is in lower case, and has no extension."""
    return digest(name.encode(errors="backslashreplace"))[:10]


def perceptual_hash(pixels: np.ndarray) -> str:
    """pHash of C x H x W: which of a thumbnail's lowest frequencies lie above their median."""
    from scipy.fft import dctn  # slow to import, and predict has no use for it

    stride = max(1, min(pixels.shape[1:]) // 256)
    thinned = finite(pixels[:, ::stride, ::stride])
    weights = np.array(LUMA if len(pixels) == 3 else [1.0] * len(pixels))
    grey = (thinned * weights[:, None, None]).sum(0) / weights.sum()
    thumbnail = Image.fromarray(grey.astype(np.float32)).resize((32, 32), Image.Resampling.BILINEAR)
    low = dctn(np.asarray(thumbnail, float))[:16, :16]
    middle = np.sort(low, None)[127:129].sum() / 2  # np.median takes longer than the transform
    return np.packbits(low > middle).tobytes().hex()


def finite(pixels: np.ndarray) -> np.ndarray:
    """In float32, with 0 for NaN and infinity."""
    floats = pixels.astype(np.float32, order="C")  # sums over interleaved bands are slow
    return np.nan_to_num(floats, posinf=0, neginf=0) if pixels.dtype.kind == "f" else floats


def as_text(images: Iterable[Fingerprint]) -> str:
    return " ".join(":".join(each).removesuffix(":") for each in images)


def from_text(text: str) -> list[Fingerprint]:
    return [Fingerprint(*entry.split(":")) for entry in text.split()]


class KnownImages:
    """Holds these images under any name, and their resaved or resized copies under their own."""

    def __init__(self, images: Iterable[Fingerprint]) -> None:
        self.pixels: set[str] = set()
        self.hashes: dict[str, set[int]] = defaultdict(set)  # by name
        for image in images:
            self.pixels.add(image.pixels)
            if image.name and image.perceptual:
                self.hashes[image.name].add(int(image.perceptual, 16))

    def __contains__(self, image: Fingerprint) -> bool:
        if image.pixels in self.pixels:
            return True
        if not image.perceptual or image.name not in self.hashes:
            return False

        def distance(name: str) -> int:
            return min((each ^ int(image.perceptual, 16)).bit_count() for each in self.hashes[name])

        # All of a fixed camera's images are alike, so a copy must stand out among the others.
        others = [distance(name) for name in islice(self.hashes, 100) if name != image.name]
        return distance(image.name) < min(MAX_CHANGED_BITS, median(others or [inf]) / 2)
