"""Reads checked samples by a spec. Nothing is suggested here, nor in what this imports."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unpoolx.data.folder.labels import Decoder
from unpoolx.data.folder.scan import Sample, read_bands
from unpoolx.data.folder.spec import Spec
from unpoolx.data.formats.bands import RGB, Bands, in_bands
from unpoolx.data.formats.rasters import read_spacing
from unpoolx.data.images import read_image, upright
from unpoolx.data.source import VOID, MaskedImages, Origin


class FolderSplit(MaskedImages):
    def __init__(self, samples: list[Sample], spec: Spec, root: Path) -> None:
        self.samples, self.spec, self.root = samples, spec, root
        self.bands: Bands | None = spec.images.bands
        self.decoder = Decoder(spec)

    def __len__(self) -> int:
        return len(self.samples)

    def image_name(self, index: int) -> str:
        pair = self.samples[index].pair
        return pair.image.relative_to(self.root).with_name(pair.title).as_posix()

    def origin(self, index: int) -> Origin:
        pair = self.samples[index].pair
        return Origin(pair.image.relative_to(self.root).as_posix(), pair.mask.name, pair.page)

    def spacing(self, index: int) -> tuple[float, ...] | None:
        return read_spacing(self.samples[index].pair.image)

    def image(self, index: int) -> Tensor:
        pair = self.samples[index].pair
        if self.bands is None and pair.page is None and not pair.bands:
            return read_image(pair.image)
        # A model that takes files as a viewer shows them must still be given the right page.
        return in_bands(read_bands(pair, self.spec), self.bands or RGB, pair.image)

    def pixel_counts(self, index: int) -> np.ndarray:
        """Of each class and of `VOID`, from the scan unless the mask is snapped."""
        if (sample := self.samples[index]).smeared:
            return np.bincount(self.mask(index).numpy().ravel(), minlength=VOID + 1)
        counts = np.zeros(VOID + 1, np.int64)
        for value, area in sample.areas.items():
            counts[self.decoder.index_of(value)] += area
        return counts

    def mask(self, index: int) -> Tensor:
        sample = self.samples[index]
        mask = self.decoder.decode(sample.pair, sample.size, sample.smeared, len(sample.areas))
        turn = sample.orientation if sample.rotation == "stored" else 1
        return torch.from_numpy(upright(mask, turn))
