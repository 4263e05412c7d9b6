"""Composes a command's config with Hydra, from YAML files, registered parts and a stored run."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import resources
from numbers import Number
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from hydra.core.utils import setup_globals
from omegaconf import MISSING, DictConfig, OmegaConf

from unpoolx import registry
from unpoolx.engine import run_folder
from unpoolx.engine.interpolation import escape, map_text
from unpoolx.errors import UserError
from unpoolx.recipe_names import SHORT_FORMS, aliases
from unpoolx.settings import flatten

PART_GROUPS = ("model", "decoder", "data")
BUILT_IN_DATA = {"reconstruction": "digits", "generation": "toy_chairs"}
LOSS_ARGUMENTS = "loss_arguments"  # task.loss.KEY waits here, as task.loss is a name by then
OUR_RECIPES = ("own_", "small_set", "swwae_")
PER_MODEL = "experiment/per_model"
RESUMED = "resumed"  # the name under which Hydra finds a resumed run's config


def groups() -> set[str]:
    return {each.name for each in resources.files("unpoolx.configs").iterdir() if each.is_dir()}


def full_recipe_names() -> dict[str, str]:
    """By each recipe's file name, the name that says whose it is."""
    files = resources.files("unpoolx.configs").joinpath("experiment").iterdir()
    names = [each.name.removesuffix(".yaml") for each in files if each.is_file()]
    prefixes = {name: "own_" if name.startswith(OUR_RECIPES) else "paper_" for name in names}
    return {name: prefix + name.removeprefix(prefix) for name, prefix in prefixes.items()}


def experiment_aliases() -> dict[str, str]:
    prefixed = {full: name for name, full in full_recipe_names().items() if full != name}
    return prefixed | aliases("paper_")


def recipe_of(overrides: list[str]) -> str | None:
    """The full name of what experiment= chose."""
    name = _given(overrides).get("experiment", "null").strip("'\"")
    name = experiment_aliases().get(name, name)
    return None if name == "null" else full_recipe_names().get(name, name)


def compose(command: str, overrides: list[str], config_dir: str | None = None) -> DictConfig:
    with (
        own_hydra(command, overrides, config_dir) as name,
        hydra.initialize_config_module("unpoolx.configs", version_base="1.3"),
    ):
        return hydra.compose(name, overrides)


@contextmanager
def own_hydra(command: str, overrides: list[str], config_dir: str | None) -> Iterator[str]:
    """A Hydra that knows the registered parts, and the name of the config that it is to compose.

    Hydra keeps its state in singletons. Those of a user's own Hydra app are set aside meanwhile.
    """
    options = dict(_options(overrides, config_dir))  # first, as a plugin may use Hydra too
    resumed = _stored_config(overrides) if is_resumed(command, overrides) else None
    Plugins.instance()  # launchers store their configs when they are first found
    theirs, stored = Singleton._instances, ConfigStore.instance().repo
    Singleton._instances = {
        kind: each
        for kind, each in theirs.items()
        if kind.__name__ in ("Plugins", "SourcesRegistry")
    }
    try:
        store = ConfigStore.instance()
        store.repo = {key: stored[key] for key in ("hydra", "_dummy_empty_config_.yaml")}
        for (group, name), node in options.items():
            store.store(name, node, group, package="_global_")
        if resumed is not None:
            store.store(RESUMED, OmegaConf.merge({"defaults": ["command", "_self_"]}, resumed))
        yield command if resumed is None else RESUMED
    finally:
        Singleton._instances = theirs


def _options(overrides: list[str], config_dir: str | None) -> Iterator[tuple[tuple[str, str], Any]]:
    """An option of its group for each recipe's alias, and registered part without a YAML file."""
    folders = [resources.files("unpoolx.configs"), *([Path(config_dir)] if config_dir else [])]
    for alias, name in experiment_aliases().items():
        # Storing them all would slow every call. A user's own recipe may build on a short form.
        if alias in SHORT_FORMS or any(alias in each for each in overrides):
            yield ("experiment", alias), {"defaults": [name]}
            for file in (folders[0] / PER_MODEL).iterdir():  # looked up by the name as typed
                if (stem := file.name.removesuffix(".yaml")).startswith(f"{name}_"):
                    yield (PER_MODEL, alias + stem.removeprefix(name)), {"defaults": [stem]}
    for group in PART_GROUPS:

        def lacks_file(name: str, group: str = group) -> bool:
            return not any((each / group / f"{name}.yaml").is_file() for each in folders)

        # The built-in parts take seconds to import, which --help and --cfg can do without.
        chosen = [
            name for name in _given(overrides).get(group, "").split(",") if name.isidentifier()
        ]
        for name in filter(lacks_file, registry.names(group, any(map(lacks_file, chosen)))):
            yield (group, name), _option(group, name)


def _option(group: str, name: str) -> dict[str, Any]:
    """What its file would hold: the part's keyword arguments, as keys."""
    taken = registry.keywords(group, name)
    keys = map_text(escape, registry.plain_defaults(taken))
    keys |= dict.fromkeys(registry.required(taken), MISSING)
    choices = {}
    if group == "model":
        keys.pop("num_classes", None)
        if keys.get("decoder") in (None, MISSING, *registry.names("decoder")):
            choices["decoder"] = keys.pop("decoder", None)
        task = getattr(registry.lookup(group, name), "task", None)
        if task in BUILT_IN_DATA:
            choices |= {"task": task, "data": BUILT_IN_DATA[task]}
    own = [
        {f"override /{key}": each} for key, each in choices.items() if each not in (None, MISSING)
    ]
    keys.pop("name", None)
    return {"defaults": ["_self_", *own], group: {"name": name} | keys}


def is_resumed(command: str, overrides: list[str]) -> bool:
    return command == "train" and _given(overrides).get("resume", "null") != "null"


def _stored_config(overrides: list[str]) -> DictConfig:
    given = _given(overrides)
    if given.get("run_dir", "null") != "null":
        raise UserError("A resumed run goes on in its own folder: leave out run_dir=.")
    resume = OverridesParser.create().parse_override(f"resume={given['resume']}")
    if resume.is_sweep_override():
        raise UserError("Each run brings its own config, so give resume= one folder a command.")
    setup_globals()
    path = OmegaConf.create({"path": str(resume.value())}).path
    config = run_folder.read_config(run_folder.find_run(path))
    absent = object()
    new = [
        key
        for key in given
        if re.fullmatch(r"\w+\.\w+", key)
        and OmegaConf.select(config, key, default=absent, throw_on_resolution_failure=False)
        is absent
    ]
    if new:  # keys of a later release than the run's
        from unpoolx.checkpoints.old_runs import defaults

        known = defaults(dict(config))  # type: ignore[arg-type]
        for key in known.keys() & new:
            OmegaConf.update(config, key, known[key])
    return config


def _given(overrides: list[str]) -> dict[str, str]:
    return {key: value for key, _, value in (each.partition("=") for each in overrides)}


def typed_keys(overrides: list[str]) -> set[str]:
    """The keys that the user set."""
    return {key.lstrip("+") for key in _given(overrides)}


def adapt(command: str, overrides: list[str]) -> list[str]:
    """Let the user set the keys that Hydra cannot know of."""
    if command == "eval":  # these change the checkpoint's settings
        return [re.sub(r"^(data|task)\.", r"++\g<0>", each) for each in overrides]
    loss_key = r"^\+*((first_stage\.)*task\.)loss\.(?=[^\W\d])"
    return [re.sub(loss_key, rf"++\1{LOSS_ARGUMENTS}.", each) for each in overrides]


def as_overrides(keys: Mapping[str, Any]) -> list[str]:
    """Python's keyword arguments in Hydra's syntax."""
    overrides = []
    for key, value in flatten(keys):
        root, _, rest = key.partition(".")
        if root in groups() and rest == "name":
            key = root
        elif root in (*groups(), "first_stage") and rest:
            key = f"++{key}"  # what takes the section refuses a key that it does not know
        is_option = key in groups() and isinstance(value, str) and re.fullmatch(r"[\w-]+", value)
        overrides.append(f"{key}={value if is_option else _literal(key, value)}")
    return overrides


def _literal(key: str, value: Any) -> str:
    if hasattr(value, "tolist"):  # NumPy's and torch's numbers
        value = value.tolist()
    if value is None or isinstance(value, Number):
        return "null" if value is None else str(value)
    if isinstance(value, str | os.PathLike):
        return quote(escape(os.fspath(value)))
    if isinstance(value, list | tuple | range):
        return f"[{','.join(_literal(key, each) for each in value)}]"
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{name}:{_literal(key, each)}' for name, each in value.items())}}}"
    raise UserError(
        f"{key.lstrip('+')} must be a name, a path or a plain value, as a run stores it, not a "
        f"{type(value).__name__}. unpoolx.register gives a part of your own a name."
    )


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
