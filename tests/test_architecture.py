import json
import re
import subprocess
import sys
from pathlib import Path

from ipnet_hoi import write_labels
from ipnet_hoi.data.scenes import make_scenes


def test_labels_and_scores_need_no_torch(tmp_path):
    write_labels(make_scenes(5), tmp_path / "labels.json")
    (tmp_path / "none.jsonl").touch()
    program = """
import sys
from ipnet_hoi.cli import main
assert "numpy" not in sys.modules
for line in ["inspect labels.json", "convert labels.json b.json --to coco", "evaluate labels.json none.jsonl"]:
    assert main(line.split()) == 0
assert not {"torch", "matplotlib", "scipy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, capture_output=True)


def test_a_notebooks_first_cell_has_only_its_title():
    "nbdev makes a page's heading of that cell, and drops whatever else is in it."
    notebooks = list((Path(__file__).parents[1] / "nbs").rglob("*.ipynb"))
    assert notebooks
    for path in notebooks:
        first = "".join(json.loads(path.read_text(encoding="utf-8"))["cells"][0]["source"])
        assert re.fullmatch(r"# .+\n\n> .+", first), path
