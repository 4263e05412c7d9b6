"""Tables in Markdown and LaTeX, in which a user's names stay text."""

import re
from collections.abc import Sequence

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # or a row would begin with an argument of the \\ before it
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "≥": r"$\geq$",
}
# pdfLaTeX has Greek only in maths, and there only the letters that differ from Latin ones.
GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
LATEX |= {letter: rf"$\{name}$" for letter, name in zip(LETTERS, GREEK.split(), strict=True)}


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*|<$&~]|\b_|_\b|(?<=\])[(\[]", r"\\\g<0>", " ".join(text.split()))


def latex_text(text: str) -> str:
    printable = "".join(each if each.isprintable() else " " for each in text)
    return " ".join(printable.split()).translate(str.maketrans(LATEX))


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def latex_table(header: Sequence[str], rows: Sequence[Sequence[str]], caption: str) -> str:
    """The cells and the caption are plain text."""
    head, *body = (" & ".join(map(latex_text, cells)) + r" \\" for cells in (header, *rows))
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        "% Names in other scripts than Latin need LuaLaTeX or XeLaTeX, and a font that has them.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{latex_text(caption)}}}",
        r"\resizebox{\linewidth}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
