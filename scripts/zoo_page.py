"""Write the tables of the docs and the README from the files in results/."""

import re

import speed_tables
import zoo_tables

ROOT = zoo_tables.ROOT
PAGES = (ROOT / "README.md", ROOT / "results" / "README.md", *sorted(ROOT.glob("docs/*.md")))
BLOCKS = zoo_tables.BLOCKS | speed_tables.BLOCKS


def filled(text: str) -> str:
    """`text` with each block between <!-- results: NAME --> and <!-- end --> made afresh."""
    return re.sub(
        r"(<!-- results: (\w+) -->).*?(<!-- end -->)",
        lambda found: f"{found[1]}\n{BLOCKS[found[2]]()}\n{found[3]}",
        text,
        flags=re.DOTALL,
    )


def write() -> None:
    for page in PAGES:
        page.write_text(filled(page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    write()
