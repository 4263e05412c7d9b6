"""What the training loop asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.utils.data import default_collate

from unpoolx.data.source import Source

Tensors = dict[str, Tensor]  # a sample, a batch, loss terms or a metric state
Scores = dict[str, Any]  # plain JSON values; top-level floats become TensorBoard curves

EACH = "each "  # begins the name of a statistic that has a row for each sample, and is not added up


class Task(ABC):
    """A kind of problem: its samples, loss, scores and pictures. It pickles, for loader workers.

    Losses and metric states are sums, never means, so that they add up exactly over accumulated
    batches and over ranks. The constructor takes the source and the keys of the task's config, and
    must not read the training split: evaluation may have none.
    """

    monitor: str  # the validation score that chooses best.pt
    higher_is_better: ClassVar[bool]
    scores_images = False  # whether `metric_state` has each sample's own too, under `EACH`
    crops_at_random = False  # so that an epoch shows only a part of each image

    def __init__(self, source: Source) -> None:
        self.source = source

    @abstractmethod
    def model_arguments(self) -> dict[str, Any]:
        """The model's arguments that the data decides, such as the number of classes."""

    def keep_model_arguments(self, arguments: dict[str, Any]) -> None:  # noqa: B027
        """Go on with those that a resumed model has, rather than work them out again."""

    def prepare_training(self) -> None:  # noqa: B027
        """Work out what only training needs, such as class weights."""

    def check_targets(self) -> None:  # noqa: B027
        """Refuse settings under which a part of the labels would never reach the loss."""

    def rehearse(self, model: nn.Module, place: Callable[[Tensors], Tensors]) -> None:  # noqa: B027
        """Refuse a user's model that would fail later. `place` moves a batch to its device."""

    def training_size(self) -> int:
        return len(self.source.split("train"))

    @abstractmethod
    def training_sample(self, index: int, step: int) -> Tensors:
        """An augmented sample. Draw from torch's generator only: the loader seeds it for each."""

    @abstractmethod
    def evaluation_sample(self, split: str, index: int) -> Tensors: ...

    def collate(self, samples: list[Tensors]) -> Tensors:
        return default_collate(samples)

    @abstractmethod
    def counts(self, batch: Tensors) -> dict[str, float]:
        """For each loss term, this batch's share of what the term is averaged over.

        All are 0 if the batch has nothing to learn from.
        """

    @abstractmethod
    def losses(self, model: nn.Module, batch: Tensors) -> Tensors:
        """The weighted loss terms, each summed over the batch. Call `model` once: it may be DDP."""

    @abstractmethod
    def metric_state(self, model: nn.Module, batch: Tensors) -> Tensors:
        """Statistics of one evaluation batch, which are added up over a split."""

    def summed(self, each: Tensors) -> Tensors:
        """The metric state of statistics that have a value for each sample."""
        own = {EACH + name: values for name, values in each.items() if self.scores_images}
        return {name: values.sum() for name, values in each.items()} | own

    @abstractmethod
    def scores(self, state: Tensors) -> Scores: ...

    def report(self, scores: Scores) -> str:
        """The scores as text for the terminal."""
        return "\n".join(
            f"{name}: {value:.5g}" for name, value in scores.items() if isinstance(value, float)
        )

    def excerpt(self, sample: Tensors) -> Tensors:
        """What pictures show of an evaluation sample: of bounded size, however large that is."""
        return sample

    @abstractmethod
    def pictures(self, model: nn.Module, batch: Tensors) -> Tensors:
        """Named RGB pictures (uint8, 3 x H x W) of what the model does with an evaluation batch."""

    @abstractmethod
    def references(self, batch: Tensors) -> Tensors:
        """Named batches of images (N x C x H x W) that belong beside `outputs`, as the truth."""

    @abstractmethod
    def outputs(self, model: nn.Module, batch: Tensors) -> Tensor:
        """The model's answers to an evaluation batch, as images: uint8, or float in [0, 1]."""
