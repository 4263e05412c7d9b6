"""How often a segmentation is right, against the probability that the model gave its answer."""

from typing import BinaryIO, cast

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from unpoolx.data.formats.bands import as_floats
from unpoolx.data.source import VOID
from unpoolx.models.registry import Model
from unpoolx.tasks.segmentation import Segmentation
from unpoolx.tasks.task import Scores, Tensors
from unpoolx.tasks.tiles import TiledModel, to_bytes

BINS = 16  # of equal width


class _ConfidentModel(TiledModel):
    def _planes(self, scores: Tensor) -> Tensor:
        """The classes, and their probabilities."""
        scores = scores[:, :-1] if self.is_sampling else scores
        are_logits = not self.is_sampling and self.flips == "none"
        confidence = (scores.softmax(1) if are_logits else scores).amax(1)
        return torch.stack([scores.max(1).indices.byte(), to_bytes(confidence)], 1)


class WithConfidence(Segmentation):
    """Counts confidence in the same pass, as sampling is slow. For images that need no tiles."""

    def predict(self, model: nn.Module, batch: Tensors) -> tuple[Tensor, Tensor | None]:
        tiled = _ConfidentModel(cast(Model, model), self.tiling, self.samples, flips=self.flips)
        self._planes = tiled.segment_whole(as_floats(batch["image"]), batch["mask"].shape[-2:])
        return self._planes[:, 0], None

    def metric_state(self, model: nn.Module, batch: Tensors) -> Tensors:
        state, truth = super().metric_state(model, batch), batch["mask"]
        classes, levels = (plane[truth != VOID].long() for plane in self._planes.unbind(1))
        right = levels[classes == truth[truth != VOID]]
        counts = [torch.bincount(each, minlength=256) for each in (levels, right)]
        return state | {"confidence": torch.stack(counts)}

    def scores(self, state: Tensors) -> Scores:
        pixels, right = state["confidence"].double()
        sums = torch.stack([pixels, right, pixels * torch.linspace(0, 1, 256)])
        bins = [
            {"confidence": confidence / count, "accuracy": hits / count, "pixels": int(count)}
            for count, hits, confidence in sums.view(3, BINS, -1).sum(2).T.tolist()
            if count
        ]
        return super().scores(state) | {"confidence": bins}


def save_plot(file: BinaryIO, curves: dict[str, list[dict[str, float]]]) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    accuracy, shares = figure.subplots(1, 2, sharex=True)
    accuracy.plot([0, 100], [0, 100], ":", color="grey", label="calibrated")
    for title, bins in curves.items():
        confidence = [100 * each["confidence"] for each in bins]
        total = sum(each["pixels"] for each in bins)
        accuracy.plot(confidence, [100 * each["accuracy"] for each in bins], ".-", label=title)
        shares.semilogy(confidence, [100 * each["pixels"] / total for each in bins], ".-")
    across = "Confidence: probability of the chosen class, %"
    accuracy.set(xlabel=across, ylabel="Accuracy %")
    shares.set(xlabel=across, ylabel="Share of the test pixels, %")
    accuracy.legend(frameon=False)
    figure.savefig(file, format="png", dpi=100)
