"Every link between the notebooks leads to a file, and to a heading in it if it names one."

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted(page for page in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in page.parts)


def prose(page):
    cells = json.loads(page.read_text(encoding="utf-8"))["cells"]
    text = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    folder = ROOT if page.name == "index.ipynb" else page.parent  # the index becomes the README
    for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        file, _, heading = link.partition("#")
        target = folder / file if file else page
        assert target.exists(), link
        assert not heading or heading in anchors(target), link
