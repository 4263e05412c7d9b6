"""What a model makes of one image: an array for Python, or a picture for each output folder."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from unpoolx.data.images import to_pil_image
from unpoolx.prediction.inference import Predictor
from unpoolx.prediction.overlay import Colours, overlay, with_palette
from unpoolx.prediction.reading import Reader

# The folders of the output.
MAIN, OVERLAYS, UNCERTAINTY, PROBABILITIES = "", "overlays", "uncertainty", "probabilities"


@dataclass
class Renderer:
    predictor: Predictor
    reader: Reader
    colours: Colours  # of overlays
    palette: Colours  # of masks
    overlays: bool
    opacity: float
    is_size_given: bool  # by the user, and not by the checkpoint
    probabilities: bool = False

    @property
    def names(self) -> list[str]:
        return self.predictor.model.class_names

    @property
    def segments(self) -> bool:
        return self.predictor.model.task == "segmentation"

    @property
    def classifies(self) -> bool:
        return not self.segments and self.predictor.model.arguments["num_classes"] > 0

    @property
    def folders(self) -> list[str]:
        if not self.segments:
            return [MAIN] if self.predictor.model.arguments.get("reconstruct", True) else []
        wanted = {MAIN: True, OVERLAYS: self.overlays, UNCERTAINTY: self.predictor.is_sampling}
        wanted[PROBABILITIES] = self.probabilities
        return [folder for folder, is_wanted in wanted.items() if is_wanted]

    def result(self, image: Tensor) -> np.ndarray | int:
        if self.probabilities:
            return self.predictor.with_probabilities(image)[1].numpy()
        if self.segments:
            return self.predictor.segment(image)[0].numpy()
        if not self.folders:
            return self.predictor.classify(image)
        return self.predictor.reconstruct(image).permute(1, 2, 0).numpy()

    def pictures(self, image: Tensor, every_class: bool = False) -> dict[str, Any]:
        """PIL images, but for the probabilities, which are an array."""
        if not self.segments:
            return {each: to_pil_image(self.predictor.reconstruct(image)) for each in self.folders}
        pictures: dict[str, Any] = {}
        if self.probabilities:
            planes, probabilities = self.predictor.with_probabilities(image)
            pictures[PROBABILITIES] = probabilities.numpy()
        else:
            planes = self.predictor.segment(image)
        pictures.update(zip((MAIN, UNCERTAINTY), map(to_pil_image, planes), strict=False))
        if self.overlays:
            classes = with_palette(pictures[MAIN].copy(), self.colours)
            shown = to_pil_image(self.reader.shown(image))
            pictures[OVERLAYS] = overlay(shown, classes, self.names, self.opacity, every_class)
        with_palette(pictures[MAIN], self.palette)
        return pictures
