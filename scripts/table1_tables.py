"""The model zoo's tables of the eight networks in the SegNet paper's Table 1."""

from collections.abc import Callable

from decoder_tables import compared, difference
from scipy.stats import spearmanr

from unpoolx.comparison.markup import markdown_table
from unpoolx.comparison.table import Row, label, shown, title
from unpoolx.zoo.records import rows_of
from unpoolx.zoo.table1 import FINDINGS, NETWORKS, SCORES

Rows = dict[str, Row]


def scores_table(rows: Rows) -> str:
    def cell(name: str, score: str) -> str:
        return f"{rows[name].cell(score)} ({shown(score, NETWORKS[name].published[score])})"

    def rank_correlation(score: str) -> str:
        pairs = [(rows[name].mean(score), each.published[score]) for name, each in NETWORKS.items()]
        return f"{spearmanr(pairs).statistic:.2f}"

    body = [[NETWORKS[name].title, *(cell(name, score) for score in SCORES)] for name in NETWORKS]
    body.append(["Spearman's rank correlation", *map(rank_correlation, SCORES)])
    return markdown_table(["Network", *map(label, SCORES)], body)


def verdict(row: Row, other: Row, score: str) -> str:
    if not (ends := row.intervals.get(score, {}).get(other.name)):
        return "no interval"
    return "holds" if ends[0] > 0 else "reversed" if ends[1] < 0 else "unresolved"


def findings_table(rows: Rows) -> str:
    body = []
    for claim, score, pairs in FINDINGS:
        for one, other in pairs:
            gap = NETWORKS[one].published[score] - NETWORKS[other].published[score]
            pair = f"{NETWORKS[one].title} over {NETWORKS[other].title}"
            ours = (each(rows[one], rows[other], score) for each in (difference, verdict))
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


BLOCKS: dict[str, Callable[[], str]] = {"table1": table1_tables}
