"""unpoolx predict"""

from omegaconf import DictConfig

from unpoolx.api.prediction import write_predictions
from unpoolx.engine.build import resolved


def run(config: DictConfig) -> None:
    write_predictions(resolved(config))
