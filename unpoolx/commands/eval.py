"""unpoolx eval"""

from omegaconf import DictConfig

from unpoolx.api.evaluation import score
from unpoolx.commands.overrides import job_overrides


def run(config: DictConfig) -> None:
    score(config, job_overrides(), show=print)
