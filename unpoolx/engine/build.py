"""From a config to the task and the model that it describes."""

from typing import Any, cast

import torch
from omegaconf import DictConfig, OmegaConf, open_dict

from unpoolx import data, models, registry, tasks
from unpoolx.data.formats.bands import RGB
from unpoolx.engine import batch_norm
from unpoolx.engine.distributed import DistributedContext
from unpoolx.engine.interpolation import map_text
from unpoolx.errors import UserError
from unpoolx.models.adapter import needed_adapter
from unpoolx.models.registry import Model, add_adapter, has_users_parts
from unpoolx.tasks.task import Task

Config = dict[str, Any]

MAX_SEED = 2**63
DEFAULT_DECODER = "switch"


def arguments(section: Config) -> Config:
    return {key: value for key, value in section.items() if key != "name"}


def resolved(config: DictConfig) -> Config:
    plain = cast(Config, OmegaConf.to_container(config, resolve=True))
    for section in ("trainer", "optim", "schedule", "task"):
        refuse_interpolations(section, plain.get(section))
    return plain


def refuse_interpolations(section: str, values: object) -> None:
    """OmegaConf checks the types of these settings, and would resolve stored text as it did so."""

    def check(text: str) -> None:
        if "${" in text:
            raise UserError(f"No key of {section} can be the text {text!r}.")

    map_text(check, values)


def merged(config: DictConfig, *changes: Config | DictConfig) -> DictConfig:
    result = config.copy()
    with open_dict(result):
        result.merge_with(*changes)
    return result


def require_seed(seed: object) -> None:
    if type(seed) is not int or not 0 <= seed < MAX_SEED:
        raise UserError(f"seed must be a whole number from 0 to 2^63 - 1, not {seed!r}.")


def build_task(config: Config, data_arguments: Config | None = None) -> Task:
    """`data_arguments` replace the config's: a resumed run keeps what its source once decided."""
    source = data.create(config["data"]["name"], **(data_arguments or arguments(config["data"])))
    return tasks.create(config["task"]["name"], source, **arguments(config["task"]))


def build_model(config: Config, task: Task) -> Model:
    require_seed(config["seed"])
    torch.manual_seed(config["seed"])
    name, decoder = config["model"]["name"], config["decoder"]
    taken = registry.keywords("model", name)
    chosen = {"decoder": decoder if arguments(decoder) else decoder["name"]}
    from_data = task.model_arguments()
    if "**" not in taken or "num_classes" in taken:  # or else it hands them all to another model
        known = {*taken, "band_statistics"}  # which `create` takes for any model
        from_data = {key: value for key, value in from_data.items() if key in known}
        if "decoder" not in taken and chosen["decoder"] == DEFAULT_DECODER:
            chosen = {}
        elif "decoder" not in taken and "**" not in taken:
            raise UserError(
                f"{name} takes no decoder argument, so it cannot use {decoder['name']}."
            )
    model = models.create(name, **chosen | arguments(config["model"]) | from_data)
    if model.task != config["task"]["name"]:
        raise UserError(f"{model.name} does {model.task}. Leave out task=.")
    if model.task == "segmentation" and has_users_parts(model):
        bands = getattr(task.source, "bands", None) or RGB
        add_adapter(model, needed_adapter(model, bands.channels))
    return model


def place(model: Model, world: DistributedContext, channels_last: bool) -> None:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model.to(world.device, memory_format=layout)  # type: ignore[call-overload]
    if world.size > 1 and world.device.type == "cuda":
        batch_norm.synchronise(model)
