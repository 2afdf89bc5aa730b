"""Writing the measured tables into the docs, between comments that mark their places."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE, README = ROOT / "docs/performance.md", ROOT / "README.md"

# The rows of the page that the README repeats.
HEADLINES = [
    "fit and transform of Criteo, from Parquet",
    "200 JSON rows, under wrk",
    "4,096 rows as Arrow, by the SDK",
    "26 columns of 4,096 rows, embedded",
    "unique of 10,000,000 ids, REST",
]


def _between(name):
    return re.compile(rf"(<!-- {name} -->\n)(.*?)(<!-- /{name} -->)", re.S)


def _put(text, name, content):
    text, found = _between(name).subn(lambda match: f"{match[1]}{content}{match[3]}", text)
    if found != 1:
        raise ValueError(f"there must be one place marked <!-- {name} -->")
    return text


def headlines(page):
    rows = {line.split(" | ")[0][2:]: line for line in page.splitlines() if line.startswith("| ")}
    lines = ["| work | tensorops | peer | ratio |", "|---|---|---|---|"]
    return "\n".join([*lines, *(rows[work] for work in HEADLINES if work in rows)]) + "\n"


def publish(section, tables, machine, order):
    """Replace one section's tables. `order` names all the sections that the page may hold."""
    page = PAGE.read_text()
    blocks = {name: found[2] for name in order if (found := _between(name).search(page))}
    blocks[section] = f"{tables.strip()}\n\n"
    results = [
        f"<!-- {name} -->\n{blocks[name]}<!-- /{name} -->\n" for name in order if name in blocks
    ]
    page = _put(_put(page, "results", "".join(results)), "machine", f"{machine}\n")
    PAGE.write_text(page)
    README.write_text(_put(README.read_text(), "headlines", headlines(page)))
