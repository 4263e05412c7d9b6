"""unpoolx import"""

from omegaconf import DictConfig

from unpoolx.checkpoints import checkpoint
from unpoolx.data.roots import absolute
from unpoolx.errors import UserError
from unpoolx.files import Author
from unpoolx.importing import enet

AUTHOR = Author("import")


def run(config: DictConfig) -> None:
    if not config.source:
        raise UserError(f"Say what to import: source=FILE, which is {enet.WANTED}.")
    out = absolute(config.out or "")
    if out.is_dir() or out.suffix.lower() != ".pt":
        raise UserError(f"out={config.out} must name a .pt file.")
    AUTHOR.require_replaceable(out)
    converted = enet.convert(absolute(config.source))
    checkpoint.write(out, converted, AUTHOR.replacing)
    classes = len(converted["data"]["class_names"])
    print(f"Wrote {out}: ENet, with Cityscapes' {classes} classes.\n{converted['terms']}")
