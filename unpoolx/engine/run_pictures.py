"""What a finished run leaves to look at: its learning curves, and a sheet of its predictions."""

import json
import warnings
from pathlib import Path

from unpoolx.data.images import to_pil_image
from unpoolx.engine.evaluation import Evaluator
from unpoolx.engine.run_folder import BEST, METRICS
from unpoolx.files import Author

AUTHOR = Author("train")
CURVES, SHEET = "curves.png", "predictions.png"


def require_room(folder: Path) -> None:
    AUTHOR.require_replaceable(folder / CURVES, folder / SHEET)


def write(folder: Path, evaluator: Evaluator) -> None:
    _write_curves(folder)
    sheet, *_ = evaluator.pictures(evaluator.load(folder / BEST), "val").values()
    with AUTHOR.replacing(folder / SHEET) as file:
        to_pil_image(sheet).save(file, "PNG")


def _write_curves(folder: Path) -> None:
    from matplotlib.figure import Figure  # slow to import

    metrics = json.loads((folder / METRICS).read_bytes())
    history, monitor, best = metrics["history"], metrics["monitor"], metrics["best"]
    steps = [entry["step"] for entry in history]
    figure = Figure(figsize=(9, 3.5))
    loss, score = figure.subplots(1, 2, gridspec_kw={"left": 0.08, "right": 0.98, "bottom": 0.15})
    for axes, key, title in (
        (loss, "train_loss", "Mean training loss"),
        (score, monitor, f"Validation {monitor}"),
    ):
        axes.plot(steps, [entry[key] for entry in history], ".-")
        axes.set_title(title, parse_math=False)
        axes.set_xlabel("Step")
    score.plot(best["step"], best[monitor], "o", label=BEST)
    score.legend(frameon=False)
    with AUTHOR.replacing(folder / CURVES) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # of a monitored class's name
        figure.savefig(file, format="png", dpi=100)
