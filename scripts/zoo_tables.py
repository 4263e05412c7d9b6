"""The model zoo's tables, from the rows' records."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from omegaconf import DictConfig
from scipy.stats import spearmanr

from unpoolx.api.config import full_recipe_names
from unpoolx.comparison.costs import Costs
from unpoolx.comparison.intervals import margin
from unpoolx.comparison.markup import markdown_table
from unpoolx.comparison.records import RECORD
from unpoolx.comparison.table import Row, as_cells, label, rates_at_an_edge, shown, title, verdict
from unpoolx.engine.build import merged
from unpoolx.zoo import records, study
from unpoolx.zoo.records import NOT_RUN, Entry, Result, minutes, published, read_result, rows_of
from unpoolx.zoo.rows import ROWS, ZooRow
from unpoolx.zoo.table1 import FINDINGS, NETWORKS, SCORES

ROOT = Path(__file__).resolve().parents[1]
SEGMENTATION = ("global_accuracy", "class_accuracy", "miou", "boundary_f1")
BASELINES = {"nearest_view_mse": "MSE of the nearest view"}
REFERENCE = "switch"
Rows = dict[str, Row]


def cell(row: ZooRow, result: Result | None, score: str) -> str:
    style = "mse" if score in BASELINES else score
    ours = NOT_RUN if result is None else shown(style, result["scores"][score])
    return f"{ours} ({published(row, score)})" if score in row.published else ours


def score_table(rows: list[Entry], *scores: str) -> str:
    body = [
        [row.title, f"`{name}`", *(cell(row, result, score) for score in scores)]
        for name, row, result in rows
    ]
    titles = [BASELINES.get(score) or label(score) for score in scores]
    return markdown_table(["", "Name", *titles], body)


def camvid_lines(rows: list[Entry], *scores: str) -> Iterator[list[str]]:
    for name, row, result in rows:
        about = [
            "**the paper's**" if row.by_paper else "ours",
            f"**{row.pretraining}**" if row.pretraining else "none",
            f"`{name}`{' (ships)' * row.ships}",
        ]
        title = f"{row.title}, sampling" if row.samples else row.title
        yield [title, *about, *(cell(row, result, score) for score in scores)]
        if result and row.samples:
            figures = (shown(score, result["weight_averaging"][score]) for score in scores)
            yield [f"{row.title}, weight averaging", *about, *figures]


def camvid_table(rows: list[Entry], *scores: str) -> str:
    header = ["Network", "Recipe", "Pretraining", "Name", *map(label, scores)]
    return markdown_table(header, list(camvid_lines(rows, *scores)))


def headline_table() -> str:
    body = [
        [row.title, f"`{name}`", row.pretraining or "none", cell(row, result, "miou")]
        for name, row, result in rows_of("camvid")
        if result
    ]
    return markdown_table(["Network", "Recipe", "Pretraining", label("miou")], body)


def labels_table() -> str:
    """Each condition's error, and how far it is above the what-where autoencoder's."""
    if not (result := read_result("swwae_labels")):
        return "Not run."
    errors = {name: 100 * np.array(of["error_rate"]) for name, of in result["conditions"].items()}
    body = []
    for name in sorted(errors, key=lambda name: int(name.partition("_")[0])):
        labels, _, title = name.partition("_")
        own, above = errors[name], errors[name] - errors[f"{labels}_what_where"]
        mean, half = above.mean(), margin(above[:, None])
        gap = f"{mean:+.2f} ({mean - half:.2f} to {mean + half:.2f})" * (title != "what_where")
        error = f"{own.mean():.2f} ± {own.std(ddof=1):.2f}"
        body.append([f"{int(labels):,}", study.title(name), error, gap])
    return markdown_table(["Labels", "", "Test error %", "Above what-where"], body)


def pictures(name: str) -> str:
    return ", ".join(
        f"[{kind.replace('_', ' ')}](../results/runs/{name}_{kind}.png)"
        for kind in ROWS[name].pictures
        if (records.FOLDER / f"{name}_{kind}.png").exists()
    )


def run_table() -> str:
    body = []
    for name, row, result in rows_of():
        cells = [NOT_RUN, "", "", ""]
        if result:
            cells = [f"{result['steps']:,}", minutes(result), result["hardware"], result["commit"]]
        overrides = f"`{row.command}`" + (f", with {row.init} as `init=`" if row.init else "")
        body.append([f"`{name}`", overrides, *cells, pictures(name)])
    header = ["Name", "Overrides", "Steps", "Minutes", "Hardware", "Commit", "Pictures"]
    return markdown_table(header, body)


def unrun_recipes() -> str:
    rows = (row for name, row in ROWS.items() if read_result(name))
    run = " ".join(word for row in rows for word in (row.command, *row.conditions.values()))
    run += " experiment=small_set experiment=own_small_set_pretrained "  # by benchmark_baselines.py
    names = (full for name, full in full_recipe_names().items() if f"experiment={name} " not in run)
    return ", ".join(f"`{name}`" for name in sorted(names)) + "."


def compared(result: Result) -> list[Row]:
    return [Row(**row | {"costs": Costs(**row["costs"])}) for row in result["comparison"]["rows"]]


def difference(row: Row, reference: Row, score: str) -> str:
    """In points, with its interval; in bold if that leaves out zero."""
    if row is reference:
        return ""
    points = f"{100 * (row.mean(score) - reference.mean(score)):+.1f}"
    if not (ends := row.intervals.get(score, {}).get(reference.name)):
        return points
    low, high = (100 * end for end in ends)
    return f"{f'**{points}**' if low * high > 0 else points} ({low:.1f} to {high:.1f})"


def decoder_table(rows: list[Row], score: str) -> str:
    """With `score` and boundary F1, each beside its difference. The row's file has the others."""
    kept = (score, "boundary_f1", "boundary_f1_bounds")
    rows = [
        replace(each, scores={key: each.scores[key] for key in kept if key in each.scores})
        for each in rows
    ]
    (reference,) = (each for each in rows if each.name == REFERENCE)
    header, *body = as_cells(rows, [score])
    for each in kept[:2]:
        column = header.index(label(each)) + 1
        header.insert(column, f"Against {REFERENCE}")
        for cells, row in zip(body, rows, strict=True):
            cells.insert(column, difference(row, reference, each))
    return markdown_table(header, body)


def skip_control(rows: list[Row], score: str) -> Iterator[str]:
    """Whether unpooling beats interpolation once there are skips."""
    named = {row.name: row for row in rows}
    if {"switch_skip", "skip"} <= named.keys():
        gaps = (
            f"{difference(named['switch_skip'], named['skip'], each)} in {title(each)}"
            for each in (score, "boundary_f1")
        )
        yield f"Against `skip`, `switch_skip` is {' and '.join(gaps)}."


def stages(config: DictConfig) -> list[DictConfig]:
    """The config of each stage of a recipe, in the order of training."""
    if not config.get("first_stage"):
        return [config]
    return [*stages(merged(config, {"first_stage": None}, config.first_stage)), config]


def length(stage: DictConfig) -> str:
    height, width = stage.augment.crop
    crops = f"{stage.trainer.batch_size} crops of {height}x{width}"
    return f"{stage.trainer.max_steps:,} steps of {crops}"


def comparison(name: str, row: ZooRow, result: Result) -> str:
    rows, config = compared(result), DictConfig(result["config"])
    monitor = label(config.task.monitor).removesuffix(" %").replace("Mean", "mean")
    lengths = ", then ".join(map(length, stages(config)))
    rates = ", then ".join(f"{stage.optim.lr:g}" for stage in stages(config))
    sentences = [
        *skip_control(rows, row.score),
        f"`{name}` has width {config.model.width:g}, and {lengths}.",
        f"Its choices were made on validation {monitor}."
        if rows[0].search
        else f"All share the rate {rates}, with no search.",
        *rates_at_an_edge(rows),
        f"Timed on {result['timed_on']}. Pictures: {pictures(name)}.",
    ]
    return f"### {row.title}\n\n{decoder_table(rows, row.score)}\n\n{' '.join(sentences)}"


def decoder_tables() -> str:
    entries = rows_of("decoders")
    parts = [comparison(name, row, result) for name, row, result in entries if result]
    unrun = ", ".join(f"`{name}`" for name, _, result in entries if not result)
    return "\n\n".join(parts + [f"**Not run:** {unrun}."] * bool(unrun))


def answer_table() -> str:
    """`switch` against zero-fill and a transposed convolution, in each comparison of the three."""
    body: list[list[str]] = []
    for _, row, result in rows_of("decoders"):
        if not result:
            continue
        rows = {each.name.removeprefix("dense_"): each for each in compared(result)}
        for score in [row.score, "boundary_f1"] if row.data == "camvid" else [row.score]:
            own = shown(score, rows[REFERENCE].mean(score))
            gaps = (
                difference(rows[name], rows[REFERENCE], score) for name in ("zero", "transpose")
            )
            body.append([row.title, label(score), own, *gaps])
    return markdown_table(["", "Score", "`switch`", "`zero`", "Transposed convolution"], body)


def start_table() -> str:
    """Validation mIoU of each decoder of SegNet, by its start and its learning rate."""
    searches = {
        (row.name, start): {rate: shown("miou", score or 0) for rate, score in row.search}
        for start in ("identity", "random")
        if (result := read_result(f"decoders_camvid_segnet_{start}_start"))
        for row in compared(result)
    }
    rates = sorted({rate for search in searches.values() for rate in search})
    body = [[*key, *(each.get(rate, "") for rate in rates)] for key, each in searches.items()]
    header = ["Decoder", "Start", *(f"Rate {rate:g}" for rate in rates)]
    return markdown_table(header, body) if body else "Not run."


def precision_table() -> str:
    """Each seed's validation score, in float32 and again in bfloat16."""

    def seeds(runs: str, score: str) -> str:
        files = sorted((ROOT / "results" / "comparisons" / runs).glob(f"seed_*/{RECORD}"))
        scores = (json.loads(file.read_text("utf-8"))["validation"] for file in files)
        return ", ".join(shown(score, each) for each in scores) or NOT_RUN

    in_float32 = {
        "bfloat16_camvid_segnet": "decoders_camvid_segnet/switch",
        "bfloat16_crackforest_enet": "decoders_crackforest_enet/switch/lr_0.01",
    }
    body = []
    for name, runs in in_float32.items():
        score = ROWS[name].score
        cells = seeds(runs, score), seeds(f"{name}/switch", score)
        body.append([f"`{name}`", title(score), *cells])
    return markdown_table(["Name", "On validation", "float32", "bfloat16"], body)


def what_where_table() -> str:
    decoders = ["switch", "zero", "nearest", "transpose"]
    body = []
    for name, row, result in rows_of("what_where"):
        cells = {each.decoder: each.cell("mse") for each in compared(result)} if result else {}
        errors = [cells.get(each, NOT_RUN) for each in decoders]
        body.append([row.title, f"`{name}`", *errors, pictures(name)])
    return markdown_table(["Pool", "Name", *decoders, "Pictures"], body)


def generator_table() -> str:
    if not (result := read_result("decoders_furniture")):
        return "Not run."
    scores, rows = ("mse", "grid_mse", "mask_iou"), compared(result)
    body = [[row.name, *map(row.cell, scores)] for row in rows]
    table = markdown_table(["Decoder", *map(label, scores)], body)
    return f"{table}\n\n{verdict(rows, 'mse', False)} {verdict(rows, 'grid_mse', False)}"


def scores_table(rows: Rows) -> str:
    def cell(name: str, score: str) -> str:
        return f"{rows[name].cell(score)} ({shown(score, NETWORKS[name].published[score])})"

    def rank_correlation(score: str) -> str:
        pairs = [(rows[name].mean(score), each.published[score]) for name, each in NETWORKS.items()]
        return f"{spearmanr(pairs).statistic:.2f}"

    body = [[NETWORKS[name].title, *(cell(name, score) for score in SCORES)] for name in NETWORKS]
    body.append(["Spearman's rank correlation", *map(rank_correlation, SCORES)])
    return markdown_table(["Network", *map(label, SCORES)], body)


def finding_verdict(row: Row, other: Row, score: str) -> str:
    if not (ends := row.intervals.get(score, {}).get(other.name)):
        return "no interval"
    return "holds" if ends[0] > 0 else "reversed" if ends[1] < 0 else "unresolved"


def findings_table(rows: Rows) -> str:
    body = []
    for claim, score, pairs in FINDINGS:
        for one, other in pairs:
            gap = NETWORKS[one].published[score] - NETWORKS[other].published[score]
            pair = f"{NETWORKS[one].title} over {NETWORKS[other].title}"
            ours = (each(rows[one], rows[other], score) for each in (difference, finding_verdict))
            body.append([f"{claim} ({title(score)})", pair, f"{100 * gap:+.1f}", *ours])
    return markdown_table(["Finding", "Pair", "The paper's", "Ours", ""], body)


def table1_tables() -> str:
    parts = []
    for name, row, result in rows_of("table1"):
        if result:
            rows = {each.name: each for each in compared(result)}
            parts += [f"{row.title}, `{name}`:", scores_table(rows), findings_table(rows)]
        else:
            parts.append(f"**Not run:** {row.title}, `{name}`.")
    return "\n\n".join(parts)


BLOCKS: dict[str, Callable[[], str]] = {
    "headline": headline_table,
    "camvid": lambda: camvid_table(rows_of("camvid"), *SEGMENTATION),
    "labels": labels_table,
    "cntk": lambda: score_table(rows_of("cntk"), "rmse"),
    "generator": lambda: score_table(rows_of("generator"), "mse", "nearest_view_mse", "mask_iou"),
    "runs": run_table,
    "unrun": unrun_recipes,
    "decoders": decoder_tables,
    "decoder_answer": answer_table,
    "decoder_starts": start_table,
    "precisions": precision_table,
    "generator_decoders": generator_table,
    "what_where": what_where_table,
    "table1": table1_tables,
}
