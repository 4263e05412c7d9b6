"""The rows of the model zoo: how each is run, and the figures published for it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unpoolx.api.config import compose
from unpoolx.engine.build import Config, resolved
from unpoolx.engine.resuming import changes_to_result

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "results" / "runs"


@dataclass(frozen=True)
class ZooRow:
    section: str
    title: str
    command: str  # the overrides of train, or of compare if they name decoders
    published: dict[str, float] = field(default_factory=dict)
    ships: bool = False

    @property
    def overrides(self) -> list[str]:
        return self.command.split()

    @property
    def compares(self) -> bool:
        return "decoders=" in self.command

    @property
    def pictures(self) -> tuple[str, ...]:
        """Kept beside the result. They show a model's outputs, never a data set's images."""
        if self.compares:
            return ("outputs", "scores")
        return ("view_interpolation", "class_interpolation") if self.section == "generator" else ()

    def config(self) -> Config:
        return resolved(compose("compare" if self.compares else "train", self.overrides))

    def departures(self, saved: Config) -> list[str]:
        """How a run's config differs from this row's, but for where its files lay."""
        own = self.config()
        if self.compares:  # against the first decoder and seed, or whichever this run has
            own |= {"decoder": saved["decoder"], "seed": saved["seed"]}
            own = {key: own[key] for key in saved}
        if own["model"].get("pretrained") and saved["model"].get("pretrained"):
            own["model"]["pretrained"] = saved["model"]["pretrained"]
        return changes_to_result(saved, own)


def read_result(name: str) -> dict[str, Any] | None:
    file = RESULTS / f"{name}.json"
    return json.loads(file.read_text("utf-8")) if file.exists() else None


ROWS = {
    "enet_camvid": ZooRow(
        "camvid",
        "ENet",
        "experiment=own_enet_camvid",
        {"class_accuracy": 0.683, "miou": 0.513},
        ships=True,
    ),
    "segnet_basic_camvid": ZooRow(
        "camvid",
        "SegNet-Basic",
        "experiment=own_segnet_basic_camvid",
        {"global_accuracy": 0.827, "class_accuracy": 0.620, "miou": 0.477, "boundary_f1": 0.358},
        ships=True,
    ),
    "segnet_camvid_partial": ZooRow(
        "camvid", "SegNet, partial run", "experiment=own_segnet_camvid_partial"
    ),
    "deconvnet_camvid_partial": ZooRow(
        "camvid", "DeconvNet, partial run", "experiment=own_deconvnet_camvid_partial"
    ),
    "decoders_camvid": ZooRow(
        "decoders",
        "SegNet-Basic on CamVid",
        "experiment=own_decoders_camvid decoders=[switch,zero,transpose,nearest,bilinear] "
        "seeds=[0,1,2]",
    ),
    **{
        f"swwae_pool{pool}": ZooRow(
            "what_where",
            f"{pool}x{pool}",
            f"experiment=swwae_mnist_reconstruction model.pool={pool} "
            "decoders=[switch,zero,nearest,transpose] seeds=[0,1,2]",
        )
        for pool in (2, 4, 8, 16)
    },
    **{
        f"swwae_{labels}_{recipe}": ZooRow(
            "labels",
            f"{labels} labels, {title}",
            f"experiment=swwae_mnist_{recipe} task.labels={labels}",
        )
        for labels in (100, 1000)
        for recipe, title in (("semi", "with reconstruction"), ("labels_alone", "alone"))
    },
    **{
        f"cntk_maps{maps}_pool{pool}": ZooRow(
            "cntk",
            f"{maps} map{'s' * (maps > 1)}, pool {pool}",
            f"experiment=conv_autoencoder_mnist model.maps={maps} model.pool={pool}",
            {"rmse": rmse},
        )
        for maps, pool, rmse in ((1, 4, 0.223), (3, 4, 0.196), (1, 2, 0.131))
    },
    "generator_coil20": ZooRow("generator", "COIL-20", "model=generator data=coil20"),
    "generator_toy_chairs": ZooRow("generator", "Generated chairs", "model=generator"),
}
