"""Segmentation, reconstruction and generation: each its loss, metrics and pictures."""

import importlib
from collections.abc import Callable
from typing import Any

from unpoolx.checks import check_choice
from unpoolx.data.source import Source
from unpoolx.errors import UserError
from unpoolx.registry import keywords_of
from unpoolx.tasks.task import Task

NAMES = ("segmentation", "reconstruction", "generation")


def lookup(name: str) -> Callable[..., Task]:
    """The class that ``tasks/NAME.py`` names as ``TASK``."""
    check_choice("task", name, NAMES)
    return importlib.import_module(f"{__name__}.{name}").TASK


def create(name: str, source: Source, **options: Any) -> Task:
    """The options are the keys of the task's config."""
    task_class = lookup(name)
    if name not in source.tasks:
        raise UserError(
            f"This model does {name}, but data={source.name} is for {' or '.join(source.tasks)}. "
            "Choose another model, or leave out data= for the model's built-in set."
        )
    for key in options:
        check_choice(f"{name} option", key, keywords_of(task_class, skip=1))  # the source
    return task_class(source, **options)
