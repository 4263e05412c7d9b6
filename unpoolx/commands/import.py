"""unpoolx import"""

from contextlib import suppress
from pathlib import Path

from omegaconf import DictConfig

from unpoolx.data.roots import absolute
from unpoolx.engine import checkpoint
from unpoolx.errors import UserError
from unpoolx.importing import enet


def run(config: DictConfig) -> None:
    if not config.source:
        raise UserError(f"Say what to import: source=FILE, which is {enet.WANTED}.")
    out = absolute(config.out or "")
    if out.is_dir() or out.suffix.lower() != ".pt":
        raise UserError(f"out={config.out} must name a .pt file.")
    converted = enet.convert(absolute(config.source))
    if out.exists() and not _is_earlier_import(out):
        raise UserError(f"{out} holds something else, and is left as it is. Name another out=.")
    checkpoint.write(out, converted)
    classes = len(converted["data"]["class_names"])
    print(f"Wrote {out}: ENet, with Cityscapes' {classes} classes.\n{converted['terms']}")


def _is_earlier_import(path: Path) -> bool:
    with suppress(UserError):
        return enet.is_imported(checkpoint.read(path))
    return False
