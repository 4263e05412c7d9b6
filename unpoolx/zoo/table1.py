"""Table 1 of the SegNet paper (arXiv 1511.00561): its test scores, and what it concludes."""

from typing import NamedTuple

SCORES = ("global_accuracy", "class_accuracy", "miou", "boundary_f1")


class Network(NamedTuple):
    title: str
    percentages: tuple[float, float, float, float]  # of SCORES, with median frequency balancing

    @property
    def published(self) -> dict[str, float]:
        return {score: each / 100 for score, each in zip(SCORES, self.percentages, strict=True)}


class Finding(NamedTuple):
    claim: str
    score: str
    pairs: tuple[tuple[str, str], ...]  # the network that should lead, and its counterpart


NETWORKS = {  # by model config
    "segnet_basic_bilinear": Network("Bilinear-Interpolation", (77.9, 61.1, 43.3, 20.83)),
    "segnet_basic": Network("SegNet-Basic", (82.7, 62.0, 47.7, 35.78)),
    "segnet_basic_encoder_addition": Network(
        "SegNet-Basic-EncoderAddition", (83.4, 63.6, 48.5, 35.92)
    ),
    "segnet_basic_single_channel_decoder": Network(
        "SegNet-Basic-SingleChannelDecoder", (81.2, 60.7, 46.1, 31.62)
    ),
    "fcn_basic": Network("FCN-Basic", (81.7, 62.4, 47.3, 38.11)),
    "fcn_basic_no_addition": Network("FCN-Basic-NoAddition", (80.5, 58.6, 44.1, 31.96)),
    "fcn_basic_no_dim_reduction": Network("FCN-Basic-NoDimReduction", (84.1, 63.4, 50.1, 37.37)),
    "fcn_basic_no_addition_no_dim_reduction": Network(
        "FCN-Basic-NoAddition-NoDimReduction", (80.5, 61.6, 45.9, 30.47)
    ),
}
_SKIPS = (
    ("segnet_basic_encoder_addition", "segnet_basic"),
    ("fcn_basic", "fcn_basic_no_addition"),
    ("fcn_basic_no_dim_reduction", "fcn_basic_no_addition_no_dim_reduction"),
)
# Against fixed interpolation, and against a learned one with about as many parameters.
_SWITCHES = (
    ("segnet_basic", "segnet_basic_bilinear"),
    ("segnet_basic", "fcn_basic_no_addition_no_dim_reduction"),
    ("segnet_basic_single_channel_decoder", "fcn_basic_no_addition"),
)
FINDINGS = (
    Finding("Skips help", "miou", _SKIPS),
    Finding("Switches beat interpolation", "miou", _SWITCHES),
    Finding("Switches help boundaries", "boundary_f1", _SWITCHES),
)
