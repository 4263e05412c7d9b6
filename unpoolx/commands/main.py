"""The entry point of every command: Hydra composes the config, and mistakes end in a message."""

import argparse
import functools
import io
import os
import shlex
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from unpoolx.api.config import own_hydra
from unpoolx.api.failures import explain
from unpoolx.commands.overrides import prepare
from unpoolx.engine.allocator import bound_plan_caches, import_for_good, keep_heap_pages
from unpoolx.errors import unknown_choice
from unpoolx.settings import check_limits

COMMANDS = {
    "train": "train a model, or resume a run",
    "eval": "score a checkpoint",
    "table": "set the scores that eval wrote side by side",
    "compare": "train several models or decoders over seeds or folds, and tabulate them",
    "reproduce": "list the model zoo's rows, or run one and set its result beside ours",
    "predict": "segment images, stacks, maps and videos, or reconstruct images",
    "render": "draw a generator's object from one view, or as a turntable",
    "export": "write a model as ONNX, or as a torch.export program",
    "import": "turn the Torch7 model that ENet's authors released into a checkpoint",
    "check-data": "check a segmentation data set, and count its classes",
    "visualize": "project a layer's strongest activations back to pixels",
}


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help"):
        print("Usage: unpoolx COMMAND key=value ...    (COMMAND --help lists its keys)\n")
        print("\n".join(f"  {command:<12}{summary}" for command, summary in COMMANDS.items()))
    elif name in COMMANDS:
        run_command(name, arguments)
    else:
        sys.exit(f"Error: {unknown_choice('command', name, COMMANDS)}")


def run_command(name: str, arguments: list[str] | None = None, **hooks: object) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    module, argv = name.replace("-", "_"), sys.argv
    os.environ["HYDRA_FULL_ERROR"] = "1"  # hands exceptions to us, where Hydra would print them
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name must not end a run in an ASCII log
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.version_info >= (3, 14):  # it checks each help text, and one of Hydra 1.3's is no string
        argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    overrides = arguments
    try:
        if name == "reproduce":  # it has no config of its own, and runs train or compare
            import_for_good("unpoolx.commands.reproduce").main(arguments)
            return
        overrides = prepare(module, arguments)
        sys.argv = [argv[0], *overrides]
        job = functools.update_wrapper(functools.partial(_job, module, hooks), _job)
        with own_hydra(module, overrides, _config_dir(arguments)) as config_name:
            hydra.main("pkg://unpoolx.configs", config_name, version_base="1.3")(job)()
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
    except Exception as error:
        sys.exit(_message(error, module, overrides))
    finally:
        sys.argv = argv


def _config_dir(arguments: list[str]) -> str | None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd")
    flags = [each for each in arguments if each != "-c"]  # Hydra's --cfg, not a short -cd
    return parser.parse_known_args(flags)[0].config_dir


def _job(module: str, hooks: dict[str, object], config: DictConfig) -> object:
    keep_heap_pages()
    bound_plan_caches()
    try:
        check_limits(config, module)
        return import_for_good(f"unpoolx.commands.{module}").run(config, **hooks)
    except Exception as error:
        message = _message(error, module, [])
        if HydraConfig.get().mode != RunMode.MULTIRUN:
            sys.exit(message)
        print(message, file=sys.stderr)
        raise  # Hydra runs the sweep's other jobs, and fails at the end


def _message(error: Exception, command: str, overrides: list[str]) -> str:
    message = explain(error, command, overrides)
    if message is None or os.environ.get("UNPOOLX_TRACEBACK"):
        raise error
    return f"Error: {message}"


def command_line(name: str, *arguments: str) -> str:
    """A command to paste into a shell, in the form that the user started this one with."""
    script = Path(sys.argv[0])
    if script.name in ("train.py", "eval.py") and name in ("train", "eval"):
        return shlex.join(["python", str(script.with_name(f"{name}.py")), *arguments])
    start = ["unpoolx"] if script.stem == "unpoolx" else ["python", "-m", "unpoolx"]
    return shlex.join([*start, name, *arguments])
