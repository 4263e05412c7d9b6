"""What a call from Python needs that a command does not."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from unpoolx.api.config import adapt, as_overrides, compose, quote
from unpoolx.api.failures import explain
from unpoolx.errors import UserError
from unpoolx.settings import check_limits


@contextmanager
def library_call(
    command: str, keys: dict[str, Any], config_dir: str | os.PathLike[str] | None = None
) -> Iterator[tuple[DictConfig, list[str]]]:
    """The config and its overrides. The call has torch's defaults; the caller keeps its own."""
    overrides = adapt(command, as_overrides(keys))
    folder = config_dir and str(Path(config_dir).expanduser().absolute())
    if folder:
        overrides.append(f"hydra.searchpath=[{quote(f'file://{folder}')}]")
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng(gpus, device_type="cuda"))
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            if torch.get_default_device().type != "cpu":  # only then: it slows every torch call
                stack.enter_context(torch.device("cpu"))
            for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
                stack.enter_context(torch.autocast(kind, enabled=False))
            if gpus:
                stack.callback(torch.cuda.set_device, torch.cuda.current_device())
            config = compose(command, overrides, folder or None)
            check_limits(config, command)
            yield config, overrides
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(explain(error, command, overrides)) from error
    except RuntimeError as error:  # it keeps its type, for callers that catch OutOfMemoryError
        if advice := explain(error, command, overrides):
            error.args = (f"{error}\n{advice}",)
        raise
